"""The comparison with the last published wheel, and with --baseline."""

import random
import shutil
from pathlib import Path

import pytest
from support import CPU, PYTHON, compile_c, compile_cuda, extension, hip_library, make_wheel, needs_nvcc, write
from support.binaries import C
from support.devpi import Devpi
from support.index import serving
from support.uploads import in_process, passed_folder

from wheel_check.stages.publish import stage

NOISE = random.Random(0).randbytes(6 << 20)
LINUX = f"{PYTHON}-{PYTHON}-manylinux_2_28_{CPU}"
INIT = {"demo/__init__.py": ""}


@pytest.fixture
def server(monkeypatch):
    """The destination. The rehearsal is left out, since twine is slow to start."""
    server = Devpi()
    monkeypatch.setattr(stage, "_rehearse", lambda *_: ())
    with serving(server) as url:
        server.config = f'publish.repository-url = "{url}team/dev/"\n'
        write({"wheel-check.toml": server.config})
        yield server


def publish(server, files=None, version="1.0", **options):
    wheel = make_wheel(files, version=version, folder="published", **options)
    server.files[wheel.name] = wheel.read_bytes()
    return wheel


def dry_run(files=None, *words, version="1.1", **options):
    wheel = make_wheel(files, version=version, folder="new", **options)
    result = in_process("publish", str(wheel), "--channel=stable", "--json", *words)
    assert result.status == 0
    return result


def operators(*schemas):
    return compile_c("".join(f'const char *s{n}(void) {{ return "{text}"; }}' for n, text in enumerate(schemas)))


ADD, MUL = "add(Tensor a, Tensor b) -> Tensor", "demo::mul.out(Tensor a, *, Tensor(a!) out) -> ()"
CUSTOM = '@torch.library.custom_op("demo::add", mutates_args=())\ndef add(a): ...'


def sides(topic):
    """The options for the earlier wheel, for one that is worse, and for its sound twin."""
    return {
        "size": [{"files": INIT | {"demo/a": NOISE[:size]}} for size in (1_000_000, 1_300_000, 1_100_000)],
        "modules": [{"files": INIT | more} for more in ({C: extension()}, {"demo/b.py": ""}, {"demo/_c.py": ""})],
        "operators": [
            {"files": {"demo/libops.so": operators(ADD, MUL)}},
            {"files": {"demo/libops.so": operators(ADD)}},
            {"files": {"demo/libother.so": operators(MUL), "demo/ops.py": CUSTOM}},
        ],
        "gpu-archs": [
            {"files": {"demo/libk.so": hip_library(targets)}}
            for targets in ("gfx942 gfx1100", "gfx942 gfx950", "gfx942 gfx11-generic")
        ],
        "platform-floor": [
            {"tag": f"py3-none-{tag}_{CPU}"} for tag in ("manylinux2014", "manylinux_2_34", "manylinux1")
        ],
        "requirements": [
            {"metadata": f"Requires-Dist: {one}\nRequires-Dist: demo-core=={version}\n"}
            for one, version in (("a_b>=1,<3", "1.0"), ("a_b>=2", "1.1"), ("A-B <3, >=1", "1.1"))
        ],
    }[topic]


@pytest.mark.parametrize(
    ("topic", "words"),
    [
        ("size", "-> 1.2 MiB"),
        ("modules", "removed demo._c"),
        ("operators", "removed mul.out"),
        ("gpu-archs", "removed gfx1100"),
        ("platform-floor", f"manylinux_2_17_{CPU} -> manylinux_2_34_{CPU}"),
        ("requirements", "removed a_b<3,>=1; added a_b>=2"),
    ],
)
def test_each_change_for_the_worse_is_a_warning(server, topic, words):
    earlier, worse, sound = sides(topic)
    publish(server, **earlier)
    result = dry_run(**worse)
    assert result.rules("warning") == {f"baseline-{topic}"}
    assert words in result.says(f"baseline-{topic}")
    twin = dry_run(**sound)
    assert not twin.rules("warning")
    assert "compared with the published 1.0: 0 warnings" in twin.says("baseline-compared")


@needs_nvcc
@pytest.mark.slow
def test_a_lost_cubin_and_a_higher_driver_floor(server):
    publish(server, {"demo/libk.so": compile_cuda("sm_80 sm_90")})
    assert "removed sm_80" in dry_run({"demo/libk.so": compile_cuda("sm_90")}).says("baseline-gpu-archs")
    old = compile_cuda("compute_80", flags=("--compress-mode=none",))
    at = old.index(b"\x50\xed\x55\xba\1\0\x10\0", old.index(b".entry") - 1000) + 16 + 24
    publish(server, {"demo/libk.so": old[:at] + b"\4\0\x08\0" + old[at + 4 :]})  # PTX 8.4
    assert "driver 550 (CUDA 12.4) -> " in dry_run({"demo/libk.so": old}).says("baseline-driver-floor")


