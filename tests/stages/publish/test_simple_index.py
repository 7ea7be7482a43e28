"""The conflict check fails closed: nothing is sent until the index has really answered."""

import base64
import time

import pytest
from support import write
from support.devpi import Devpi
from support.index import LOGIN, serving
from support.uploads import in_process, passed_folder

from wheel_check.config.schema import Publish
from wheel_check.stages.publish.destination import Timeouts
from wheel_check.stages.publish.server import server_of
from wheel_check.stages.publish.simple_index import Index
from wheel_check.util.errors import RunnerError

WHEEL = "demo-1.0-py3-none-any.whl"
SERVERS = {
    "devpi": ("/team/dev/", "/team/dev/+simple/"),
    "azure": ("/org/_packaging/feed/pypi/upload/", "/org/_packaging/feed/pypi/simple/"),
    "artifactory": ("/artifactory/api/pypi/repo", "/artifactory/api/pypi/repo/simple/"),
    "warehouse": ("/legacy/", "/simple/"),
}


@pytest.fixture(autouse=True)
def login(monkeypatch):
    for name, value in LOGIN.items():
        monkeypatch.setenv(name, value)


def listed(server, deadline=5, **settings):
    with serving(server) as url:
        upload = url + getattr(server, "upload", "/")[1:]
        return list(Index(server_of(Publish(repository_url=upload, **settings)), Timeouts(5, deadline)).links("demo"))


def answering(body, status="200 OK", headers=(), only=None):
    def application(environ, start_response):
        is_served = only in (None, environ["PATH_INFO"])
        start_response(status if is_served else "404 Not Found", [("Content-Type", "text/html"), *headers])
        return [body.encode()]

    return application


@pytest.mark.parametrize("is_private", [False, True])
@pytest.mark.parametrize("kind", SERVERS)
def test_the_index_is_found_from_the_upload_url(kind, is_private):
    server = Devpi(*SERVERS[kind])
    server.is_private = is_private
    assert listed(server) == []
    server.files[WHEEL] = b"old"
    assert listed(server) == [WHEEL]


@pytest.mark.parametrize("more", ["", 'publish.index-url = "{url}team/dev"'])
def test_a_second_release_does_not_replace_the_first_on_devpi(more):
    server = Devpi()
    with serving(server) as url:
        write({"wheel-check.toml": f'publish.repository-url = "{url}team/dev/"\n{more.format(url=url)}'})
        first = passed_folder("1.0", channel="stable").read_bytes()
        assert f"Uploaded {WHEEL}" in in_process("upload").text
        again = in_process("upload")
        passed_folder("1.0", {"demo/__init__.py": "changed = 1"}, channel="stable")
        second = in_process("upload")
    assert (again.status, "Uploaded" in again.text, f"already had {WHEEL}" in again.text) == (0, False, True)
    assert (second.status, "has it with sha256" in second.text) == (1, True)
    assert server.files == {WHEEL: first}


@pytest.mark.parametrize("more", ["", 'publish.index-url = "{url}wrong/"'])
def test_nothing_is_sent_to_a_server_whose_index_is_not_found(more):
    server = Devpi(simple="/elsewhere/")
    with serving(server) as url:
        write({"wheel-check.toml": f'publish.repository-url = "{url}team/dev/"\n{more.format(url=url)}'})
        passed_folder("1.0", channel="stable")
        result = in_process("upload")
        assert (result.status, "there is no index at" in result.text, server.files) == (3, True, {})
        if not more:
            assert "publish.first-upload" in in_process("publish", "--json").says("publish-index-unreachable")


def test_an_index_without_a_root_page_needs_a_setting_only_for_the_first_upload():
    server, azure = Devpi(), Devpi(*SERVERS["azure"])
    server.has_root = azure.has_root = False
    with pytest.raises(RunnerError, match="there is no index"):
        listed(server)
    assert listed(server, first_upload=True) == listed(azure) == []
    server.files[WHEEL] = b"old"
    assert listed(server) == listed(server, first_upload=True) == [WHEEL]


