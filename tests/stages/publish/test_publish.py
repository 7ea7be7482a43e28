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

pytestmark = pytest.mark.usefixtures("offline")
VERSION = "1.0.dev20240506070809"
WHEEL = f"demo-{VERSION}-py3-none-any.whl"
NOXFILE = {"noxfile.py": "from wheel_check.nox import register\nregister()\n"}


def releasable(url, more="", files=PURE_PROJECT, **options):
    config = f'nightly.version = "{{base}}.dev{{commit_time}}"\npublish.repository-url = "{url}"\n{more}'
    return project(files, config, **options)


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


def test_a_release_uploads_the_tested_bytes_and_a_repeat_is_harmless(index):
    releasable(index.url, "build.sdist = true")
    assert check("run", env=LOGIN).report["verdict"] == "passed"
    assert index.uploads == 0
    result = check("release", env=LOGIN | {"TWINE_REPOSITORY_URL": "http://127.0.0.1:1/"})
    recorded = {Path(file["path"]).name: file["sha256"] for file in result.report["wheels"] + result.report["sdists"]}
    assert {name: hashlib.sha256(data).hexdigest() for name, data in index.files.items()} == recorded
    assert result.status == 0
    assert len(recorded) == 2
    assert "Uploaded demo" in result.text
    again = check("release", env=LOGIN)
    assert again.status == 0
    assert index.uploads == 2
    assert "Uploaded" not in again.text
    assert (again.report["uploaded"], again.report["already_published"]) == ([], list(recorded))
    assert "publish-already-there" in again.rules("note")
    assert not any(b"correct-horse" in file.read_bytes() for file in Path(".wheel-check").rglob("*.*"))


def test_the_two_nightly_sessions_run_the_same_commands_up_to_the_upload(index):
    releasable(index.url, files=PURE_PROJECT | NOXFILE)

    def commands_of(session):
        assert command("-s", session, program=("-m", "nox"), env=LOGIN).status == 0
        logs = {
            log.stem: re.findall(r"(?m)^\$ .*", log.read_text()) for log in Path(".wheel-check/default/logs").iterdir()
        }
        chance = r"/(wheel-check-|tmp)\w{8}\b|:\d+/"
        return {name: sorted(re.sub(chance, "", line) for line in lines) for name, lines in logs.items()}

    commands_of("test_wheel_nightly")  # fills the cache
    rehearsal, release = commands_of("test_wheel_nightly"), commands_of("release_nightly")
    assert release.pop("upload") == rehearsal["publish"]
    assert release == rehearsal
    assert {"build", "smoke", "test", "publish"} <= rehearsal.keys()


def change_wheel():
    wheel = Path(f".wheel-check/default/dist/{WHEEL}")
    wheel.chmod(0o644)
    wheel.write_bytes(wheel.read_bytes() + b"!")


def forge_verdict():
    check("audit")
    report = Path(".wheel-check/default/report.json")
    report.write_text(report.read_text().replace('"incomplete"', '"passed"'))


def change_config():
    write({"wheel-check.toml": Path("wheel-check.toml").read_text() + "\ntest.min-passed = 5"})


def swap_tests():
    write({"tests/test_demo.py": "import demo\ndef test_nothing(): pass"})
    check("test"), check("publish")


def dirty():
    write({"demo/new.py": ""})
    check("run")


@pytest.mark.parametrize(
    ("spoil", "objection"),
    [
        (change_wheel, "has changed"),
        (forge_verdict, "not run: smoke, test, publish"),
        (change_config, "another configuration"),
        (lambda: [change_config(), *map(check, ("audit", "smoke"))], "not run: test, publish"),
        (swap_tests, "the test stage ran with changed files"),
        (dirty, "demo/new.py"),
        (lambda: check("run", "--no-gpu"), "--no-gpu"),
        (lambda: check("run", "--pytest-args", "-k answer"), "narrowed"),
        (lambda: check("run", "--shard", "1/2"), "2/2"),
        (
            lambda: (
                check("run", shutil.copy(f".wheel-check/default/dist/{WHEEL}", ".."), "--out", "../r")
                and shutil.copy("../r/report.json", ".wheel-check/default")
            ),
            "not run: build",
        ),
        (lambda: shutil.rmtree(".git") or check("run", "--channel", "stable"), "not built from a git commit"),
    ],
)
def test_what_is_never_uploaded(index, monkeypatch, spoil, objection):
    monkeypatch.chdir(releasable(index.url, folder="p"))
    assert check("run").report["verdict"] == "passed"
    spoil()
    result = command("upload", env=LOGIN)
    assert result.status == 1
    assert objection in result.text
    assert index.uploads == 0


