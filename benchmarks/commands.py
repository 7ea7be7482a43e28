"""Every command through every front end on a small project, then how each grows with large inputs.

python benchmarks/commands.py [front-ends | growth | the names of some growth cases]

Times are CPU seconds of the command and all that it starts, as the median of ROUNDS (default 1). A growth case runs at
a quarter of its size and at its full size, so linear work grows at most 4 times, and quadratic work up to 16 times.
"""

import compileall
import contextlib
import os
import resource
import shutil
import sys
import tempfile
from pathlib import Path

from msgspec.structs import replace
from timing import BIN, medians, row, seconds

import wheel_check
from wheel_check.cli.commands import COMMANDS
from wheel_check.run.folder import Folder
from wheel_check.run.options import Shard
from wheel_check.run.record import Suite, TestResult, load_record
from wheel_check.stages.test.rules import FAILED

from support.binaries import SUFFIX, extension, library  # isort: skip
from support.matrix import FRONT_ENDS  # isort: skip
from support.sources import PURE_PROJECT, project  # isort: skip
from support.static import Place  # isort: skip
from support.uploads import passed_folder  # isort: skip
from support.wheels import make_wheel, tagged  # isort: skip

ROUNDS = int(os.environ.get("ROUNDS", "1"))
CONFIG = """
[nightly]
version = "{base}.dev{run_time}"
[publish]
static-index = "../index"
"""
CLI = [BIN / "wheel-check"]
API_STAGES = {"run": None} | {name: name for name in ("build", "repair", "audit", "smoke", "test", "publish")}


def cpu(command, statuses=(0,)):
    def once():
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds(command, statuses=statuses)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return medians(once, rounds=ROUNDS)[0]


@contextlib.contextmanager
def new_project(config=CONFIG, files=None):
    with tempfile.TemporaryDirectory() as scratch:
        folder = project(PURE_PROJECT | FRONT_ENDS | (files or {}), config, Path(scratch, "demo"))
        with contextlib.chdir(folder):
            yield


def through_front_ends(name, *words):
    """Print one command's times. A front end that does not have the command gets a dash."""
    session = COMMANDS[name].session
    api = f"from wheel_check import api; assert not api.run(stage={API_STAGES.get(name)!r})[0].status"
    row(
        name,
        cpu([*CLI, name, *words]),
        cpu([BIN / "nox", "-s", session, "--", *words]) if session else "-",
        cpu([BIN / "invoke", session.replace("_", "-"), *words]) if session else "-",
        cpu([sys.executable, "-c", api]) if name in API_STAGES else "-",
    )


def front_ends():
    row("command", "command line", "nox", "Invoke", "API")
    with new_project():
        starts = [BIN / "nox", "--version"], [BIN / "invoke", "--version"], [sys.executable, "-c", "pass"]
        row("the front end alone", "-", *map(cpu, starts))
        seconds([*CLI, "run"])  # fills the caches
        for name in (*API_STAGES, "upload", "verify", "release", "reproduce", "matrix", "explain"):
            through_front_ends(name)
        through_front_ends("shell", "--", "true")
        through_front_ends("report", ".wheel-check/default")
        through_front_ends("diff", ".wheel-check/default", ".wheel-check/default")
        shutil.copytree(".", "../new", ignore=shutil.ignore_patterns("wheel-check.toml", "noxfile.py", ".wheel-check"))
        through_front_ends("init", "-C", "../new")


def matrix_config(cells):
    version = CONFIG.replace("{run_time}", "1+{variant}.n{n}")
    return f"{version}\n[matrix]\nn = {list(range(cells // 10))}\n" + "".join(f"[variants.v{n}]\n" for n in range(10))


def results(number, failing_each=0):
    return [
        TestResult(f"tests/test_{n // 100}.py::test_x[{n}]", "failed", 0.01, "assert 1 == 2", "a line\n" * 30)
        if failing_each and n % failing_each == 0
        else TestResult(f"tests/test_{n // 100}.py::test_x[{n}]", "passed", 0.01)
        for n in range(number)
    ]


def copy_of_run(name, tests, **fields):
    """Write a copy of the default run folder that has these results, and a finding for each failure."""
    folder = Folder(Path(shutil.copytree(".wheel-check/default", name)).absolute())
    record = replace(load_record(folder.path), tests=tests, suites=[Suite()], **fields)
    for test in tests:
        if test.outcome == "failed":
            finding = replace(FAILED.at(test.id, test.message), repeat=f"wheel-check shell -- pytest '{test.id}'")
            record.add_finding("test", finding, ())
    folder.save(record)
    return name