@pytest.mark.parametrize(
    "server",
    [
        answering("Please sign in"),
        answering('<title>Dashboard</title><a href="/help.zip">Help</a>'),
        answering('<form><input type="password"></form>'),
        answering('<form><input type="password"></form>', only="/simple/"),
        answering(f'<a href="{WHEEL}">{WHEEL}</a>', only="/simple/"),
        answering("", "302 Found", [("Location", "/loop")]),
        answering('<h1>Links for demo</h1><a href="/get?id=1">demo-1.0.tar.gz</a>'),
        answering("", "204 No Content"),
        answering("", "403 Forbidden"),
    ],
)
def test_other_pages_are_not_taken_for_an_empty_index(server):
    with pytest.raises(RunnerError):
        listed(server)


@pytest.mark.parametrize("page", ["", "<html><body></body></html>", "<h1>Links for demo</h1>", "<title>Demo</title>"])
def test_a_page_with_no_files_is_an_empty_project(page):
    assert listed(answering(page)) == []


@pytest.mark.parametrize("status", ["200 OK", "203 Non-Authoritative Information", "400 Bad Request"])
def test_a_sign_in_page_is_answered_with_the_credentials(status):
    server = Devpi(*SERVERS["warehouse"])
    server.files[WHEEL] = b"old"

    def guarded(environ, start_response):
        application = server if "HTTP_AUTHORIZATION" in environ else answering("Please sign in", status)
        return application(environ, start_response)

    assert listed(guarded) == [WHEEL]


def test_busy_answers_are_retried_until_the_deadline():
    server = Devpi(*SERVERS["warehouse"])
    server.files[WHEEL], server.next_reads = b"old", ["429 Too Many Requests", "503 Unavailable"]
    assert listed(server) == [WHEEL]
    with pytest.raises(RunnerError, match="answered 503"):
        listed(answering("", "503 Unavailable", [("Retry-After", "3600")]))


def test_the_deadline_holds_for_an_index_that_trickles():
    def trickle(_, start_response):
        start_response("200 OK", [("Content-Type", "text/html")])
        for _ in range(60):
            time.sleep(0.05)
            yield b" "

    with pytest.raises(RunnerError, match=r"no complete answer within 0\.3 s"):
        listed(trickle, deadline=0.3)


@pytest.mark.parametrize(("answer", "status"), [("400 Bad Request", 1), ("403 Forbidden", 3)])
def test_the_servers_reason_is_shown_without_secrets(answer, status):
    server, header = Devpi(), base64.b64encode(b"nightly:correct-horse").decode()
    reason = f"<style>p {{}}</style>\n<p>Timeout is [not] a classifier.</p>\ncorrect-horse {header}"
    server.refusal = answer, reason + "\n<br>" * 200
    with serving(server) as url:
        write({"wheel-check.toml": f'publish.repository-url = "{url}team/dev/"'})
        folder = passed_folder("1.0", channel="stable").parent.parent
        result = in_process("upload")
    assert result.status == status
    assert f"{answer}: Timeout is [not] a classifier. **** ****" in result.text
    stored = b"".join(file.read_bytes() for file in folder.rglob("*.*"))
    assert b"correct-horse" not in stored
    assert header.encode() not in stored


def test_variants_with_their_own_settings_for_one_index_do_not_replace_each_others_file():
    server = Devpi()
    with serving(server) as url:
        variants = "[variants.a]\n[variants.b]\npublish.timeout = 99"
        write({"wheel-check.toml": f'publish.repository-url = "{url}team/dev/"\n{variants}'})
        for variant in "ab":
            passed_folder("1.0.dev1", {"demo/__init__.py": variant}, cell=variant)
        result = in_process("upload", ".wheel-check")
    assert (result.status, "both named" in result.text, server.files) == (1, True, {})
