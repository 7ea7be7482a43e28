"""Sends read requests to a server: with its credentials, with retries, and under a deadline."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import unquote, urlsplit

import requests

from wheel_check import __version__
from wheel_check.stages.publish.destination import Result
from wheel_check.stages.publish.server import Server, learn_login
from wheel_check.util.errors import RunnerError

Login = tuple[str, str]
HINT = "Check the network, the credentials and `publish.index-url`."
# Some servers answer 404 to hide a private project.
_NEEDS_LOGIN = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
_PAUSES = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)  # seconds before each retry, unless the server names a longer time
_CHUNK = 64 << 10
# We must see what pip sees. At …/USER/INDEX/, devpi has a root page for anyone, but project pages only for installers.
_HEADERS = {"Cache-Control": "no-cache", "User-Agent": f"wheel-check/{__version__} pip/compatible"}


class Client:
    """Reads from a server. `silence` is how many seconds a server may send nothing."""

    def __init__(self, server: Server, *, silence: float) -> None:
        self._server, self._silence = server, silence
        self._session = requests.Session()
        self._deadline = 0.0

    def read_within(self, seconds: float, url: str, read: Callable[[], Result]) -> Result:
        """Return the result of `read`, which makes the requests. Raise `RunnerError` if it fails or takes too long."""
        self._deadline = time.monotonic() + seconds
        try:
            with self._session:
                return within(seconds, read)
        except TimeoutError:
            cause = f"it gave no complete answer within {seconds:g} s"
        except requests.HTTPError as error:
            cause = str(error)
        except (OSError, ValueError, LookupError, TypeError, AttributeError, AssertionError) as error:  # or a bad page
            cause = type(error).__name__
        raise RunnerError(f"cannot read the index at {url}: {cause}", HINT)

    def get(
        self, url: str, login: Login | None, headers: Mapping[str, str], *, allow_redirects: bool
    ) -> requests.Response:
        """Return the response, with its body unread. Retry on 429 and 5xx while there is time."""
        variables, pauses = self._server.variables, list(_PAUSES)
        while True:
            response = self._session.get(
                url,
                headers={**_HEADERS, **headers},
                auth=login,
                timeout=self._silence,
                allow_redirects=allow_redirects,
                stream=True,
                verify=variables.get("TWINE_CERT", True),
                cert=variables.get("TWINE_CLIENT_CERT"),
            )
            if not pauses or not is_temporary(response.status_code):
                return response
            asked = response.headers.get("Retry-After", "")
            pause = max(pauses.pop(0), int(asked) if asked.isdecimal() else 0)
            if time.monotonic() + pause >= self._deadline:
                return response
            response.close()
            time.sleep(pause)

    def get_file(self, url: str, headers: Mapping[str, str]) -> requests.Response:
        """Return the response for a file, with credentials if the server wants them. Raise an error if it fails."""
        response = self.get(url, None, headers, allow_redirects=True)
        if response.status_code in _NEEDS_LOGIN and (login := self.login_for(url)):
            response.close()
            response = self.get(url, login, headers, allow_redirects=True)
        response.raise_for_status()
        return response

    def chunks(self, response: requests.Response) -> Iterator[bytes]:
        """Yield a response's body. Stop with an error at the deadline, so that an abandoned thread ends too."""
        with response:
            for chunk in response.iter_content(_CHUNK):
                if time.monotonic() > self._deadline:
                    raise TimeoutError
                yield chunk

    def login_for(self, url: str) -> Login | None:
        """Return the credentials for this URL. They go only to the server that they were given for."""
        from twine import auth, exceptions

        server = self._server
        index = urlsplit(server.index_urls[0])
        if index.username and _origin(url) == _origin(server.index_urls[0]):
            return unquote(index.username), unquote(index.password or "")
        if _origin(url) == _origin(server.upload_url):
            variables = server.variables
            given = auth.CredentialInput(variables.get("TWINE_USERNAME"), variables.get("TWINE_PASSWORD"))
            resolver = auth.Private({"repository": server.upload_url}, given)  # also asks the keyring
            with suppress(exceptions.TwineException):
                login = resolver.username or "", resolver.password or ""
                learn_login(*login)
                return login
        return None


def within(seconds: float, work: Callable[[], Result]) -> Result:
    """Return the result of `work`, or raise `TimeoutError` if it takes too long.

    It runs on a thread that can be abandoned, because a socket's timeout starts again with each byte that arrives.
    """
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    if not wait([future], seconds).done:
        raise TimeoutError(f"it gave no complete answer within {seconds:g} s")
    return future.result()


def is_temporary(status: int) -> bool:
    """Return whether an HTTP status says that the same request may work later."""
    return status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR


def _origin(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port