def test_one_library_of_several_loses_an_architecture(server):
    both, one = hip_library("gfx90a gfx942"), hip_library("gfx942")
    publish(server, {"demo/a.so": both, "demo.libs/libb-0123abcd.so": both})
    result = dry_run({"demo/a.so": both, "demo.libs/libb-89abcdef.so": one})
    assert "demo.libs/libb-89abcdef.so since the published 1.0: removed gfx90a" in result.says("baseline-gpu-archs")


def test_only_the_changed_code_of_a_large_wheel_is_read(server):
    large = {"demo/weights.bin": NOISE, "demo/libbig.so": compile_c() + NOISE}
    publish(server, large | {"demo/libk.so": hip_library("gfx90a gfx942")})
    result = dry_run(large | {"demo/libk.so": hip_library("gfx942")})
    assert result.rules("warning") == {"baseline-gpu-archs"}
    assert "baseline-compared" in result.rules("note")
    assert server.bytes_served < 300_000


def test_of_a_large_changed_library_the_start_is_read_and_that_is_said(server):
    write({"wheel-check.toml": f'{server.config}publish.compare-limit = "1 MiB"'})
    publish(server, {"demo/libk.so": hip_library("gfx90a gfx942") + NOISE})
    result = dry_run({"demo/libk.so": hip_library("gfx942") + NOISE})
    assert "removed gfx90a" in result.says("baseline-gpu-archs")
    assert "only in part: 1 changed file not read to the end: demo/libk.so" in result.says("baseline-not-compared")
    assert "baseline-compared" not in result.rules("note")
    assert server.bytes_served < 2_000_000


@pytest.mark.parametrize(("now", "is_lost"), [("gfx942", True), ("", True), ("gfx90a gfx942", False)])
def test_by_default_a_library_is_read_past_the_limit_up_to_its_first_kernels(server, monkeypatch, now, is_lost):
    monkeypatch.setattr("wheel_check.stages.publish.last_release._MOST_BYTES", 100 << 10)
    late_kernels = compile_c() + NOISE[: 1 << 20] + hip_library("gfx90a gfx942") + NOISE[1 << 20 :]
    publish(server, {"demo/libk.so": late_kernels, "demo/libcpu.so": compile_c() + NOISE})
    new = hip_library(now) + NOISE if now else compile_c()
    result = dry_run({"demo/libk.so": new, "demo/libcpu.so": compile_c() + NOISE[1:]})
    assert result.rules("warning") == ({"baseline-gpu-archs"} if is_lost else set())
    assert server.bytes_served < 4_000_000


def test_a_limit_that_is_set_holds_for_kernels_too(server):
    write({"wheel-check.toml": f'{server.config}publish.compare-limit = "1 MiB"'})
    publish(server, {"demo/libk.so": compile_c() + NOISE + hip_library("gfx90a gfx942")})
    assert "only in part" in dry_run({"demo/libk.so": hip_library("gfx942")}).says("baseline-not-compared")
    assert server.bytes_served < 2_000_000


def test_a_server_without_ranges_sends_the_wheel_once(server):
    server.has_ranges = False
    wheel = publish(server, INIT | {"demo/a.py": "", "demo/data.bin": NOISE})
    assert dry_run().rules("warning") == {"baseline-modules"}
    assert server.bytes_served == wheel.stat().st_size


def test_a_comparison_that_cannot_be_made_is_said_so(server):
    assert "no earlier wheel" in dry_run().says("baseline-not-compared")
    server.files[f"demo-1.0-py3-none-manylinux_2_17_{CPU}.whl"] = b"not a wheel"
    result = dry_run(tag=f"py3-none-manylinux_2_28_{CPU}")
    assert result.rules("warning") == {"baseline-not-compared", "baseline-platform-floor"}
    assert "only the name and size of the published 1.0 could be compared" in result.says("baseline-not-compared")
    server.next_reads = ["403 Forbidden"] * 9
    assert "could not be read" in dry_run().says("baseline-not-compared")


def test_the_earlier_wheel_is_that_of_the_same_cell(server):
    for version in ("0.9+cu130.gabcdef1", "1.0+cu130.g1234567", "1.0.5+cpu", "1.1.dev1+cu130", "2.0+cu130"):
        publish(server, version=version, tag=LINUX)
    publish(server, version="1.0.6+cu130", tag=f"cp38-cp38-manylinux_2_28_{CPU}")
    publish(server, version="1.0.6+cu130", tag=f"{PYTHON}-{PYTHON}-win_amd64")
    server.yanked.add(publish(server, version="1.0.7+cu130", tag=LINUX).name)
    publish(server, version="1.1+cu130.g7654321", tag=LINUX)  # this run's own
    assert "1.0+cu130.g1234567" in dry_run(version="1.1+cu130.g7654321", tag=LINUX).says("baseline-compared")
    assert "1.1.dev1+cu130" in dry_run(version="1.1.dev2+cu130", tag=LINUX).says("baseline-compared")


