"""The build stage."""

import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from support import C_PROJECT, PURE_PROJECT, SUFFIX, check, commit, extension, make_wheel, project

pytestmark = pytest.mark.usefixtures("offline")
NIGHTLY = '[nightly]\nname = "{name}-nightly"\nversion = "{base}.dev{commit_time}"\n'


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_a_failed_build_shows_the_first_error_and_the_log():
    project(C_PROJECT | {"c.c": "int a = first_mistake;\nint b = second_mistake;\n"})
    result = check("run")
    assert result.status == 1
    assert result.stages["build"] == "failed"
    assert result.stages["test"] == "not-run"
    message = next(f["message"] for f in result.report["findings"] if f["rule"] == "build-failed")
    assert message.startswith("c.c:1:")
    assert "first_mistake" in message
    assert ".wheel-check/default/logs/build.log" in result.text


def test_a_missing_compiler_is_the_runners_fault():
    project(C_PROJECT)
    result = check("build", env={"CC": "/no/such/gcc"})
    assert result.status == 3
    assert "compiler is missing" in result.text


@pytest.mark.slow
def test_a_project_that_ignores_a_failed_compile():
    optional = C_PROJECT | {"setup.py": C_PROJECT["setup.py"].replace('["c.c"]', '["c.c"], optional=True')}
    project(optional)
    assert check("build", env={"CC": "/no/such/gcc"}).status == 3
    project(optional | {"c.c": "int a = mistake;"})
    assert "mistake" in check("build").says("build-fell-back")
    assert "elf-no-binaries" in check("audit").errors


def test_a_build_script_that_needs_pip_is_told_where_to_require_it():
    project(config='build.command = "python -m pip wheel . -w {out}"')
    assert "lacks pip. If that is a package, add it to `build.requires`" in check("build").report["findings"][0]["hint"]


@pytest.mark.slow
def test_build_command_and_before():
    config = """
        [build]
        requires = ["flit-core"]
        before = 'echo "X = $VALUE" > demo/made.py'
        command = 'python -m flit_core.wheel --outdir {out}'
        env = { VALUE = 7 }
    """
    project(config=config)
    assert contents(check("build").wheel())["demo/made.py"] == b"X = 7\n"
    assert not Path("demo/made.py").exists()
    assert check("build", config='build.command = "true"').errors == {"build-no-wheel"}
    assert check("build", config='build.before = "echo No space left on device; false"').status == 3


@pytest.mark.parametrize("is_static", [True, False])
@pytest.mark.slow
def test_a_nightly_identity_agrees_everywhere_and_is_given_to_the_build(is_static):
    setup = """
        import os, setuptools
        open("demo/version.py", "w").write(f"VERSION = {os.environ.get('BAKED')!r}")
        setuptools.setup(name="demo", version="1.2rc1", packages=["demo"], extras_require={"all": ["demo[a]"], "a": []})
    """
    static = C_PROJECT["pyproject.toml"].replace('"1.0"', '"1.2rc1"\ndynamic = ["optional-dependencies"]')
    files = PURE_PROJECT | {"pyproject.toml": static if is_static else None, "setup.py": setup}
    project(files, NIGHTLY + '[build.env]\nBAKED = "{version}"')
    result = check("run")
    assert result.report["verdict"] == "passed"
    assert result.wheel().name == "demo_nightly-1.2.dev20240506070809-py3-none-any.whl"
    built = contents(result.wheel())
    assert built["demo/version.py"] == b"VERSION = '1.2.dev20240506070809'"
    assert b"Requires-Dist: demo-nightly[a]" in built["demo_nightly-1.2.dev20240506070809.dist-info/METADATA"]
    subprocess.run([sys.executable, "-m", "wheel", "unpack", result.wheel(), "-d", "unpacked"], check=True)
    assert check("build", "--channel", "stable").wheel().name == "demo-1.2rc1-py3-none-any.whl"


@pytest.mark.parametrize(("gpu", "visible"), [("none", b"-1"), ("cuda", b"0")])
def test_the_build_of_a_cpu_variant_sees_no_gpu(gpu, visible):
    project(config=f'gpu = "{gpu}"\nbuild.before = "printf %s $CUDA_VISIBLE_DEVICES > demo/visible.txt"')
    assert contents(check("build", env={"CUDA_VISIBLE_DEVICES": "0"}).wheel())["demo/visible.txt"] == visible


