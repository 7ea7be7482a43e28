"""Building in a real container, with podman and the image that .ci/make-image makes."""

import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import C_PROJECT, PURE_PROJECT, check, command, commit, git, make_wheel, project, start, wait_for, write
from support.image import CPP_PROJECT, IMAGE, ONLY_IN_IMAGE, has_image, podman, podman_variables
from support.index import LOGIN, serving
from support.matrix import FRONT_ENDS

from wheel_check.formats.policy import numbers
from wheel_check.host import container_engine

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("offline"), pytest.mark.xdist_group("image")]
CONFIG = f'build.image = "{IMAGE}"\n'
BUILD_LOG = Path(".wheel-check/default/logs/build.log")


@pytest.fixture(autouse=True)
def real_podman(monkeypatch, tmp_path_factory):
    for name, value in podman_variables(tmp_path_factory.mktemp("podman")).items():
        monkeypatch.setenv(name, value)
    if not has_image():
        pytest.skip("needs podman and the image that .ci/make-image makes")
    before = containers()
    yield
    assert containers() <= before


@pytest.fixture
def own_name():
    """A name that a test can give to one image after another."""
    name = f"localhost/wheel-check-test:{os.urandom(4).hex()}"
    podman("tag", IMAGE, name)
    yield name
    podman("rmi", name)


def containers():
    return set(podman("ps", "--all", "--quiet", "--filter=name=wheel-check-").split())


def before(script):
    return CONFIG + f"build.before = {json.dumps(script)}\n"


def floor(result):
    return numbers(result.report["wheels"][0]["path"].partition("manylinux_")[2])[:2]


def test_an_extension_gets_the_older_tag_passes_and_has_the_same_bytes_from_two_checkouts(tmp_path):
    project(CPP_PROJECT, CONFIG, "one")
    git("clone", "-q", "one", 'some other, "odd"/place')
    first = check("run", "-C", "one")
    assert (first.status, first.report["verdict"]) == (0, "passed")
    assert floor(first) <= (2, 31)
    assert " 10." in first.report["tools"]["c++"]
    assert first.report["image"]["id"] == "sha256:" + podman("image", "inspect", "--format={{.Id}}", IMAGE)
    assert "[build] building the wheel" in first.text
    own_library = podman("run", "--rm", "--network=none", IMAGE, "sh", "-c", "realpath /usr/lib/*/libyaml-0.so.2")
    grafted = [name for name in zipfile.ZipFile(first.wheel("one/.wheel-check/default")).namelist() if ".libs/" in name]
    assert [name.partition(".so")[2] for name in grafted] == [own_library.partition(".so")[2]]

    elsewhere = {"TZ": "Asia/Tokyo", "WHEEL_CHECK_CACHE": str(tmp_path / "cache"), "CFLAGS": "-O0", "CXX": "false"}
    for stage in ("build", "repair"):
        second = check(stage, "-C", 'some other, "odd"/place', env=elsewhere, umask=0o077)
    assert second.report["wheels"][0]["sha256"] == first.report["wheels"][0]["sha256"]


def test_the_source_is_read_only_and_credentials_and_secrets_stay_out(tmp_path):
    script = f"""
        touch {tmp_path}/written && exit 1
        cat /proc/*/environ /proc/*/cmdline {tmp_path}/.pypirc {tmp_path}/.git/config | grep -a upload-pass[w]ord && exit 1
        echo "got $HARMLESS"
    """
    project(PURE_PROJECT | {".gitignore": ".pypirc\n.cache"}, before(script) + 'build.env.HARMLESS = "{env:MY_TOKEN}"')
    write({".pypirc": "password = upload-password"})
    git("remote", "add", "origin", "https://ci:upload-password@git.test/project")
    variables = {"TWINE_PASSWORD": "upload-password", "MY_TOKEN": "a-real-secret", "HOME": str(tmp_path)}
    storage = {"XDG_DATA_HOME": os.environ.get("XDG_DATA_HOME") or str(Path.home() / ".local/share")}
    assert check("build", env=variables | storage).status == 0
    assert "Read-only file system" in BUILD_LOG.read_text()
    assert "got ****" in BUILD_LOG.read_text()


