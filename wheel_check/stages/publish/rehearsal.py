"""Runs a real index on loopback, for the dry run."""

import os
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from socketserver import TCPServer
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import pypiserver

from wheel_check.stages.publish.server import Server
from wheel_check.util.process import tool_env


class _Server(WSGIServer):
    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # without the usual look-up of our own name, which can hang offline
        self.server_name, self.server_port = "127.0.0.1", self.socket.getsockname()[1]
        self.setup_environ()


class _Quiet(WSGIRequestHandler):
    timeout = 60

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def loopback_index(folder: Path, timeout: float) -> Iterator[Server]:
    """Serve `folder` as an index until the end of the block."""
    password = secrets.token_hex()
    application = pypiserver.app(
        roots=[folder],
        authenticate=["update", "download", "list"],
        auther=lambda _, given: given == password,
        disable_fallback=True,
        backend_arg="simple-dir",
    )
    with make_server("127.0.0.1", 0, application, _Server, _Quiet) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/"
            yield Server(url, (f"{url}simple/",), timeout, {"TWINE_USERNAME": "rehearsal", "TWINE_PASSWORD": password})
        finally:
            server.shutdown()


def sealed_variables() -> dict[str, str]:
    """Return variables with which twine can reach only loopback: no proxy, and no stored credentials."""
    variables = {name: value for name, value in tool_env().items() if not name.lower().endswith("_proxy")}
    return variables | {"no_proxy": "*", "NETRC": os.devnull, "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring"}
