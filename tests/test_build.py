import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from support import (
    C_PROJECT,
    PURE_PROJECT,
    SUFFIX,
    check,
    command,
    commit,
    git,
    is_running,
    make_wheel,
    project,
    start,
    wait_for,
    write,
)

pytestmark = pytest.mark.usefixtures("offline")
SCM = """
    [build-system]
    requires = ["setuptools", "setuptools-scm"]
    build-backend = "setuptools.build_meta"
    [project]
    name = "demo"
    dynamic = ["version"]
    [tool.setuptools]
    packages = ["demo"]
    [tool.setuptools_scm]
    root = "%s"
"""
NIGHTLY = '[nightly]\nname = "{name}-nightly"\nversion = "{base}.dev{commit_time}"\n'


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def state_of(folder):
    files = (file for file in folder.rglob("*") if ".wheel-check" not in file.parts and file.is_file())
    return {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in files}


def test_all_six_stages_in_a_path_with_spaces_and_the_tree_is_untouched():
    folder = project(C_PROJECT, folder="my project [é]")
    before = state_of(folder)
    result = check("run", "-C", folder)
    assert (result.status, result.report["verdict"], set(result.stages.values())) == (0, "passed", {"passed"})
    assert "Nothing was uploaded" in result.text
    assert "\x1b" not in result.text
    assert state_of(folder) == before
    assert git("status", "--porcelain", folder=folder) == ""
    run = folder / ".wheel-check/default"
    assert {"dist", "report.json", "junit.xml", "report.html", "constraints.txt", "logs"} == {
        path.name for path in run.iterdir()
    }
    assert "pytest==" in (run / "constraints.txt").read_text()
    assert result.report["source"] == {
        "commit": git("rev-parse", "HEAD", folder=folder),
        "time": 1714979289,
        "dirty": [],
    }
    assert "manylinux" in result.wheel(run).name


@pytest.mark.parametrize("committed", [True, False])
def test_stale_output_stays_out(committed):
    setup = C_PROJECT["setup.py"].replace("packages=", 'package_data={"demo": ["*.so"]}, packages=')
    project(C_PROJECT | {"setup.py": setup}, committed=committed)
    platform = f"linux-{os.uname().machine}-{sys.implementation.cache_tag}"
    write({f"build/lib.{platform}/demo/stale.py": "", f"demo/_old{SUFFIX}": "", "demo/__pycache__/x.pyc": ""})
    result = check("build")
    assert {name for name in contents(result.wheel()) if "dist-info" not in name} == {
        "demo/__init__.py",
        f"demo/_c{SUFFIX}",
    }
    assert result.report["source"]["dirty"] == []


def test_uncommitted_edits_are_built_and_named():
    project(
        PURE_PROJECT | {"demo/gone.py": "", ".gitignore": "ignored.py\ngenerated.py"}, 'build.include = ["demo/gen*"]'
    )
    write({"demo/__init__.py": "EDITED = 1", "demo/new.py": "", "demo/ignored.py": "", "demo/generated.py": ""})
    Path("demo/gone.py").unlink()
    result = check("build")
    files = contents(result.wheel())
    assert files["demo/__init__.py"] == b"EDITED = 1"
    assert {name for name in files if name.startswith("demo/")} == {
        "demo/__init__.py",
        "demo/new.py",
        "demo/generated.py",
    }
    assert result.report["source"]["dirty"] == ["demo/__init__.py", "demo/gone.py", "demo/new.py"]
    assert "demo/new.py" in result.says("build-dirty")


def test_setuptools_scm_in_a_subfolder_with_a_submodule():
    project({"vendored.py": "V = 1"}, folder="library")
    project({"py/pyproject.toml": SCM % "..", "py/demo/__init__.py": "", "py/demo/data.txt": "d"}, folder="repo")
    git("submodule", "add", str(Path("library").absolute()), "py/demo/third", folder="repo")
    commit("repo")
    git("tag", "v2.5", folder="repo")
    result = check("build", "-C", "repo/py", "--out", "run")
    assert result.wheel("run").name == "demo-2.5-py3-none-any.whl"
    assert {"demo/data.txt", "demo/third/vendored.py"} <= contents(result.wheel("run")).keys()
    write({"repo/py/demo/third/vendored.py": "V = 2"})
    assert check("build", "-C", "repo/py").report["source"]["dirty"] == ["py/demo/third/vendored.py"]


def test_a_failed_build_shows_the_first_error_and_the_log():
    project(C_PROJECT | {"c.c": "int a = first_mistake;\nint b = second_mistake;\n"})
    result = check("run")
    assert (result.status, result.stages["build"], result.stages["test"]) == (1, "failed", "not-run")
    message = next(f["message"] for f in result.report["findings"] if f["rule"] == "build-failed")
    assert message.startswith("c.c:1:")
    assert "first_mistake" in message
    assert ".wheel-check/default/logs/build.log" in result.text