def test_a_checkout_in_the_cache_folder_is_read_only_there_too(tmp_path):
    project(PURE_PROJECT, before("cd /wheel-check/cache/checkout; touch written || true"), "scratch/checkout")
    assert check("build", "-C", "scratch/checkout", env={"WHEEL_CHECK_CACHE": str(tmp_path / "scratch")}).status == 0
    assert not Path("scratch/checkout/written").exists()


def test_git_ccache_links_and_local_wheels_work_inside(local_wheels, tmp_path, tmp_path_factory):
    make_wheel(name="helper", folder=local_wheels)
    shared = write({"c.c": C_PROJECT["c.c"]}, tmp_path_factory.mktemp("shared"))
    files = C_PROJECT | {"c.c": None, "build.txt": "helper"}
    config = before('test "$(git describe --tags)" = v1.0 && python -c "import helper"')
    project(files, config + 'build.requires = ["-r build.txt"]', "main")
    Path("main/c.c").symlink_to(shared / "c.c")
    commit("main")
    git("tag", "v1.0", folder="main")
    git("worktree", "add", "-q", "../linked", folder="main")
    variables = {"CCACHE_DIR": str(tmp_path / "ccache")}
    assert [check("build", "-C", "linked", env=variables).status for _ in range(2)] == [0, 0]
    counters = subprocess.check_output(["ccache", "--print-stats"], env=os.environ | variables, text=True)
    assert "direct_cache_hit\t1" in counters


def test_no_object_comes_from_an_earlier_image_with_the_same_compiler_program(own_name):
    text = '#ifdef NEW_SPECS\nconst char* text = "the new specs";\n#else\nconst char* text = "old";\n#endif\n'
    project(C_PROJECT | {"c.c": C_PROJECT["c.c"] + text}, f'build.image = "{own_name}"')
    assert check("build").status == 0
    change = r"printf '*cpp:\n+ -DNEW_SPECS\n' > $(dirname $(gcc -print-libgcc-file-name))/specs"
    changed = podman("run", "--detach", "--network=none", IMAGE, "sh", "-c", change)
    podman("wait", changed)
    podman("commit", "--quiet", changed, own_name)
    podman("rm", changed)
    with zipfile.ZipFile(check("build").wheel()) as wheel:
        assert any(b"the new specs" in wheel.read(name) for name in wheel.namelist())


def test_a_container_that_a_killed_run_never_started_is_removed_once_it_is_old(monkeypatch):
    engine, image = container_engine.find_image(IMAGE, None, Path("log"), print)
    monkeypatch.setattr(container_engine, "_LABEL", f"wheel-check.{os.urandom(4).hex()}")  # not those of other runs
    earlier = containers()
    podman("create", *engine.run_command(f"wheel-check-{os.urandom(4).hex()}", image, [], ["true"])[2:])
    (created,) = containers() - earlier
    engine.remove_abandoned()
    assert created in containers()
    monkeypatch.setattr(container_engine, "_TIME_TO_START", "1s")
    wait_for(lambda: engine.remove_abandoned() or created not in containers())


def test_a_private_index_on_loopback_works_though_the_build_cannot_see_its_password(index, wheelhouse, monkeypatch):
    def broken(_, start_response):
        start_response("500 Broken", [])
        return []

    for file in wheelhouse.glob("flit_core*"):
        shutil.copy(file, index.packages)
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.delenv("PIP_FIND_LINKS")
    project(PURE_PROJECT, before("env | grep correct-hors[e] && exit 1; echo not $((1 + 1))"))
    with serving(broken) as extra:
        own = {"PIP_INDEX_URL": index.url.replace("://", "://{}:{}@".format(*LOGIN.values())) + "simple"}
        result = check("build", "-v", env=LOGIN | own | {"PIP_EXTRA_INDEX_URL": extra, "PIP_RETRIES": "0"})
    assert result.status == 0
    assert f"going on without {extra}" in result.text
    assert "build | not 2" in result.text


