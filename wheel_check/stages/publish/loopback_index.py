"""The index server of a rehearsal. It hashes what twine sends and stores nothing, since a wheel can be gigabytes."""

import base64
import hashlib
import re
import secrets
from collections.abc import Iterator, Sequence
from wsgiref.types import InputStream, StartResponse, WSGIEnvironment

from wheel_check.formats.release_files import release_of
from wheel_check.stages.publish.destination import Upload
from wheel_check.stages.publish.static.listing import Listing
from wheel_check.stages.publish.static.project_page import core_metadata, link_for

_CHUNK = 1 << 20
_FILE_FIELD = re.compile(rb'Content-Disposition: form-data; name="content"; filename="(.*)"\r\n')


class LoopbackIndex:
    """A WSGI application with the upload and the simple API of an index, for these files alone.

    A file is listed once it has arrived with its tested hash. It is then served from where it was sent.
    """

    def __init__(self, uploads: Sequence[Upload]) -> None:
        self.login = ("rehearsal", secrets.token_hex())
        self.listed: dict[str, Upload] = {}
        self._expected = {upload.path.name: upload for upload in uploads}

    def __call__(self, environ: WSGIEnvironment, start: StartResponse) -> Iterator[bytes]:
        """Answer one request."""
        project, _, name = environ["PATH_INFO"].removeprefix("/simple/").partition("/")
        if environ.get("HTTP_AUTHORIZATION") != f"Basic {base64.b64encode(':'.join(self.login).encode()).decode()}":
            start("401 Unauthorized", [("WWW-Authenticate", "Basic")])
        elif environ["REQUEST_METHOD"] == "POST":
            self._receive(environ["wsgi.input"], int(environ["CONTENT_LENGTH"]), environ["CONTENT_TYPE"])
            start("200 OK", [])
        elif not name:
            start("200 OK", [("Content-Type", "text/html")])
            yield self._page(project)
        elif upload := self.listed.get(name):
            start("200 OK", [("Content-Length", str(upload.path.stat().st_size))])
            with upload.path.open("rb") as file:
                while environ["REQUEST_METHOD"] != "HEAD" and (chunk := file.read(_CHUNK)):
                    yield chunk
        elif upload := self.listed.get(name.removesuffix(".metadata")):
            start("200 OK", [])
            yield core_metadata(upload.path)
        else:
            start("404 Not Found", [])

    def _receive(self, body: InputStream, length: int, content_type: str) -> None:
        """Read a multipart form as twine writes it, with the file as its last field."""
        boundary = f"--{content_type.partition('boundary=')[2]}".encode()
        name, previous, line = "", b"", b""
        while length and not (name and line == b"\r\n"):
            previous, line = line, body.readline(length)
            length = length - len(line) if line else 0
            if previous == boundary + b"\r\n" and (field := _FILE_FIELD.fullmatch(line)):
                name = field[1].decode()
        ending = b"\r\n" + boundary + b"--\r\n"
        digest = hashlib.sha256()
        while length > len(ending) and (chunk := body.read(min(_CHUNK, length - len(ending)))):
            digest.update(chunk)
            length -= len(chunk)
        upload = self._expected.get(name)
        if body.read(length) == ending and upload and release_of(name) and digest.hexdigest() == upload.sha256:
            self.listed[name] = upload

    def _page(self, project: str) -> bytes:
        links = {}
        for name, upload in self.listed.items():
            if (release := release_of(name)) and release[0] == project:
                links[name] = link_for(upload, core_metadata(upload.path))
        return Listing.new(project).edited(put=links)