def test_a_python_or_platform_that_the_last_release_had(server):
    for tag in (LINUX, f"cp39-cp39-manylinux_2_28_{CPU}", f"{PYTHON}-{PYTHON}-musllinux_1_2_{CPU}"):
        publish(server, tag=tag)
    publish(server, version="0.9", tag=f"cp38-cp38-manylinux_2_28_{CPU}")
    said = dry_run(tag=LINUX).says("baseline-lost-target")
    assert ("Python 3.9" in said, f"musllinux_{CPU}" in said, "3.8" in said) == (True, True, False)
    assert "Python" not in dry_run(tag=f"cp39-abi3-manylinux_2_28_{CPU}").says("baseline-lost-target").split("Add")[0]
    own = f"3.{PYTHON[3:]}"
    write({"wheel-check.toml": f'{server.config}matrix = {{ python = ["3.9", "{own}"], libc = ["gnu", "musl"] }}'})
    assert not dry_run(None, f"--cell=default-{own}-libcgnu", tag=LINUX).rules("warning")


@pytest.mark.parametrize(
    ("published", "own", "is_warned"),
    [
        ("1.0+rocm7.15", "1.0+rocm10.1", True),
        ("1.0+gf234567", "1.0+ga234567", True),
        ("1.0+rocm7.15", "1.1+rocm10.1", False),
        ("1.0+rocm7.2", "1.0+rocm7.15", False),
        ("1.0+cu130", "1.0+cpu", False),
    ],
)
def test_a_label_that_sorts_below_the_published_one(server, published, own, is_warned):
    publish(server, version=published)
    assert ("publish-label-sorts-below" in dry_run(version=own).rules("warning")) == is_warned


def test_a_project_that_has_nearly_used_up_its_quota(server):
    publish(server, INIT | {"demo/a": NOISE[:40_000]})
    for limit, expected in (("50 KiB", {"publish-quota"}), ("60 KiB", set())):
        write({"wheel-check.toml": f'{server.config}publish.rules = "pypi"\npublish.project-size-limit = "{limit}"'})
        assert dry_run().rules("warning") == expected


@pytest.mark.parametrize(("limit", "errors"), [("50 KiB", {"publish-quota"}), ("70 KiB", set()), ("30 KiB", set())])
def test_files_that_would_take_the_project_past_its_quota_are_an_error(server, limit, errors):
    publish(server, INIT | {"demo/a": NOISE[:40_000]})
    write({"wheel-check.toml": f'{server.config}publish.rules = "pypi"\npublish.project-size-limit = "{limit}"'})
    wheel = make_wheel(INIT | {"demo/a": NOISE[:20_000]}, version="1.1", folder="new")
    assert in_process("publish", str(wheel), "--channel=stable", "--json").errors == errors


def test_baseline_takes_a_wheel_or_run_folders_and_replaces_the_published_wheel(server):
    publish(server, INIT | {"demo/published.py": ""})
    write({"wheel-check.toml": f'{server.config}matrix.part = ["a", "b"]'})
    wheel = passed_folder("1.0", INIT | {"demo/a.py": ""}, cell="default-parta")
    passed_folder("1.0", INIT | {"demo/b.py": ""}, cell="default-partb")
    shutil.copytree(".wheel-check", "last")
    for baseline in (shutil.copy(wheel, "."), "last", "last/default-parta", "last/default-parta/dist"):
        result = dry_run(None, "--cell=*parta", f"--baseline={baseline}", "--out=out")
        assert "since the baseline demo 1.0: removed demo.a " in result.says("baseline-modules")
    assert server.bytes_served == 0
    shutil.rmtree("last/default-parta")
    assert "has no wheel of" in dry_run(None, "--cell=*parta", "--baseline=last").says("baseline-not-compared")


def test_the_audit_alone_compares_with_a_baseline():
    old = make_wheel(INIT | {"demo/a.py": ""}, folder="old")
    result = in_process("audit", str(make_wheel()), f"--baseline={old}", "--json")
    assert (result.status, "removed demo.a" in result.says("baseline-modules")) == (0, True)


@pytest.mark.parametrize("baseline", ["absent.whl", "wheel-check.toml", ".wheel-check", ".wheel-check/default/dist"])
def test_a_baseline_that_is_missing_or_would_be_overwritten_is_refused(baseline):
    write({"wheel-check.toml": "", "pyproject.toml": '[project]\nname = "demo"\nversion = "1"'})
    wheel = passed_folder("1.0")
    result = in_process("run", f"--baseline={baseline}")
    assert (result.status, "--baseline" in result.text, Path(wheel).exists()) == (2, True, True)