@pytest.mark.slow
def test_pip_in_a_script_installs_into_that_stages_environment_and_is_not_kept():
    extra = make_wheel(name="only_here", folder="extra").absolute()
    script = f"python -c 'import only_here' && exit 1; pip install {extra}; python -c 'import only_here'"
    project(config=f"build.before = {script!r}\ntest.before = {script!r}", folder="p")
    for _ in range(2):
        assert check("run", "-C", "p").status == 0
    assert subprocess.run([sys.executable, "-c", "import only_here"], capture_output=True).returncode == 1


def test_invalid_identities():
    project(config=NIGHTLY, committed=False)
    assert (result := check("build")).status == 2
    assert "not in a git commit" in result.text
    commit()
    assert "not a valid version" in check("build", config='nightly.version = "{base}.{variant}"').text
    assert check("build", config='nightly.version = "{base}.dev{today}+{variant}.g{sha}"').status == 0


@pytest.mark.slow
def test_the_sdist_has_the_nightly_identity_and_is_what_the_wheel_is_built_from():
    project(config="build.sdist = true\n" + NIGHTLY, folder="flit")
    assert "build-sdist-left-out" in check("build", "-C", "flit").rules("warning")
    shutil.rmtree("flit")
    project(C_PROJECT, "build.sdist = true\n" + NIGHTLY)
    result = check("run")
    assert result.report["verdict"] == "passed"
    assert "2 files" in result.text
    with tarfile.open(f".wheel-check/default/{result.report['sdists'][0]['path']}") as archive:
        pyproject = archive.extractfile("demo_nightly-1.0.dev20240506070809/pyproject.toml").read()
    assert b'name = "demo-nightly"' in pyproject
    project(C_PROJECT | {"c.c": '#include "left_out.h"', "left_out.h": ""}, "build.sdist = true", "incomplete")
    assert "left_out.h" in check("build", "-C", "incomplete").says("build-failed")


def test_a_failed_optional_extension_beside_a_sound_one():
    setup = C_PROJECT["setup.py"].replace('["c.c"])', '["c.c"]), Extension("demo._d", ["d.c"], optional=True)')
    project(C_PROJECT | {"setup.py": setup, "d.c": "int error;\nint a = mistake;"}, 'build.before = "hipcc -v || true"')
    assert "d.c:2" in check("build").says("build-fell-back")


def test_a_waived_fault_in_the_archive_keeps_the_wheel():
    wheel = make_wheel({f"demo/_c{SUFFIX}": extension(), "demo/a.txt": "a"}, extra=[("demo/a.txt", "a")], folder="made")
    config = f'build.command = "cp {wheel} {{out}}"\n' + NIGHTLY
    project(config=config, folder="p")
    assert check("build", "-C", "p").errors == {"archive-duplicate"}
    project(config=config + '[[allow]]\nrule = "archive-duplicate"\nreason = "both are the same"', folder="p")
    assert check("build", "-C", "p").status == 0
    repaired = check("repair", "-C", "p")
    assert repaired.status == 0
    assert "manylinux" in repaired.report["wheels"][0]["path"]


def test_a_slow_build_without_a_compiler_cache_and_a_replay_of_another_commit(tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ("cp", "sh", "git"):
        (programs / name).symlink_to(shutil.which(name))
    wheel = make_wheel({f"demo/_c{SUFFIX}": extension()}, folder="made")
    project(config=f'build.command = "cp {wheel} {{out}}"', folder="p")
    quick = check("build", "-C", "p", "--out", tmp_path / "first", env={"PATH": str(programs)})
    assert "build-replay-differs" not in quick.rules("warning")
    assert "build-no-compiler-cache" not in quick.rules("note")
    commit("p")
    every_build_is_slow = (
        "import runpy, wheel_check.stages.build.stage as stage; stage._WORTH_CACHING = 0; "
        "runpy.run_module('wheel_check', run_name='__main__')"
    )
    replay = ["--replay", tmp_path / "first", "--python", sys.executable]
    slow = check("build", "-C", "p", *replay, env={"PATH": str(programs)}, program=("-c", every_build_is_slow))
    assert "ccache" in slow.says("build-no-compiler-cache")
    assert quick.report["source"]["commit"] in slow.says("build-replay-differs")


def test_the_time_limit_covers_all_commands_together():
    project(config='build.timeout = "3s"\nbuild.before = ["sleep 1", "while true; do echo busy; sleep 0.1; done"]')
    result = check("build")
    assert result.status == 1
    assert "build.before was still running when build.timeout (3 s) ran out" in result.says("run-stopped")
    assert "logs/build.log" in result.says("run-stopped")