def test_a_library_that_the_build_installs_is_grafted_by_a_later_repair():
    library = "echo 'int answer(void) { return 42; }' | gcc -xc -shared -fPIC - -o /usr/lib/libanswer.so"
    files = C_PROJECT | {"setup.py": C_PROJECT["setup.py"].replace('["c.c"]', '["c.c"], libraries=["answer"]')}
    project(files | {"c.c": files["c.c"] + "int answer(void); int ask(void) { return answer(); }"}, before(library))
    assert check("build").status == 0
    assert "libanswer" in check("repair").says("repair-grafted")


@pytest.mark.parametrize(
    ("files", "config", "flags", "status", "rule", "words"),
    [
        ({"c.c": "int broken("}, "", [], 1, "build-failed", "c.c:1"),
        ({}, 'build.env.SOURCE_DATE_EPOCH = "never"', [], 2, "run-usage", "SOURCE_DATE_EPOCH"),
        ({}, 'build.timeout = 2\nbuild.before = "sleep 300"', [], 1, "run-stopped", "build.timeout"),
        ({}, "", ["--python=3.10"], 3, "run-runner-fault", f"{IMAGE} has no Python 3.10"),
    ],
)
def test_failures_keep_their_exit_status(files, config, flags, status, rule, words):
    project(C_PROJECT | files, CONFIG + config)
    result = check("build", *flags)
    assert result.status == status
    assert words in result.says(rule)


@pytest.mark.parametrize(("files", "builds"), [(C_PROJECT, 2), (PURE_PROJECT, 1)])
def test_nox_builds_a_matrix_with_a_python_that_only_the_image_has(files, builds):
    pythons = ["{}.{}".format(*sys.version_info), ONLY_IN_IMAGE]
    project(files | FRONT_ENDS, CONFIG + f"matrix.python = {pythons}")
    assert command("-s", "wheel_build", "wheel_repair", "wheel_audit", program=("-m", "nox")).status == 0
    records = [json.loads(path.read_text()) for path in sorted(Path(".wheel-check").glob("*/report.json"))]
    assert [record["python"][:4] for record in records] == pythons
    assert all(record["image"]["name"] == IMAGE for record in records)
    assert sum("built once" not in record["stages"][0]["summary"] for record in records) == builds


def test_replay_and_reproduce_use_the_recorded_image_after_its_name_has_moved(own_name):
    project(C_PROJECT, f'build.image = "{own_name}"')
    first = check("build", "--out", ".wheel-check/first")
    write({"empty/file": ""}, ".wheel-check")
    subprocess.run(["tar", "-cf", ".wheel-check/empty.tar", ".wheel-check/empty"], check=True)
    podman("import", "--quiet", ".wheel-check/empty.tar", own_name)
    assert check("build").status == 3
    replayed = check("build", "--replay", ".wheel-check/first")
    assert (replayed.report["image"], replayed.report["wheels"]) == (first.report["image"], first.report["wheels"])
    assert "build-replay-differs" not in replayed.rules("warning")
    reproduced = check("reproduce", "--replay", ".wheel-check/first")
    assert (reproduced.status, reproduced.report["image"]) == (0, first.report["image"])


@pytest.mark.parametrize(
    ("verb", "number"), [("run", signal.SIGINT), ("reproduce", signal.SIGINT), ("build", signal.SIGKILL)]
)
def test_no_container_is_left_after_a_signal(verb, number, cache):
    project(PURE_PROJECT, before("touch $WHEEL_CHECK_OUT/sleeping; trap '' TERM INT; sleep 300"))
    earlier = containers()
    with start(verb, start_new_session=True) as process:
        wait_for(lambda: list(cache.glob("builds/*/w/out/sleeping")))
        assert containers() - earlier
        os.killpg(process.pid, number)
        process.communicate(timeout=30)
    if number == signal.SIGKILL:
        wait_for(lambda: containers() <= earlier, 30)
    else:
        assert process.returncode == 130
        assert containers() <= earlier
        assert not list(cache.glob("builds/*"))
