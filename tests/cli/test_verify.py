"""The `verify` command, with a real pip and indexes on loopback."""

import shutil
import threading

import pytest
from support import command, files_below, make_wheel, write
from support.devpi import Devpi
from support.index import LOGIN, serving
from support.matrix import FRONT_ENDS
from support.uploads import in_process, passed_folder

from wheel_check.run.findings import Finding

pytestmark = pytest.mark.usefixtures("offline")
FIRST, SECOND = "20270109031700", "20270110031702"
WAIVER = '[[allow]]\nrule = "verify-other-choice"\nreason = "users pin"\n'


@pytest.fixture
def server():
    server = Devpi()
    with serving(server) as url:
        server.config = f'publish.repository-url = "{url}team/dev/"\nnightly.version = "{{base}}.dev{{run_time}}"\n'
        configure(server)
        yield server


def configure(server, more="", wait=0.1):
    write({"wheel-check.toml": f"{server.config}publish.verify-wait = {wait}\n{more}"})


def publish(server, wheel):
    server.files[wheel.name] = wheel.read_bytes()
    return wheel


def verify(*words):
    return in_process("verify", "--json", *words)


def test_the_published_wheel_is_installed_by_name_and_the_evidence_is_left_alone(server, monkeypatch):
    server.is_private = True
    for name, value in LOGIN.items():
        monkeypatch.setenv(name, value)
    publish(server, make_wheel(version="0.9", folder="old"))
    publish(server, make_wheel(version="1.1.dev1", folder="old"))
    publish(server, passed_folder("1.0", channel="stable"))
    monkeypatch.setenv("PIP_FIND_LINKS", str(make_wheel(version="9.0", folder="elsewhere").parent))
    before = files_below(".wheel-check/default")
    result = verify()
    assert (result.status, result.report["verdict"]) == (0, "passed")
    assert result.report["stages"][3]["summary"] == "1 import"
    assert files_below(".wheel-check/default") == before
    assert not any(LOGIN["TWINE_PASSWORD"].encode() in data for data in files_below(".wheel-check/verify").values())
    assert in_process("report", ".wheel-check", "--json").report["installed_from"] == ""


def test_smoke_runs_on_it(server):
    publish(server, passed_folder("1.0.dev1", {"demo/__init__.py": "import absent_module"}))
    result = verify()
    assert (result.status, result.stages["publish"], result.stages["smoke"]) == (1, "passed", "failed")


@pytest.mark.parametrize(
    "other", ["demo-1.1-py3-none-any.whl", "demo-1.0.dev1+cu130-py3-none-any.whl", "build", "demo-1.1.tar.gz"]
)
def test_another_choice_fails(server, other):
    wheel = publish(server, passed_folder("1.0.dev1+cpu"))
    if other == "build":
        other = wheel.name.replace("-py3", "-1-py3")
    server.files[other] = make_wheel(version=other.removesuffix(".tar.gz").split("-")[1], folder="x").read_bytes()
    result = verify()
    assert (result.status, result.stages["smoke"]) == (1, "not-run")
    assert f"chooses {other}" in result.says("verify-other-choice")
    assert "repeat: wheel-check verify .wheel-check/default\n" in result.text


def test_with_a_waiver_the_exact_version_is_checked(server):
    configure(server, WAIVER)
    publish(server, make_wheel(version="1.0+cu130", folder="other"))
    wheel = publish(server, passed_folder("1.0+cpu", channel="stable"))
    assert verify().status == 0
    server.files[wheel.name] = make_wheel({"demo/__init__.py": "X = 1"}, version="1.0+cpu", folder="x").read_bytes()
    result = verify()
    assert (result.status, result.errors) == (1, {"verify-other-bytes"})


