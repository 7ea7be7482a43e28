"""Real indexes on loopback."""

import base64
import threading
from contextlib import contextmanager
from socketserver import ThreadingMixIn
from urllib.parse import urlsplit
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import pypiserver
from passlib.apache import HtpasswdFile

LOGIN = {"TWINE_USERNAME": "nightly", "TWINE_PASSWORD": "correct-horse"}


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True

    def handle_error(self, *_):
        pass  # tests kill clients on purpose


class _Quiet(WSGIRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def serving(application):
    with make_server("127.0.0.1", 0, application, _Server, _Quiet) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


class Index:
    """pypiserver with a password, as a WSGI application that notes each request and can stall an upload."""

    def __init__(self, folder):
        self.packages = folder / "packages"
        self.packages.mkdir()
        passwords = HtpasswdFile(folder / "passwords", new=True)
        passwords.set_password(*LOGIN.values())
        passwords.save()
        self.url = ""
        self.requests = []
        self.stall_at = 0  # the number of the upload that never gets an answer
        self.stalled, self.released = threading.Event(), threading.Event()
        self._pypiserver = pypiserver.app(
            roots=[self.packages],
            password_file=str(folder / "passwords"),
            authenticate=["update", "download", "list"],
            disable_fallback=True,
            backend_arg="simple-dir",
        )

    @property
    def files(self):
        return {file.name: file.read_bytes() for file in self.packages.iterdir()}

    @property
    def uploads(self):
        return sum(method == "POST" for method, _ in self.requests)

    def __call__(self, environ, start_response):
        environ["PATH_INFO"] = urlsplit(environ["PATH_INFO"]).path  # as a proxy, it is sent the whole URL
        login = base64.b64decode(environ.get("HTTP_AUTHORIZATION", "").removeprefix("Basic ")).decode()
        self.requests.append((environ["REQUEST_METHOD"], login))
        if environ["REQUEST_METHOD"] == "POST" and self.uploads == self.stall_at:
            self.stalled.set()
            self.released.wait(60)
            start_response("500 Gone", [])
            return []
        return self._pypiserver(environ, start_response)


@contextmanager
def download_index(folder):
    """Serve the wheels in a folder, with no password. Yields the URL to install from."""
    application = pypiserver.app(roots=[folder], disable_fallback=True, backend_arg="simple-dir")
    with serving(application) as url:
        yield f"{url}simple"
