"""The dry run and the upload, against real indexes on loopback."""

import hashlib
import json
import re
import shutil
import socket
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import PURE_PROJECT, check, command, commit, make_wheel, project, start, write
from support.index import LOGIN, serving
from support.uploads import in_process, passed_folder

pytestmark = pytest.mark.usefixtures("offline")
VERSION = "1.0.dev20240506070809"
WHEEL = f"demo-{VERSION}-py3-none-any.whl"
SDIST = f"demo-{VERSION}.tar.gz"
NOXFILE = {"noxfile.py": "from wheel_check.nox import register\nregister()\n"}


def configuration(url, more=""):
    return f'nightly.version = "{{base}}.dev{{commit_time}}"\npublish.repository-url = "{url}"\n{more}'


def releasable(url, more="", files=PURE_PROJECT, **options):
    return project(files, configuration(url, more), **options)


def passed_by_hand(url, more=""):
    """For tests of the connection, to which it does not matter how the run folder came about."""
    write({"wheel-check.toml": configuration(url, more)})
    passed_folder(VERSION)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return tmp_path_factory.mktemp("original") / "p"


@pytest.fixture
def passed(original, index, monkeypatch, offline):
    """Enter a copy of a project that has passed a real run, with `index` as its destination."""
    for name, value in (LOGIN | {"DEMO_INDEX": index.url}).items():
        monkeypatch.setenv(name, value)
    if original.exists():
        shutil.copytree(original, "p", symlinks=True)
    else:
        releasable("{env:DEMO_INDEX}", "build.sdist = true", folder="p")
        assert check("run", "-C", "p").report["verdict"] == "passed"
        assert index.uploads == 0
        shutil.copytree("p", original, symlinks=True)
    monkeypatch.chdir("p")


@pytest.mark.slow
def test_the_dry_run_reaches_no_other_index_whatever_the_environment_says(index, tmp_path):
    project(PURE_PROJECT | NOXFILE, folder="p")
    pypirc = f"[distutils]\nindex-servers = pypi\n[pypi]\nrepository = {index.url}\nusername = nightly\npassword = correct-horse"
    write({"home/.pypirc": pypirc})
    proxies = dict.fromkeys(("http_proxy", "HTTP_PROXY", "https_proxy", "ALL_PROXY"), index.url)
    env = (
        LOGIN
        | proxies
        | {
            "TWINE_REPOSITORY_URL": index.url,
            "TWINE_REPOSITORY": "pypi",
            "HOME": str(tmp_path / "home"),
            "no_proxy": "",
        }
    )
    result = command("-f", "p/noxfile.py", "-s", "test_wheel_nightly", program=("-m", "nox"), env=env)
    assert result.status == 0
    assert "PASSED" in result.text
    assert index.requests == []
    assert "Uploading demo-1.0" in Path("p/.wheel-check/default/logs/publish.log").read_text()


@pytest.mark.slow
def test_a_release_uploads_the_tested_bytes_and_a_repeat_is_harmless(index, passed):
    result = check("upload", env={"TWINE_REPOSITORY_URL": "http://127.0.0.1:1/"})
    recorded = {Path(file["path"]).name: file["sha256"] for file in result.report["wheels"] + result.report["sdists"]}
    assert {name: hashlib.sha256(data).hexdigest() for name, data in index.files.items()} == recorded
    assert result.status == 0
    assert len(recorded) == 2
    assert "Uploaded demo" in result.text
    again = check("release")
    assert again.status == 0
    assert index.uploads == 2
    assert "Uploaded" not in again.text
    assert (again.report["uploaded"], again.report["already_published"]) == ([], list(recorded))
    assert "publish-already-there" in again.rules("note")
    assert not any(b"correct-horse" in file.read_bytes() for file in Path(".wheel-check").rglob("*.*"))


@pytest.mark.slow
def test_the_two_nightly_sessions_run_the_same_commands_up_to_the_upload(index, passed):  # which fills the cache
    write(NOXFILE), commit()

    def commands_of(session):
        assert command("-s", session, program=("-m", "nox"), env=LOGIN).status == 0
        logs = {
            log.stem: re.findall(r"(?m)^\$ .*", log.read_text()) for log in Path(".wheel-check/default/logs").iterdir()
        }
        chance = r"/(wheel-check-|tmp)\w{8}\b|:\d+/"
        return {name: sorted(re.sub(chance, "", line) for line in lines) for name, lines in logs.items()}

    rehearsal, release = commands_of("test_wheel_nightly"), commands_of("release_nightly")
    assert release.pop("upload") == rehearsal["publish"]
    assert release == rehearsal
    assert {"build", "smoke", "test", "publish"} <= rehearsal.keys()


