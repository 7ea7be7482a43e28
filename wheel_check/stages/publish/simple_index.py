"""Reads a project's page on a simple index, in its JSON or its HTML form."""

import hashlib
from collections.abc import Collection
from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import parse_qs, unquote, urljoin, urlsplit

import requests

from wheel_check.config.indexes import is_pypi
from wheel_check.stages.publish.destination import Destination
from wheel_check.util.errors import RunnerError

_JSON = "application/vnd.pypi.simple.v1+json"
_Links = dict[str, tuple[str, str]]  # file name -> URL, and sha256 if it is stated


class Index:
    """Reads the pages of a destination's index."""

    def __init__(self, destination: Destination, *, timeout: float, trusts_environment: bool = True) -> None:
        self._destination, self._timeout = destination, timeout
        self._session = requests.Session()
        self._session.trust_env = trusts_environment

    def files(self, project: str, ours: Collection[str], *, download: bool = False) -> dict[str, str]:
        """Return the sha256 of each of the project's files, by name.

        A file in `ours` is downloaded and hashed if the page gives no hash, or if `download` is set.
        """
        url = f"{self._destination.index_url}{project}/"
        try:
            with self._session:
                hashes = {}
                for name, (link, stated) in self._links(url).items():
                    must_download = name in ours and (download or not stated)
                    hashes[name] = self._hash(link) if must_download else stated
                return hashes
        except (requests.RequestException, ValueError, LookupError, TypeError, AttributeError) as error:
            cause = error if isinstance(error, requests.HTTPError) else type(error).__name__
            hint = "Check the network, the credentials and `publish.index-url`."
            raise RunnerError(f"cannot read the index at {url}: {cause}", hint) from None

    def _links(self, url: str) -> _Links:
        response = self._get(url, allow_redirects=False)
        for _ in range(5):
            target = urljoin(response.url, response.headers.get("location", ""))
            if not response.is_redirect:
                break
            # Some indexes redirect to PyPI for a project that they lack, and that is not the destination.
            if is_pypi(target) and not is_pypi(url):
                return {}
            response = self._get(target, allow_redirects=False)
        if response.status_code == requests.codes.not_found:
            return {}
        response.raise_for_status()
        if "json" in response.headers.get("content-type", ""):
            return {
                file["filename"]: (urljoin(response.url, file["url"]), (file["hashes"].get("sha256") or "").lower())
                for file in response.json()["files"]
            }
        return parse_html(response.text, response.url)

    def _hash(self, url: str) -> str:
        digest = hashlib.sha256()
        with self._get(url, allow_redirects=True) as response:
            response.raise_for_status()
            for chunk in response.iter_content(1 << 20):
                digest.update(chunk)
        return digest.hexdigest()

    def _get(self, url: str, *, allow_redirects: bool) -> requests.Response:
        variables = self._destination.variables

        def get(login: tuple[str, str] | None) -> requests.Response:
            return self._session.get(
                url,
                headers={"Accept": f"{_JSON}, text/html;q=0.5", "Cache-Control": "no-cache"},
                auth=login,
                timeout=self._timeout,
                allow_redirects=allow_redirects,
                stream=True,
                verify=variables.get("TWINE_CERT", True),
                cert=variables.get("TWINE_CLIENT_CERT"),
            )

        response = get(None)
        # Credentials are shown only when asked for, and only to the server that they are for.
        if response.status_code in (401, 403) and (login := self._login(url)):
            return get(login)
        return response

    def _login(self, url: str) -> tuple[str, str] | None:
        from twine import auth, exceptions

        index = urlsplit(self._destination.index_url)
        if index.username and _origin(url) == _origin(self._destination.index_url):
            return unquote(index.username), unquote(index.password or "")
        if _origin(url) == _origin(self._destination.upload_url):
            variables = self._destination.variables
            given = auth.CredentialInput(variables.get("TWINE_USERNAME"), variables.get("TWINE_PASSWORD"))
            resolver = auth.Private({"repository": self._destination.upload_url}, given)  # also asks the keyring
            with suppress(exceptions.TwineException):
                return resolver.username or "", resolver.password or ""
        return None


def _origin(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port


def parse_html(page: str, base: str) -> _Links:
    """Return the files that an HTML page links to. `base` is the page's URL."""
    links = {}

    class Anchors(HTMLParser):
        def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
            if tag == "a" and (href := dict(attrs).get("href")):
                parts = urlsplit(urljoin(base, href))
                stated = parse_qs(parts.fragment).get("sha256", [""])[0].lower()
                links[unquote(parts.path.rpartition("/")[2])] = parts._replace(fragment="").geturl(), stated

    Anchors().feed(page)
    return links
