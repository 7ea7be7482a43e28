"""Serves a store on loopback, so that an installer can read a private bucket."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from wsgiref.types import StartResponse, WSGIEnvironment

from wheel_check.stages.publish.loopback import serve
from wheel_check.stages.publish.static.store import Store

_PART = 16 << 20


@contextmanager
def serve_store(store: Store) -> Iterator[str]:
    """Yield the URL of the index. It has a secret in it, which keeps the machine's other users out."""
    secret = secrets.token_hex(16)
    with serve(partial(_answer, store, f"/{secret}/")) as server:
        yield f"{server.url}{secret}/"


def _answer(store: Store, prefix: str, environ: WSGIEnvironment, start: StartResponse) -> Iterator[bytes]:
    path: str = environ["PATH_INFO"]
    key = path.removeprefix(prefix)
    try:
        if not path.startswith(prefix) or key.startswith("/") or ".." in key.split("/"):
            raise FileNotFoundError
        if path.endswith("/"):
            if (page := store.read_page(key)) is None:
                raise FileNotFoundError
            start("200 OK", [("Content-Type", "text/html"), ("Content-Length", str(len(page)))])
            yield page
            return
        file = store.open(key)
    except FileNotFoundError:
        start("404 Not Found", [])
        return
    with file:
        start("200 OK", [("Content-Type", "application/octet-stream"), ("Content-Length", str(file.seek(0, 2)))])
        file.seek(0)
        while environ["REQUEST_METHOD"] != "HEAD" and (part := file.read(_PART)):
            yield part