def test_a_missing_compiler_is_the_runners_fault():
    project(C_PROJECT)
    result = check("build", env={"CC": "/no/such/gcc"})
    assert (result.status, "compiler is missing" in result.text) == (3, True)


def test_a_project_that_swallows_a_failed_compile():
    optional = C_PROJECT | {"setup.py": C_PROJECT["setup.py"].replace('["c.c"]', '["c.c"], optional=True')}
    project(optional)
    assert check("build", env={"CC": "/no/such/gcc"}).status == 3
    project(optional | {"c.c": "int a = mistake;"})
    assert "mistake" in check("build").says("build-fell-back")
    assert "elf-no-binaries" in check("audit").rules("warning")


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


def test_a_full_disk():
    project(PURE_PROJECT | {"demo/large.bin": os.urandom(300_000)})
    Path("small").mkdir()
    script = f'mount -t tmpfs -o size=100k tmpfs small || exit 99; exec "{sys.executable}" -m wheel_check run --out small/run'
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
        pytest.skip("needs a mount namespace")
    result = subprocess.run(["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True, check=False)
    assert (result.returncode, "disk is full" in result.stdout + result.stderr) == (3, True)
    assert "Traceback" not in result.stderr


def test_two_runs_at_once():
    project(config='build.before = "sleep 1"')
    runs = [start("run", "--json") for _ in range(2)]
    reports = [json.loads(run.communicate()[0]) for run in runs]
    assert [report["verdict"] for report in reports] == ["passed", "passed"]
    assert reports[0]["wheels"] == reports[1]["wheels"]
    assert sorted(path.parent.name for path in Path(".wheel-check").glob("*/report.json")) == ["default", "default-2"]


@pytest.mark.parametrize(
    ("stage", "number"),
    [("build", signal.SIGINT), ("smoke", signal.SIGTERM), ("test", signal.SIGTERM), ("test", signal.SIGKILL)],
)
def test_an_interruption_leaves_no_process_and_a_valid_report(tmp_path, stage, number):
    linger = f"setsid sleep 300 & echo $! > {tmp_path}/pid.new; mv {tmp_path}/pid.new {tmp_path}/pid; sleep 300"
    python = f"import os; os.system({linger!r})"
    files = {"smoke": {"demo/__init__.py": python}, "test": {"tests/test_z.py": f"def test_z(): {python}"}}
    project(PURE_PROJECT | files.get(stage, {}), f'build.before = "{linger}"' if stage == "build" else "", "p")
    with start("run", "-C", "p", "--out", "run") as process:
        wait_for(Path("pid").exists)
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=20)[1]
    report = json.loads(Path("run/report.json").read_text())
    assert report["verdict"] == "incomplete"
    assert next(each["status"] for each in report["stages"] if each["name"] == stage) == "not-run"
    if number == signal.SIGKILL:
        wait_for(lambda: not is_running(Path("pid").read_text()), 10)
    else:
        assert process.returncode == 128 + number
        assert not is_running(Path("pid").read_text())


def test_no_secret_reaches_a_log_or_a_report():
    tests = "import os\ndef test_x():\n    print(dict(os.environ))\n    assert not os.environ['MY_API_TOKEN']"
    project(PURE_PROJECT | {"tests/test_demo.py": tests}, 'build.before = "env; env | rev"')
    secrets = {
        "MY_API_TOKEN": "hunter2hunter2",
        "MIRROR": "https://me:s3cr3t%21pw@example.org/",
        "TWINE_PASSWORD": "uploadsecret",
    }
    result = check("run", env=secrets)
    assert result.errors == {"test-failed"}
    written = result.text + "".join(f.read_text() for f in Path(".wheel-check").rglob("*.*") if f.suffix != ".whl")
    assert "MY_API_TOKEN=****" in written
    assert not any(secret in written for secret in ("hunter2", "s3cr3t", "uploadsecret", "uploadsecret"[::-1]))


@pytest.mark.parametrize("is_static", [True, False])
def test_a_nightly_identity_agrees_everywhere_and_can_be_baked_in(is_static):
    setup = """
        import os, setuptools
        open("demo/version.py", "w").write(f"VERSION = {os.environ.get('BAKED')!r}")
        setuptools.setup(name="demo", version="1.2rc1", packages=["demo"], extras_require={"all": ["demo[a]"], "a": []})
    """
    static = C_PROJECT["pyproject.toml"].replace('"1.0"', '"1.2rc1"\ndynamic = ["optional-dependencies"]')
    files = PURE_PROJECT | {"pyproject.toml": static if is_static else None, "setup.py": setup}
    project(files, NIGHTLY + '[build.env]\nBAKED = "{version}"')
    result = check("run")
    assert (result.report["verdict"], result.wheel().name) == (
        "passed",
        "demo_nightly-1.2.dev20240506070809-py3-none-any.whl",
    )
    built = contents(result.wheel())
    assert built["demo/version.py"] == b"VERSION = '1.2.dev20240506070809'"
    assert b"Requires-Dist: demo-nightly[a]" in built["demo_nightly-1.2.dev20240506070809.dist-info/METADATA"]
    subprocess.run([sys.executable, "-m", "wheel", "unpack", result.wheel(), "-d", "unpacked"], check=True)
    assert check("build", "--channel", "stable").wheel().name == "demo-1.2rc1-py3-none-any.whl"


def test_identities_that_cannot_be():
    project(config=NIGHTLY, committed=False)
    assert (result := check("build")).status == 2
    assert "no git commit" in result.text
    commit()
    assert "no valid version" in check("build", config='nightly.version = "{base}.{variant}"').text
    assert check("build", config='nightly.version = "{base}.dev{today}+{variant}.g{sha}"').status == 0


def test_the_sdist_has_the_nightly_identity_and_is_what_the_wheel_is_built_from():
    project(config="build.sdist = true\n" + NIGHTLY, folder="flit")
    assert "build-sdist-left-out" in check("build", "-C", "flit").rules("warning")
    shutil.rmtree("flit")
    project(C_PROJECT, "build.sdist = true\n" + NIGHTLY)
    result = check("run")
    assert (result.report["verdict"], "2 files" in result.text) == ("passed", True)
    with tarfile.open(f".wheel-check/default/{result.report['sdists'][0]['path']}") as archive:
        pyproject = archive.extractfile("demo_nightly-1.0.dev20240506070809/pyproject.toml").read()
    assert b'name = "demo-nightly"' in pyproject
    project(C_PROJECT | {"c.c": '#include "left_out.h"', "left_out.h": ""}, "build.sdist = true", "incomplete")
    assert "left_out.h" in check("build", "-C", "incomplete").says("build-failed")


def test_a_wheel_built_elsewhere_runs_the_other_five_stages():
    project()
    wheel = shutil.copy(check("build", "--out", "first").wheel("first"), ".")
    result = check("run", wheel)
    assert (result.status, result.report["verdict"]) == (0, "incomplete")
    assert list(result.stages.values()) == ["not-run"] + ["passed"] * 5


def test_stages_add_up_and_running_one_again_voids_the_later_ones():
    project()
    verdicts = [check(stage).report["verdict"] for stage in ("build", "repair", "audit", "smoke", "test", "publish")]
    assert verdicts == ["incomplete"] * 5 + ["passed"]
    again = check("audit")
    assert (again.report["verdict"], again.stages["test"], again.report["tests"]) == ("incomplete", "not-run", [])
    again.wheel().chmod(0o644)
    again.wheel().write_bytes(again.wheel().read_bytes() + b" ")
    assert "has changed" in command("smoke").text


def test_keep_going():
    project(config='audit.require-files = ["absent"]')
    assert check("run").stages["test"] == "not-run"
    result = check("run", "--keep-going")
    assert (result.status, result.stages["audit"], result.stages["publish"]) == (1, "failed", "passed")


def test_a_failed_optional_extension_beside_a_sound_one():
    setup = C_PROJECT["setup.py"].replace('["c.c"])', '["c.c"]), Extension("demo._d", ["d.c"], optional=True)')
    project(C_PROJECT | {"setup.py": setup, "d.c": "int error;\nint a = mistake;"}, 'build.before = "hipcc -v || true"')
    assert "d.c:2" in check("build").says("build-fell-back")


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_edits_that_git_status_hides_are_still_dirty(mark):
    project()
    git("update-index", mark, "demo/__init__.py")
    assert check("build").report["source"]["dirty"] == []
    write({"demo/__init__.py": "EDITED = 1"})
    assert check("build").report["source"]["dirty"] == ["demo/__init__.py"]


def test_a_sparse_checkout_that_ignores_modes_is_clean():
    project({"pyproject.toml": SCM % ".", "demo/__init__.py": "", "docs/left_out.txt": ""})
    git("tag", "v2.5"), git("sparse-checkout", "set", "demo"), git("config", "core.fileMode", "false")
    Path("demo/__init__.py").chmod(0o755)
    assert check("build").wheel().name == "demo-2.5-py3-none-any.whl"


def test_links_lead_out_of_the_snapshot_but_never_back_into_the_source(tmp_path):
    folder = project(config='build.before = "echo changed > alias; cp link demo/data.txt"', folder="p", committed=False)
    write({"shared.txt": "shared", "p/original": "original"})
    (folder / "link").symlink_to("../shared.txt")
    (folder / "alias").symlink_to(folder / "original")
    assert contents(check("build", "-C", "p", "--out", "run").wheel("run"))["demo/data.txt"] == b"shared"
    assert (folder / "original").read_text() == "original"


def test_naming_another_file_does_not_cost_the_build():
    project()
    built = check("build").wheel()
    assert (check("audit", make_wheel(name="other")).status, built.exists()) == (0, True)
