"""The publish stage and `upload --dry-run` with a static index or a command, and the command itself."""

from pathlib import Path

import pytest
import requests
from support import files_below, make_wheel, write
from support.index import serving
from support.static import upload_of
from support.uploads import in_process, passed_folder
from support.wheels import tagged

from wheel_check.stages.publish import stage
from wheel_check.stages.publish.loopback_index import LoopbackIndex
from wheel_check.stages.publish.static import project_page

WHEEL = "demo-1.0.dev2-py3-none-any.whl"
COPY = "publish.command = '''mkdir -p 'sent files' && cp {files} 'sent files' && echo ${TOKEN} | awk '{print}' > token'''\n"


def test_the_stage_rehearses_on_a_copy_and_names_what_keep_would_remove(place):
    place.publish("1.0.dev0", "1.0.dev1", "1.0.dev1+cpu")
    write({"wheel-check.toml": f'publish.static-index = "{place.location}"\npublish.keep = 2'})
    before = place.names(), place.get("demo/index.html")
    result = in_process("publish", "--json", str(make_wheel(version="1.0.dev2")))
    assert result.status == 0
    assert "remove demo-1.0.dev0-py3-none-any.whl " in result.says("publish-would-remove")
    assert "+ demo==1.0.dev2" in Path(".wheel-check/default/logs/publish-install.log").read_text()
    assert (place.names(), place.get("demo/index.html")) == before


def test_the_stage_reports_a_conflict_once_and_makes_no_folder(folder):
    write({"wheel-check.toml": f'publish.static-index = "{folder.location}"'})
    wheel = str(make_wheel(version="1.0.dev2"))
    assert in_process("publish", wheel).status == 0
    assert not Path(folder.location).exists()
    folder.index().publish([upload_of("1.0.dev2", metadata="Summary: other\n")])
    assert in_process("publish", "--json", wheel).errors == {"publish-conflict"}


@pytest.mark.parametrize("tag", [tagged("linux"), "cp39-cp39-win_amd64", "py2.py3-none-any"])
def test_another_wheel_of_the_same_version_does_not_fail_the_stage(folder, tag):
    folder.index().publish([upload_of("1.0.dev2", tag=tag), upload_of("1.0.dev2+cpu"), upload_of("1.0.dev3")])
    folder.put({f"demo/demo-1.0.dev2-1-{tag}.whl": "another tool's", "demo/demo-1.0.dev2.tar.gz": "x"})
    write({"wheel-check.toml": f'publish.static-index = "{folder.location}"'})
    result = in_process("publish", str(make_wheel(version="1.0.dev2")))
    assert (result.status, "cannot install" in result.text) == (0, False)


def test_a_page_that_installers_cannot_use_fails_the_stage(monkeypatch):
    write({"wheel-check.toml": 'publish.static-index = "index"'})
    monkeypatch.setattr(project_page, "quote", lambda name: f"nowhere/{name}")
    result = in_process("publish", "--json", str(make_wheel(version="1.0.dev2")))
    assert "could not install it by name" in result.says("publish-rehearsal")


@pytest.mark.parametrize(
    "options", [{"tag": "cp39-cp39-win_amd64"}, {"tag": "cp36-cp36m-any"}, {"metadata": "Requires-Python: >=3.99\n"}]
)
def test_a_wheel_for_another_machine_is_not_installed_and_the_summary_says_so(options):
    write({"wheel-check.toml": 'publish.static-index = "index"'})
    result = in_process("publish", str(make_wheel(version="1.0.dev2", **options)))
    assert (result.status, "cannot install" in result.text) == (0, True)


@pytest.mark.parametrize("config", ["", 'publish.static-index = "index"'])
def test_the_rehearsal_hashes_what_it_sends(monkeypatch, config):
    def change_and_rehearse(run):
        wheel = run.path(run.record.wheels[0])
        wheel.chmod(0o644)
        wheel.write_bytes(make_wheel({"demo/__init__.py": "changed = 1"}, version="1.0.dev2").read_bytes())
        return rehearse(run)

    write({"wheel-check.toml": config})
    rehearse = stage._rehearse
    monkeypatch.setattr(stage, "_rehearse", change_and_rehearse)
    result = in_process("publish", "--json", str(make_wheel(version="1.0.dev2")))
    assert "tested" in result.says("publish-rehearsal")


def test_the_loopback_index_wants_its_password_and_lists_only_what_has_arrived():
    upload = upload_of("1.0.dev2")
    index = LoopbackIndex([upload])
    with serving(index) as url:
        page, file = f"{url}simple/demo/", f"{url}simple/demo/{WHEEL}"
        assert requests.get(file, auth=index.login).status_code == 404
        # A description may quote anything, also the header of the file's field.
        form = {"description": 'x\r\nContent-Disposition: form-data; name="content"; filename="a"\r\n\r\n'}
        for content in (b"", upload.path.read_bytes()[:-1], upload.path.read_bytes()):
            assert WHEEL not in requests.get(page, auth=index.login).text
            requests.post(url, form, files={"content": (WHEEL, content)}, auth=index.login).raise_for_status()
        assert f"{WHEEL}#sha256={upload.sha256}" in requests.get(page, auth=index.login).text
        assert requests.get(file, auth=index.login).content == upload.path.read_bytes()
        assert requests.get(file, auth=("rehearsal", "wrong")).status_code == 401