def test_cells_that_share_an_index_are_named_exactly_but_one_that_fell_behind_fails(server):
    server.config = server.config.replace("{run_time}", "1+{variant}")
    configure(server, "[variants.cpu]\n[variants.cu130]")
    publish(server, passed_folder("1.0.dev1+cpu", cell="cpu"))
    publish(server, passed_folder("1.0.dev1+cu130", cell="cu130"))
    result = verify("--variant=cpu")
    assert (result.status, result.report["wheels"][0]["path"]) == (0, "dist/demo-1.0.dev1+cpu-py3-none-any.whl")
    assert "chooses demo-1.0.dev1+cu130" in result.says("verify-shared-index")
    publish(server, make_wheel(version="1.0.dev2+cu130"))
    assert verify("--variant=cpu").errors == {"verify-other-choice"}


def test_a_wheel_that_is_not_there_fails(server):
    publish(server, make_wheel(version="0.9", folder="old"))
    wheel = passed_folder("1.0.dev1")
    assert "does not list" in verify().says("verify-not-listed")
    server.yanked.add(publish(server, wheel).name)
    result = verify()
    assert (result.status, "has yanked" in result.says("verify-not-listed")) == (1, True)


def test_it_waits_for_an_index_whose_pages_lag():
    """The page shows the wheel late, and then once more without it to pip."""
    server, stale = Devpi(), Devpi()
    pip_requests = []

    def application(environ, start_response):
        is_pip = environ.get("HTTP_USER_AGENT", "").startswith("pip/")
        pip_requests.extend([environ["PATH_INFO"]] * is_pip)
        return (stale if is_pip and len(pip_requests) == 1 else server)(environ, start_response)

    with serving(application) as url:
        write({"wheel-check.toml": f'publish.repository-url = "{url}team/dev/"'})
        publish(stale, publish(server, make_wheel(version="0.9", folder="old")))
        threading.Timer(0.5, publish, [server, passed_folder("1.0.dev1")]).start()
        result = verify()
    assert result.status == 0
    assert all(f"waiting for {who}" in result.text for who in ("the index", "pip"))


def test_after_a_night_with_nothing_new(server):
    def night(time, text=""):
        return passed_folder(f"1.0.dev{time}", {"demo/__init__.py": f"V = '1.0.dev{time}'{text}"}, run_time=time)

    first = publish(server, night(FIRST))
    night(SECOND)
    shutil.copytree(".wheel-check/default", "before-upload")
    assert "nothing new" in in_process("upload").text
    for folders in ((), ("before-upload",)):
        result = verify(*folders)
        assert (result.status, first.name in result.says("verify-unchanged")) == (0, True)
    other = make_wheel({"demo/__init__.py": "V = 1"}, version=f"1.0.dev{FIRST}", folder="other")
    server.files[first.name] = other.read_bytes()
    assert verify().errors == {"verify-other-bytes"}


@pytest.mark.parametrize(
    "upload",
    [{"uploaded": [f"demo-1.0.dev{SECOND}-py3-none-any.whl"]}, {"findings": [Finding("x", "error", "upload", *"abc")]}],
)
def test_last_nights_copy_does_not_stand_in_after_an_upload_or_a_failed_one(server, upload):
    publish(server, passed_folder(f"1.0.dev{FIRST}", run_time=FIRST))
    passed_folder(f"1.0.dev{SECOND}", run_time=SECOND, **upload)
    assert verify().errors == {"verify-not-listed"}


@pytest.mark.slow
def test_each_cell_of_a_matrix_through_nox_and_invoke(server):
    configure(server, 'matrix.part = ["a", "b"]')
    write(FRONT_ENDS)
    publish(server, passed_folder("1.0.dev2", cell="default-parta"))
    assert "no run folder for default-partb" in verify().text
    passed_folder("1.0.dev1", cell="default-partb")
    result = command("-s", "wheel_verify", "--", ".wheel-check", program=("-m", "nox"))
    assert (result.status, "PASSED (default-parta)" in result.text, "FAILED (default-partb)" in result.text) == (
        1,
        1,
        1,
    )
    assert command("wheel-verify", "--cell=*partb", program=("-m", "invoke")).status == 1


def test_without_a_destination_or_its_server():
    write({"wheel-check.toml": ""})
    passed_folder("1.0.dev1")
    assert verify().status == 2
    with serving(Devpi()) as url:
        write({"wheel-check.toml": f'publish.repository-url = "{url}nowhere/"'})
        assert verify().status == 3
