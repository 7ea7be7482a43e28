"""What can go wrong with a bucket or a disk. Each fault is one message and exit status 3, and the index stays valid."""

import errno
import http.client
import os
import random
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest
from support import command, make_wheel, write
from support.index import serving
from support.programs import KEYS
from support.static import Place, installed_version, upload_of
from support.uploads import in_process, passed_folder

from wheel_check.stages.publish.static import s3
from wheel_check.util import secrets
from wheel_check.util.locks import try_lock
from wheel_check.util.process import clean_env

on_s3 = [pytest.mark.slow, pytest.mark.xdist_group("s3")]
LARGE = {"demo/data": random.Random(0).randbytes(11 << 20)}


def needs_s3(test):
    return on_s3[0](on_s3[1](test))


def failed_upload(location, more="", files=None):
    write({"wheel-check.toml": f'publish.static-index = "{location}"\n{more}'})
    passed_folder("1.0.dev2", files)
    result = in_process("upload")
    assert (result.status, result.text.count("error: "), "Traceback" in result.text) == (3, 1, False)
    return result.text


class Proxy:
    """Passes requests on to the S3 server. `before` sees each one, and may answer it with a status and a code."""

    def __init__(self, url):
        self.address, self.before, self.requests = urlsplit(url).netloc, lambda *_: None, []
        self.folder_keys = None  # a dict makes it store keys that end with a slash, as AWS does

    def __call__(self, environ, start_response):
        method, query = environ["REQUEST_METHOD"], environ["QUERY_STRING"]
        target = quote(environ["PATH_INFO"]) + (f"?{query}" if query else "")
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        headers = {name[5:].replace("_", "-"): value for name, value in environ.items() if name.startswith("HTTP_")}
        headers["Content-Type"] = environ["CONTENT_TYPE"]
        self.requests.append((method, target))
        if answer := self.before(method, target, headers):
            start_response(answer[0], [("Content-Length", "999")] if answer[1] == "cut" else [])
            return [f"<Error><Code>{answer[1]}</Code></Error>".encode()] if answer[1] else []
        if self.folder_keys is not None and target.endswith("/"):
            return self._folder_key(method, target, body, headers, start_response)
        connection = http.client.HTTPConnection(self.address)
        connection.request(method, target, body, headers)
        response = connection.getresponse()
        kept = [each for each in response.getheaders() if each[0].lower() not in ("transfer-encoding", "connection")]
        start_response(f"{response.status} {response.reason}", kept)
        return [response.read()]

    def _folder_key(self, method, target, body, headers, start_response):
        old = self.folder_keys.get(target)
        etag = f'"{hash(old)}"' if old is not None else None
        if method == "PUT":
            assert headers.get("IF-MATCH") == etag and ("IF-NONE-MATCH" in headers) == (old is None)
            self.folder_keys[target], old = body, b""
        if old is None:
            start_response("404 Not Found", [])
            return [b"<Error><Code>NoSuchKey</Code></Error>"]
        start_response("200 OK", [("Content-Type", "text/html"), ("ETag", etag or '""')])
        return [old]


@pytest.fixture
def proxy(bucket, s3_server, monkeypatch):
    proxy = Proxy(s3_server)
    monkeypatch.setattr(s3, "_PART", 5 << 20)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with serving(proxy) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        yield proxy


def unfinished_uploads(bucket):
    listed = bucket.store._client.list_multipart_uploads(Bucket="private").get("Uploads", [])
    return [upload for upload in listed if bucket.store.root[1:] in upload["Key"]]


def test_without_credentials(monkeypatch):
    for name in KEYS:
        monkeypatch.delenv(name)
    assert "no AWS credentials" in failed_upload("s3://bucket/whl")
    assert in_process("release").status == 3