def cells(number):
    with new_project(matrix_config(number)):
        wheel = make_wheel(folder="..")
        yield "matrix --json", cpu([*CLI, "matrix", "--json"])
        yield "nox -l", cpu([BIN / "nox", "-l"])
        yield "audit of one cell", cpu([*CLI, "audit", "--cell", "v0-n0", wheel])
        yield "the same with nox", cpu([BIN / "nox", "-s", "wheel_audit", "--", "--cell", "v0-n0", wheel])
        yield "audit of all cells", cpu([*CLI, "audit", wheel])
        yield "the same with nox", cpu([BIN / "nox", "-s", "wheel_audit", "--", wheel])
        shutil.rmtree(".wheel-check")
        names = {f"v{v}-n{n}": f"1.0.dev1+v{v}.n{n}" for v in range(10) for n in range(number // 10)}
        for name, version in names.items():
            passed_folder(version, cell=name, matrix=list(names), tests=results(500), suites=[Suite()])
        yield "report, 500 tests each", cpu([*CLI, "report", ".wheel-check", "--out", "../merged"])
        yield "diff", cpu([*CLI, "diff", ".wheel-check", shutil.copytree(".wheel-check", "../other")])
        yield "upload --dry-run", cpu([*CLI, "upload", "--dry-run"])
        yield "upload", cpu([*CLI, "upload"])


def tests(number):
    with new_project():
        passed_folder("1.0.dev1", tests=results(number), suites=[Suite()])
        failed = copy_of_run("../failed", results(number, failing_each=10))
        yield "report", cpu([*CLI, "report", ".wheel-check", "--out", "../merged"])
        yield "report, a tenth failed", cpu([*CLI, "report", failed, "--out", "../merged"], statuses=(1,))
        yield "diff", cpu([*CLI, "diff", ".wheel-check/default", failed], statuses=(1,))
        yield "upload", cpu([*CLI, "upload"])
        yield "shell", cpu([*CLI, "shell", "--", "true"])
        yield "publish", cpu([*CLI, "publish"])


def shards(number):
    with new_project():
        passed_folder("1.0.dev1")
        every = results(200 * number)
        durations = {test.id: test.seconds for test in every}
        folders = [
            copy_of_run(f"../shards/{n}", every[n::number], shard=Shard(n + 1, number), durations=durations)
            for n in range(number)
        ]
        yield "report, 200 tests each", cpu([*CLI, "report", *folders, "--out", "../merged"])
        yield "upload", cpu([*CLI, "upload", *folders])


def findings(number):
    waivers = "".join(f'[[allow]]\nrule = "archive-record"\nwhere = "demo/w{n}*"\nreason = "x"\n' for n in range(50))
    with new_project():
        wheel = make_wheel(folder="..", extra=[(f"demo/m{n}.py", "") for n in range(number)])
        yield "audit", cpu([*CLI, "audit", wheel], statuses=(1,))
        yield "report", cpu([*CLI, "report", ".wheel-check"], statuses=(1,))
        Path("wheel-check.toml").write_text(waivers)
        yield "audit, 50 waivers", cpu([*CLI, "audit", wheel], statuses=(1,))


def modules(number):
    files = {f"demo/p{n // 50}/m{n}.py": f"import os\nfrom . import m{n // 50 * 50}\nx = {n}\n" for n in range(number)}
    with new_project(files=files | {f"demo/p{n}/__init__.py": "" for n in range(number // 50)}):
        for name in ("build", "repair", "audit", "smoke", "test", "publish"):
            yield name, cpu([*CLI, name])
        other = make_wheel({name: f"{text}y = 1\n" for name, text in files.items()}, folder="..")
        yield "diff", cpu([*CLI, "diff", ".wheel-check/default", other], statuses=(1,))
        for name in ("wheel-check.toml", "noxfile.py"):
            Path(name).unlink()
        yield "init", cpu([*CLI, "init"])


def binaries(number):
    """Half are libraries and half are extensions. Each extension needs a library of its own, and one that all share."""
    shared = library("libshared.so")
    own = library("libm0000.so", "-Wl,-rpath,$ORIGIN", against=[shared])
    module = extension("-Wl,-rpath,$ORIGIN/../libs", against=[own, shared])
    files = {"demo/__init__.py": "", "demo/libs/libshared.so": shared}
    for name in (f"m{n:04}" for n in range(number // 2)):
        files[f"demo/libs/lib{name}.so"] = own.replace(b"m0000", name.encode())
        files[f"demo/{name}/_c{SUFFIX}"] = module.replace(b"m0000", name.encode())
    with new_project(""):
        wheel = make_wheel(files, tag=tagged("manylinux_2_28"), folder="..")
        yield "audit", cpu([*CLI, "audit", wheel])
        yield "smoke", cpu([*CLI, "smoke", wheel])
        del files["demo/libs/libshared.so"]
        faulty = make_wheel(files, tag=tagged("manylinux_2_28"), folder="../faulty")
        yield "audit, the shared one is missing", cpu([*CLI, "audit", faulty], statuses=(1,))
        yield "diff", cpu([*CLI, "diff", wheel, faulty], statuses=(1,))


def wheels(number):
    with new_project(""):
        files = [make_wheel(version=f"1.{n}", folder="..") for n in range(number)]
        yield "audit", cpu([*CLI, "audit", *files])


def published(number):
    with new_project():
        with contextlib.chdir(".."):
            Place(Path("index").resolve()).publish(*(f"1.0.dev{n}" for n in range(number)))
        seconds([*CLI, "run"])
        for name in ("publish", "upload", "verify"):
            yield name, cpu([*CLI, name])
        Path("wheel-check.toml").write_text(f"{CONFIG}keep = 10\n")
        passed_folder("1.0.dev30000101000000", {"demo/__init__.py": "x = 1"})
        yield "upload, keep = 10", cpu([*CLI, "upload"])


SIZES = {cells: 200, tests: 50_000, shards: 100, findings: 20_000, modules: 4_000}
SIZES |= {binaries: 1_000, wheels: 200, published: 2_000}


def growth(cases):
    row("input", "command", "a quarter", "full size", "growth")
    for case in cases:
        for (name, small), (_, large) in zip(list(case(SIZES[case] // 4)), list(case(SIZES[case])), strict=True):
            row(f"{SIZES[case]:,} {case.__name__}", name, small, large, large / small)


compileall.compile_dir(Path(wheel_check.__file__).parent, quiet=1)  # as an installer does
chosen = sys.argv[1:] or ["front-ends", "growth"]
if "front-ends" in chosen:
    front_ends()
if cases := [case for case in SIZES if {"growth", case.__name__}.intersection(chosen)]:
    growth(cases)