def test_a_job_without_credentials_reads_a_bucket_through_its_public_url():
    def public(_, start_response):
        start_response("200 OK", [("Content-Type", "text/html")])
        return [f'<a href="{WHEEL}#sha256=00">x</a>'.encode()]

    with serving(public) as url:
        write({"wheel-check.toml": f'[publish]\nstatic-index = "s3://bucket"\nindex-url = "{url}"'})
        assert in_process("publish", "--json", str(make_wheel(version="1.0.dev2"))).errors == {"publish-conflict"}


@pytest.mark.parametrize("destination", ['publish.static-index = "index"', COPY])
def test_a_dry_upload_checks_and_changes_nothing(destination):
    write({"wheel-check.toml": destination})
    wheel = passed_folder("1.0.dev2")
    before = files_below()
    result = in_process("upload", "--dry-run", "--json")
    assert (result.status, result.report["would_upload"], result.report["uploaded"]) == (0, [WHEEL], [])
    assert f"it would send {WHEEL}" in in_process("upload", "--dry-run").text
    assert files_below() == before
    assert in_process("publish").status == 0
    assert {path.name for path in Path().iterdir()} == {"wheel-check.toml", ".wheel-check"}
    wheel.write_bytes(b"changed")
    assert in_process("upload", "--dry-run").status == 1


def test_a_dry_upload_fails_where_the_upload_would(folder):
    write({"wheel-check.toml": f'publish.static-index = "{folder.location}"'})
    passed_folder("1.0.dev2")
    Path(folder.location).write_text("a file")
    assert in_process("upload", "--dry-run").status == 3
    Path(folder.location).unlink()
    folder.put({f"demo/{WHEEL}": "other bytes"})
    assert in_process("upload", "--dry-run").status == 1


def test_the_command_gets_the_tested_files_and_its_credentials(monkeypatch, tmp_path):
    monkeypatch.setenv("TOKEN", "correct-horse")
    monkeypatch.setattr("tempfile.tempdir", str(write({"x": ""}, tmp_path / "it's $(temporary)")))
    write({"wheel-check.toml": COPY})
    passed_folder("1.0", channel="nightly")
    assert (in_process("upload").status, Path("token").exists()) == (1, False)
    wheel = passed_folder("1.0.dev2")
    assert f"Uploaded {WHEEL}" in in_process("upload").text
    assert files_below("sent files") == {Path("sent files", WHEEL): wheel.read_bytes()}
    assert Path("token").read_text() == "correct-horse\n"


@pytest.mark.parametrize(
    ("command", "said"),
    [("echo denied for $A_TOKEN; false; : {files}", "denied for ****"), ("sleep 60; : {files}", "printed nothing")],
)
def test_a_command_that_fails_is_no_upload(command, said, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "correct-horse")
    write({"wheel-check.toml": f'publish.command = "{command}"\npublish.timeout = 1'})
    passed_folder("1.0.dev2")
    result = in_process("upload")
    assert (result.status, said in result.text, "Uploaded" in result.text) == (3, True, False)


def test_a_command_with_an_index_is_checked_against_it(index, monkeypatch):
    url = index.url.replace("//", "//nightly:correct-horse@")
    settings = f'[publish]\nindex-url = "{url}simple"\ntimeout = 1\ncommand = "%s {{files}} {index.packages}"'
    write({"wheel-check.toml": settings % "true"})
    passed_folder("1.0.dev2")
    assert "does not list" in in_process("upload").text
    write({"wheel-check.toml": settings % "echo >> calls; cp"})
    passed_folder("1.0.dev2")
    assert [in_process("upload").status for _ in range(2)] == [0, 0]
    passed_folder("1.0.dev2", metadata="Summary: other\n")
    assert in_process("upload").status == 1
    assert Path("calls").read_text() == "\n"


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ('static-index = "https://example.org/whl"', "a folder, or a URL such as s3://"),
        ('static-index = "s3://"', "a folder, or a URL such as s3://"),
        ('static-index = "s3://bucket/../whl"', "a folder, or a URL such as s3://"),
        ('static-index = "index"\nkeep = 0', "keep"),
        ('static-index = "index"\nrepository = "pypi"', "only one of"),
        ('command = "true"', "{files}"),
        ('command = "true {files}"\nkeep = 3', "only with"),
    ],
)
def test_settings_that_cannot_work(settings, said):
    write({"wheel-check.toml": f"[publish]\n{settings}"})
    result = in_process("publish", str(make_wheel()))
    assert (result.status, said in result.text) == (2, True)