def change_wheel():
    wheel = Path(f".wheel-check/default/dist/{WHEEL}")
    wheel.chmod(0o644)
    wheel.write_bytes(wheel.read_bytes() + b"!")


def forge_verdict():
    in_process("audit")
    report = Path(".wheel-check/default/report.json")
    report.write_text(report.read_text().replace('"incomplete"', '"passed"'))


def change_config():
    write({"wheel-check.toml": Path("wheel-check.toml").read_text() + "\ntest.min-passed = 5"})


def swap_tests():
    write({"tests/test_demo.py": "import demo\ndef test_nothing(): pass"})
    run_tests_again()


def run_tests_again(*options):
    assert in_process("test", *options).status == in_process("publish").status == 0


def dirty():
    write({"demo/new.py": ""})
    in_process("run")


def run_without_the_build():
    in_process("run", shutil.copy(f".wheel-check/default/dist/{WHEEL}", ".."), "--out", "../r")
    shutil.copy("../r/report.json", ".wheel-check/default")


@pytest.mark.parametrize(
    ("spoil", "objection"),
    [
        (change_wheel, "has changed"),
        (forge_verdict, "not run: smoke, test, publish"),
        (change_config, "another configuration"),
        (lambda: [change_config(), *map(in_process, ("audit", "smoke"))], "not run: test, publish"),
        (swap_tests, "the test stage ran with changed files"),
        (dirty, "demo/new.py"),
        (lambda: run_tests_again("--no-gpu"), "--no-gpu"),
        (lambda: run_tests_again("--pytest-args", "-k answer"), "narrowed"),
        (lambda: run_tests_again("--shard", "1/2"), "2/2"),
        (run_without_the_build, "not run: build"),
        (lambda: shutil.rmtree(".git") or in_process("run", "--channel", "stable"), "not built from a git commit"),
    ],
)
def test_what_is_never_uploaded(index, passed, spoil, objection):
    spoil()
    result = in_process("upload")
    assert result.status == 1
    assert objection in result.text
    assert index.uploads == 0


def test_a_release_that_cannot_end_in_an_upload_is_refused_at_once(index):
    project()
    assert in_process("release").status == 2
    releasable(index.url)
    assert [in_process("release", str(flag)).status for flag in ("--no-gpu", "--shard=1/2", make_wheel())] == [2, 2, 2]
    write({"demo/new.py": ""})
    uncommitted = in_process("release", "--json")
    assert uncommitted.status == 1
    assert "demo/new.py" in uncommitted.says("run-stopped")
    _, *repeat = uncommitted.report["findings"][0]["repeat"].split()
    assert "--dry-run" in repeat
    assert "demo/new.py" in in_process(*repeat, "--json").says("run-stopped")
    assert " ".join(repeat) in in_process("report", ".wheel-check/default").text
    shutil.rmtree(".git")
    assert "not built from a git commit" in in_process("release").text
    assert not list(Path(".wheel-check").rglob("*.whl"))


def test_a_failing_test_stops_a_release_even_with_keep_going(index):
    releasable(index.url, files=PURE_PROJECT | {"tests/test_x.py": "def test_x(): assert 0"})
    assert check("release", "--keep-going", env=LOGIN).status == 1
    assert index.uploads == 0


@pytest.mark.slow
def test_a_nightly_never_publishes_a_final_version_under_the_own_name(index):
    project(config=f'publish.repository-url = "{index.url}"')
    result = check("release", env=LOGIN)
    assert (result.status, result.stages["publish"], result.errors) == (1, "failed", {"publish-final-version"})
    assert index.uploads == 0
    assert check("release", "--channel", "stable", env=LOGIN).status == 0
    assert list(index.files) == ["demo-1.0-py3-none-any.whl"]


def test_the_destination_is_compared_before_anything_is_sent(index, passed):
    make_wheel(version="1.0", folder=index.packages)
    assert "sorts below 1.0" in in_process("publish", "--json").says("publish-sorts-below")
    (index.packages / SDIST).write_bytes(b"other bytes")
    result = in_process("upload")
    assert result.status == 1
    assert "has it with sha256" in result.text
    assert index.uploads == 0
    assert in_process("publish", "--json").errors == {"publish-conflict"}


@pytest.mark.parametrize("states_hash", [True, False])
@pytest.mark.parametrize("is_same", [True, False])
def test_a_json_index(states_hash, is_same):
    wheel = make_wheel(version="1.0.dev1")
    served = wheel.read_bytes() if is_same else b"other"

    def application(environ, start_response):
        hashes = {"sha256": hashlib.sha256(served).hexdigest()} if states_hash else {}
        page = json.dumps({"files": [{"filename": wheel.name, "url": "../../file", "hashes": hashes}]}).encode()
        start_response("200 OK", [("Content-Type", "application/vnd.pypi.simple.v1+json")])
        return [page if environ["PATH_INFO"] == "/simple/demo/" else served]

    with serving(application) as url:
        write({"wheel-check.toml": f'publish.repository-url = "{url}legacy/"'})
        result = in_process("publish", str(wheel), "--json")
    assert [f["rule"] for f in result.report["findings"]] == [
        "publish-already-there" if is_same else "publish-conflict"
    ]


