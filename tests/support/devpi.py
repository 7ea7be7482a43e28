"""A small index that answers as a volatile devpi index does: an upload replaces a file of the same name."""

import base64
import email
import hashlib
import json
import re

from .index import LOGIN

_AUTHORIZATION = "Basic " + base64.b64encode(":".join(LOGIN.values()).encode()).decode()


class Devpi:
    """A WSGI application. Other paths make it a stand-in for other servers."""

    def __init__(self, upload="/team/dev/", simple="/team/dev/+simple/"):
        self.upload, self.simple = upload, simple
        self.files, self.yanked = {}, set()
        self.has_root = self.has_ranges = True
        self.is_private = False  # then it answers 404 without credentials
        self.next_reads = []  # statuses to answer with first
        self.refusal = None  # the status and body for an upload
        self.bytes_served = 0

    def __call__(self, environ, start_response):
        status, headers, body = self._answer(environ)
        start_response(status, [*headers.items(), ("Content-Length", str(len(body)))])
        return [body]

    def _answer(self, environ):
        path = environ["PATH_INFO"]
        if environ["REQUEST_METHOD"] == "POST":
            return self._store(environ)
        if self.next_reads:
            return self.next_reads.pop(0), {}, b""
        if self.is_private and environ.get("HTTP_AUTHORIZATION") != _AUTHORIZATION:
            return "404 Not Found", {}, b""
        is_answered = path == self.upload or "pip/" in environ.get("HTTP_USER_AGENT", "")
        if is_answered and self.simple == f"{self.upload}+simple/" and not path.startswith(self.simple):
            path = path.replace(self.upload, self.simple)  # pip can install from devpi's upload URL too
        if path == self.simple and self.has_root:
            return _json(projects=[])
        if path.startswith("/+f/"):
            return self._file(self.files[path.removeprefix("/+f/")], environ.get("HTTP_RANGE"))
        names = [name for name in self.files if path == f"{self.simple}{name.partition('-')[0].replace('_', '-')}/"]
        if names:
            return _json(files=[self._entry(name) for name in names])
        return "404 Not Found", {"Content-Type": "text/html"}, b"<h1>404 Not Found</h1>"

    def _entry(self, name):
        hashes = {"sha256": hashlib.sha256(self.files[name]).hexdigest()}
        facts = {"hashes": hashes, "yanked": name in self.yanked, "size": len(self.files[name])}
        return {"filename": name, "url": f"/+f/{name}", **facts}

    def _file(self, data, wanted):
        status, headers = "200 OK", {}
        if wanted and self.has_ranges:
            first, last = re.fullmatch(r"bytes=(\d+)-(\d+)", wanted).groups()
            part = data[int(first) : int(last) + 1]
            headers["Content-Range"] = f"bytes {first}-{int(first) + len(part) - 1}/{len(data)}"
            status, data = "206 Partial Content", part
        self.bytes_served += len(data)
        return status, headers, data

    def _store(self, environ):
        body = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
        if self.refusal:
            return self.refusal[0], {"Content-Type": "text/html"}, self.refusal[1].encode()
        assert environ["PATH_INFO"] == self.upload
        form = email.message_from_bytes(f"Content-Type: {environ['CONTENT_TYPE']}\r\n\r\n".encode() + body)
        self.files |= {
            part.get_filename(): part.get_payload(decode=True) for part in form.walk() if part.get_filename()
        }
        return "200 OK", {}, b""


def _json(**page):
    return (
        "200 OK",
        {"Content-Type": "application/vnd.pypi.simple.v1+json"},
        json.dumps({"meta": {"api-version": "1.1"}, **page}).encode(),
    )