def test_a_release_that_cannot_end_in_an_upload_is_refused_at_once(index):
    project()
    assert command("release").status == 2
    releasable(index.url)
    assert [command("release", flag).status for flag in ("--no-gpu", "--shard=1/2", make_wheel())] == [2, 2, 2]
    assert not Path(".wheel-check/default/dist", WHEEL).exists()


def test_a_failing_test_stops_a_release_even_with_keep_going(index):
    releasable(index.url, files=PURE_PROJECT | {"tests/test_x.py": "def test_x(): assert 0"})
    assert check("release", "--keep-going", env=LOGIN).status == 1
    assert index.uploads == 0


def test_a_nightly_never_publishes_a_final_version_under_the_own_name(index):
    project(config=f'publish.repository-url = "{index.url}"')
    assert check("run", env=LOGIN).errors == {"publish-final-version"}
    assert check("release", env=LOGIN).status == 1
    assert index.uploads == 0
    assert check("release", "--channel", "stable", env=LOGIN).status == 0
    assert list(index.files) == ["demo-1.0-py3-none-any.whl"]


def test_the_destination_is_compared_before_anything_is_sent(index):
    releasable(index.url, "build.sdist = true")
    make_wheel(version="1.0", folder=index.packages)
    assert "sorts below 1.0" in check("run", env=LOGIN).says("publish-sorts-below")
    (index.packages / f"demo-{VERSION}.tar.gz").write_bytes(b"other bytes")
    result = command("upload", env=LOGIN)
    assert result.status == 1
    assert "has it with sha256" in result.text
    assert index.uploads == 0
    assert check("publish", env=LOGIN).errors == {"publish-conflict"}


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
        result = check("publish", wheel, config=f'publish.repository-url = "{url}legacy/"')
    assert [f["rule"] for f in result.report["findings"]] == [
        "publish-already-there" if is_same else "publish-conflict"
    ]


@pytest.mark.parametrize("accepts", [False, True])
def test_an_unreachable_index_warns_in_a_dry_run_and_stops_a_release(accepts):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if accepts:
            silent.listen()
        releasable(
            f"http://127.0.0.1:{silent.getsockname()[1]}/",
            "publish.timeout = 20" if not accepts else "publish.timeout = 4",
        )
        result = check("run")
        assert result.report["verdict"] == "passed"
        assert result.rules("warning") == {"publish-index-unreachable"}
        assert command("upload", env=LOGIN).status == 3


@pytest.mark.parametrize("source", ["pypirc", "url"])
def test_credentials_from_elsewhere(index, tmp_path, source):
    releasable(index.url.replace("//", "//nightly:correct-horse@") if source == "url" else index.url, folder="p")
    own = f"[own]\nrepository = {index.url}\nusername = nightly\npassword = correct-horse" if source == "pypirc" else ""
    write({"home/.pypirc": f"[distutils]\nindex-servers = pypi own\n[pypi]\npassword = for-pypi-only\n{own}"})
    result = check("release", "-C", "p", env={"HOME": str(tmp_path / "home")})
    assert result.status == 0
    assert list(index.files) == [WHEEL]
    assert "correct-horse" not in result.text
    assert {login for _, login in index.requests} == {"", "nightly:correct-horse"}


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
    releasable(index.url, 'nightly.name = "demo-{variant}"\npublish.timeout = 4\n[variants.a]\n[variants.b]')
    folders = [f".wheel-check/{variant}" for variant in "ab" if check("run", "--variant", variant).status == 0]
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
    variants = '[variants.a]\n[variants.b]\nbuild.before = "touch demo/b.py"\n[variants.c]\nnightly.name = "c"'
    releasable(index.url, variants)
    for stage, variant in (("run", "a"), ("run", "b"), ("build", "c")):
        assert check(stage, "--variant", variant).status == 0
    assert "both named" in command("upload", ".wheel-check/a", ".wheel-check/b", env=LOGIN).text
    assert "incomplete" in command("upload", ".wheel-check/a", ".wheel-check/c", env=LOGIN).text
    write({"more.txt": ""}), commit()
    check("run", "--variant", "c")
    assert "different commits" in command("upload", ".wheel-check/a", ".wheel-check/c", env=LOGIN).text
    assert index.uploads == 0


def test_a_server_that_says_yes_to_everything_is_no_upload():
    def empty_page(environ, start_response):
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        start_response("200 OK", [("Content-Type", "text/html")])
        return [b"<h1>Links for demo</h1>"]

    with serving(empty_page) as url:
        releasable(url, "publish.timeout = 4")
        result = check("release", env=LOGIN)
    assert result.status == 3
    assert "does not list" in result.text
    assert result.report["uploaded"] == []