@pytest.mark.parametrize("accepts", [False, True])
def test_an_unreachable_index_warns_in_a_dry_run_and_stops_a_release(accepts):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if accepts:
            silent.listen()
        passed_by_hand(f"http://127.0.0.1:{silent.getsockname()[1]}/", f"publish.timeout = {4 if accepts else 20}")
        result = in_process("publish", "--json")
        assert result.report["verdict"] == "passed"
        assert result.rules("warning") == {"publish-index-unreachable"}
        assert in_process("upload").status == 3


@pytest.mark.parametrize("source", ["pypirc", "url"])
def test_credentials_from_elsewhere(index, tmp_path, source):
    passed_by_hand(index.url.replace("//", "//nightly:correct-horse@") if source == "url" else index.url)
    own = f"[own]\nrepository = {index.url}\nusername = nightly\npassword = correct-horse" if source == "pypirc" else ""
    write({"home/.pypirc": f"[distutils]\nindex-servers = pypi own\n[pypi]\npassword = for-pypi-only\n{own}"})
    for name in ("publish", "upload"):
        result = check(name, env={"HOME": str(tmp_path / "home")})
        assert result.status == 0
        assert "correct-horse" not in result.text
    assert list(index.files) == [WHEEL]
    assert {login for _, login in index.requests} == {"", "nightly:correct-horse"}


@pytest.mark.slow
def test_a_wrong_password_is_the_runners_fault_and_the_pass_stays_usable(index):
    releasable(index.url)
    assert check("release", env=LOGIN | {"TWINE_PASSWORD": "wrong-password"}).status == 3
    assert failed_cases() == ["upload"]
    assert command("upload", env=LOGIN | {"TWINE_PASSWORD": "wrong-password"}).status == 3
    assert failed_cases() == ["upload"]
    assert check("upload", env=LOGIN).report["verdict"] == "passed"
    assert failed_cases() == []
    assert list(index.files) == [WHEEL]


def failed_cases():
    junit = ElementTree.parse(".wheel-check/default/junit.xml")
    return [case.get("name") for case in junit.findall(".//testcase[failure]")]


def test_a_file_that_twine_refuses_fails_the_dry_run():
    result = check("publish", make_wheel(metadata="Name: twice\n"))
    assert result.errors == {"publish-rehearsal"}


@pytest.mark.parametrize("ending", ["killed", "stalled"])
def test_running_it_again_finishes_the_set(index, ending):
    write({"wheel-check.toml": configuration(index.url, "publish.timeout = 4\n[variants.a]\n[variants.b]")})
    folders = [passed_folder(f"{VERSION}+{variant}", cell=variant).parents[1] for variant in "ab"]
    index.stall_at = 2
    with start("upload", *folders, env=LOGIN) as process:
        assert index.stalled.wait(60)
        if ending == "killed":
            process.kill()
        said = process.communicate()[1]
    if ending == "stalled":
        assert process.returncode == 3
        assert "stalled" in said
    assert len(index.files) == 1
    assert command("upload", *folders, env=LOGIN).status == 0
    assert len(index.files) == 2
    assert index.uploads == 3


def test_the_whole_set_is_checked_before_the_first_file_goes(index):
    write({"wheel-check.toml": configuration(index.url, "variants = { a = {}, b = {}, c = {} }")})

    def refusal(other):
        result = in_process("upload", ".wheel-check/a", f".wheel-check/{other}")
        assert result.status == 1
        return result.text

    passed_folder(VERSION, cell="a")
    passed_folder(VERSION, {"demo/b.py": ""}, cell="b")
    assert "both named" in refusal("b")
    passed_folder(f"{VERSION}+c", cell="c")
    assert in_process("audit", "--variant=c").status == 0
    assert "incomplete" in refusal("c")
    passed_folder(f"{VERSION}+c", cell="c", commit="another")
    assert "different commits" in refusal("c")
    assert index.uploads == 0


def test_a_server_that_says_yes_to_everything_is_no_upload():
    def empty_page(environ, start_response):
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        start_response("200 OK", [("Content-Type", "text/html")])
        return [b"<h1>Links for demo</h1>"]

    with serving(empty_page) as url:
        passed_by_hand(url, "publish.timeout = 4")
        result = command("upload", env=LOGIN)
    assert result.status == 3
    assert "does not list" in result.text
    assert json.loads(Path(".wheel-check/default/report.json").read_text())["uploaded"] == []