def test_a_server_that_cannot_be_reached_only_warns_in_the_dry_run(monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    assert "Could not connect" in failed_upload("s3://bucket/whl")
    result = in_process("publish", "--json", str(make_wheel(version="1.0.dev3")))
    assert (result.status, result.rules("warning")) == (0, {"publish-index-unreachable"})


@pytest.mark.parametrize(
    ("destination", "withheld"),
    [
        ('static-index = "s3://bucket"', set(KEYS)),
        ('static-index = "folder"', set()),
        ('command = "aws s3 cp {files} s3://bucket/"', set(KEYS)),
        ('command = "gh release upload $TAG {files}"', {"GH_TOKEN"}),
        ('command = "send --key ${MY_TOKEN} {files}"', {"MY_TOKEN"}),
    ],
)
def test_builds_and_tests_do_not_get_the_destinations_credentials(monkeypatch, destination, withheld):
    monkeypatch.setattr(secrets, "_withheld", set())
    others = ["GH_TOKEN", "MY_TOKEN", "HF_TOKEN", "TAG"]
    for name in others:
        monkeypatch.setenv(name, "some-value")
    write({"wheel-check.toml": f"publish.{destination}"})
    assert in_process("matrix").status == 0
    assert {*KEYS, *others} - clean_env().keys() == withheld


@pytest.mark.parametrize("step", ["os.fsync", "pathlib.Path.write_bytes"])
def test_a_full_disk(folder, monkeypatch, step):
    folder.publish("1.0.dev1")
    write({"wheel-check.toml": f'publish.static-index = "{folder.location}"'})
    passed_folder("1.0.dev2")
    real = Path.write_bytes

    def full(target, *data):
        if data and not target.is_relative_to(folder.location):
            return real(target, *data)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(step, full)
        result = in_process("upload")
    assert (result.status, "the disk is full" in result.text) == (3, True)
    assert folder.versions() == ["1.0.dev1"]
    assert in_process("upload").status == 0
    assert len(list(Path(folder.location, "demo").iterdir())) == 5


def test_a_folder_that_another_job_keeps_locked(folder):
    with try_lock(Path(folder.location), ".wheel-check.lock", purpose="an upload"):
        assert f"process {os.getpid()}" in failed_upload(folder.location, "publish.timeout = 0.5")


def test_a_web_server_can_read_what_is_in_the_folder(folder):
    upload = upload_of("1.0")
    upload.path.chmod(0o400)
    top, group = Path(folder.location), 4242 if os.geteuid() == 0 else os.getegid()
    top.mkdir()
    os.chown(top, -1, group)
    top.chmod(0o2755)
    old = os.umask(0o022)
    try:
        folder.index().publish([upload])
    finally:
        os.umask(old)
    assert {path.stat().st_mode & 0o777 for path in top.rglob("*")} == {0o644, 0o755}
    assert {path.stat().st_gid for path in top.rglob("*")} == {group}


@needs_s3
def test_wrong_credentials_and_a_missing_bucket(bucket, monkeypatch):
    assert "bucket does not exist" in failed_upload("s3://missing/whl")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the-wrong-secret")
    said = failed_upload(bucket.location)
    assert "SignatureDoesNotMatch" in said
    assert "the-wrong-secret" not in said
    assert bucket.names() == set()


@needs_s3
@pytest.mark.parametrize(
    ("method", "part"), [("PUT", "partNumber=2"), ("PUT", "demo/index.html"), ("GET", "demo/index")]
)
def test_a_dropped_connection(bucket, proxy, method, part):
    bucket.publish("1.0.dev1")
    proxy.before = lambda used, target, _: used == method and part in target and ("200 OK", "cut")
    failed_upload(bucket.location, files=LARGE)
    assert (bucket.versions(), unfinished_uploads(bucket)) == (["1.0.dev1"], [])
    proxy.before = lambda *_: None
    assert in_process("upload").status == 0
    assert bucket.versions() == ["1.0.dev1", "1.0.dev2"]


@needs_s3
@pytest.mark.parametrize("files", [None, LARGE], ids=["whole", "in parts"])
def test_each_conditional_write_is_repeated_after_a_409(bucket, proxy, files):
    bucket.publish("1.0.dev1")
    refused = set()

    def conflict(_, target, headers):
        if headers.keys() & {"IF-MATCH", "IF-NONE-MATCH"} and (path := target.partition("?")[0]) not in refused:
            refused.add(path)
            return "409 Conflict", "ConditionalRequestConflict"
        return None

    proxy.before = conflict
    Place(bucket.location).index().publish([upload_of("1.0.dev2", "nightly", files)])
    assert (len(refused), bucket.versions(), unfinished_uploads(bucket)) == (3, ["1.0.dev1", "1.0.dev2"], [])


@needs_s3
def test_a_file_that_appears_during_an_upload_in_parts_is_not_replaced(bucket, proxy):
    key = "demo/demo-1.0.dev2-py3-none-any.whl"
    proxy.before = lambda _, target, __: bucket.put({key: "first"}) if "partNumber=1" in target else None
    write({"wheel-check.toml": f'publish.static-index = "{bucket.location}"'})
    passed_folder("1.0.dev2", LARGE)
    assert in_process("upload").status == 1
    assert (bucket.get(key), bucket.names()) == (b"first", {key.removeprefix("demo/")})


@needs_s3
def test_a_server_that_ignores_conditions_gets_no_page(bucket, proxy):
    proxy.before = lambda method, target, _: method == "PUT" and target.endswith(".metadata") and ("200 OK", "")
    assert "ignores conditional writes" in failed_upload(bucket.location)
    assert "index.html" not in bucket.names()


@needs_s3
def test_adding_to_many_wheels_takes_few_requests(bucket, proxy):
    bucket.put({f"demo/demo-0.{number}-py3-none-any.whl": "x" for number in range(1100)})
    write({"wheel-check.toml": f'publish.static-index = "{bucket.location}"'})
    passed_folder("1.0.dev2")
    assert in_process("upload").status == 0
    assert not [target for method, target in proxy.requests if "demo-0." in target.partition("?")[0]]
    assert len(proxy.requests) < 40
    assert len(bucket.index().files("demo")) == 1101


@needs_s3
def test_installers_can_use_the_buckets_own_url_and_a_page_that_was_there_is_continued(proxy, monkeypatch):
    prefix = f"public/{os.urandom(4).hex()}"
    place, theirs = Place(f"s3://{prefix}"), b'<a href="https://example.org/demo-0.1.tar.gz">demo-0.1.tar.gz</a>'
    proxy.folder_keys = {f"/{prefix}/demo/": theirs}
    for version in ("1.0.dev1+cu130", "1.0.dev2+cu130"):
        place.publish(version, keep=1)
        assert installed_version("uv", f"{os.environ['AWS_ENDPOINT_URL']}{prefix}/", "--pre", "demo") == version
    assert proxy.folder_keys == {f"/{prefix}/{each}": place.get(f"{each}index.html") for each in ("", "demo/")}
    assert place.get("demo/index.html").startswith(theirs)
    for name in KEYS:
        monkeypatch.delenv(name)
    assert len(place.index().files("demo")) == 2


@needs_s3
def test_a_server_that_refuses_folder_keys_can_be_used(bucket, proxy):
    proxy.folder_keys = {}
    proxy.before = lambda method, target, _: method == "PUT" and target.endswith("/") and ("400 Bad Request", "Invalid")
    Place(bucket.location).publish("1.0.dev1")
    assert (bucket.versions(), proxy.folder_keys) == (["1.0.dev1"], {})


def test_the_next_upload_removes_what_a_killed_one_left(folder):
    write({"wheel-check.toml": f'publish.static-index = "{folder.location}"'})
    passed_folder("1.0.dev2")
    script = (
        "import os, wheel_check.cli; os.fsync = lambda _: os.kill(os.getpid(), 9); wheel_check.cli.main(['upload'])"
    )
    assert command(program=("-c", script)).status == -9
    assert [path.name for path in Path(folder.location).rglob("*") if "draft" in path.name] == ["draft"]
    assert in_process("upload").status == 0
    assert (folder.versions(), len(list(Path(folder.location).rglob("*")))) == (["1.0.dev2"], 5)


@needs_s3
def test_a_file_is_not_published_until_the_page_that_installers_get_has_it(bucket, proxy):
    place, proxy.folder_keys = Place(bucket.location), {}
    place.publish("1.0.dev1")
    before = dict(proxy.folder_keys)
    place.publish("1.0.dev2")
    assert len(place.index().files("demo")) == 2
    proxy.folder_keys = before  # as if the job was killed between the page and its copy
    assert list(place.index().files("demo")) == ["demo-1.0.dev1-py3-none-any.whl"]
