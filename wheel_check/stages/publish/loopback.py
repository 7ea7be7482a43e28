"""Runs a web application on a loopback port."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from socketserver import TCPServer, ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import WSGIApplication


class LoopbackServer(ThreadingMixIn, WSGIServer):
    """A server that prints nothing."""

    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Quiet)
        self.url = f"http://127.0.0.1:{self.server_port}/"

    def server_bind(self) -> None:
        """Bind without the usual look-up of our own name, which can hang offline."""
        TCPServer.server_bind(self)
        self.server_name, self.server_port = "127.0.0.1", self.socket.getsockname()[1]
        self.setup_environ()

    def handle_error(self, *_: object) -> None:
        """Ignore a client that hangs up."""


class _Quiet(WSGIRequestHandler):
    timeout = 60

    def get_stderr(self) -> io.StringIO:
        return io.StringIO()

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def serve(application: WSGIApplication) -> Iterator[LoopbackServer]:
    """Serve the application until the end of the block."""
    with LoopbackServer() as server:
        server.set_app(application)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
