"""Reads which files an index has. "None" counts as an answer only once the index is known to be there."""

import hashlib
from collections.abc import Iterator
from http import HTTPStatus
from urllib.parse import urljoin, urlsplit

import requests

from wheel_check.config.indexes import is_pypi
from wheel_check.stages.publish.client import HINT, Client
from wheel_check.stages.publish.destination import Timeouts
from wheel_check.stages.publish.pages import Links, Page
from wheel_check.stages.publish.server import Server
from wheel_check.util.errors import RunnerError

_ACCEPT = {"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.5"}
_MOST_REDIRECTS = 5
_LARGEST_PAGE = 256 << 20
_START_OF_ROOT = 64 << 10  # the root page of a mirror lists every project on PyPI


class Index:
    """Reads the pages of a destination's index. `publish.timeout` can shorten the deadline of `timeouts`."""

    def __init__(self, server: Server, timeouts: Timeouts) -> None:
        self._server, self._deadline = server, min(timeouts.deadline, server.timeout)
        self._client = Client(server, silence=timeouts.silence)
        self.url = server.index_urls[0]  # after a read, the one that answered

    def links(self, project: str) -> Links:
        """Return the project's files. Raise `RunnerError` if the index cannot be read, or is not there."""
        return self._client.read_within(self._deadline, f"{self.url}{project}/", lambda: self._find_links(project))

    def _find_links(self, project: str) -> Links:
        server = self._server
        for url in server.index_urls:
            links = self._project_links(url, project)
            if links is not None or self._has_root(url):
                self.url = url
                return links or {}
        if server.trusts_not_found:
            return {}
        raise RunnerError(
            f"there is no index at {' or '.join(server.index_urls)}, so an upload could replace a published file",
            "Set `publish.index-url` to the URL that pip installs from, and check the credentials. If the URL is right "
            f"and the index has no root page, set `publish.first-upload = true` until it has {project}.",
        )

    def _project_links(self, index_url: str, project: str) -> Links | None:
        """Return the files on the project's page, or None if the server says that there is no such page."""
        url = f"{index_url}{project}/"
        page, links = None, None
        for page in self._pages(url, _LARGEST_PAGE):
            if links := page.files_of(project) if page else None:
                break
        if page and links is None:
            raise RunnerError(f"the page at {url} is not an index's list of files; it may be a sign-in page", HINT)
        return links

    def _has_root(self, url: str) -> bool:
        for page in self._pages(url, _START_OF_ROOT, whole=False):
            # A server may redirect any unknown path to its home page.
            if page and _last_part(page.url) == _last_part(url) and page.is_project_list():
                return True
        return False

    def _pages(self, url: str, most: int, *, whole: bool = True) -> Iterator[Page | None]:
        """Yield the page as anyone sees it, and then as the credentials show it. None means that it is not there."""
        response = self._follow(url, signs_in=False)
        # A sign-in page can have any status, so a refusal is an error only if there are no credentials left to try.
        is_refused = response is not None and response.status_code != HTTPStatus.OK
        if not is_refused or not self._client.login_for(url):
            yield self._read(response, most, whole=whole)
        if self._client.login_for(url):
            yield self._read(self._follow(url, signs_in=True), most, whole=whole)

    def _follow(self, url: str, *, signs_in: bool) -> requests.Response | None:
        """Return the response after all redirects, or None if the index sends us to PyPI for a project it lacks."""
        target = url
        for _ in range(_MOST_REDIRECTS + 1):
            login = self._client.login_for(target) if signs_in else None
            response = self._client.get(target, login, _ACCEPT, allow_redirects=False)
            if not response.is_redirect:
                return response
            response.close()
            target = urljoin(response.url, response.headers["location"])
            if is_pypi(target) and not is_pypi(url):
                return None
        raise requests.TooManyRedirects

    def _read(self, response: requests.Response | None, most: int, *, whole: bool) -> Page | None:
        if response is None or response.status_code == HTTPStatus.NOT_FOUND:
            return None
        if response.status_code != HTTPStatus.OK:
            raise requests.HTTPError(f"it answered {response.status_code} {response.reason}", response=response)
        body = bytearray()
        for chunk in self._client.chunks(response):
            body += chunk
            if len(body) >= most:
                if whole:
                    raise RunnerError(f"the page at {response.url} is too large to be a list of files", HINT)
                break
        return Page(response.url, body.decode(errors="replace"), "json" in response.headers.get("content-type", ""))

    def hash(self, url: str) -> str:
        """Download a file, and return its sha256."""

        def download() -> str:
            digest = hashlib.sha256()
            for chunk in self._client.chunks(self._client.get_file(url, {})):
                digest.update(chunk)
            return digest.hexdigest()

        return self._client.read_within(self._server.timeout, url, download)


def _last_part(url: str) -> str:
    return urlsplit(url).path.removesuffix("index.html").rstrip("/").rpartition("/")[2]
