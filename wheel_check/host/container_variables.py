"""Chooses the environment variables that go into a container, and finds the local files that they name.

Most of this machine's variables, such as PATH, CC and CUDA_HOME, would be wrong in an image. So only listed ones go in.
"""

import html
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import quote, urljoin, urlsplit

from requests.utils import get_netrc_auth

from wheel_check.host.pip_settings import keyring_login, local_path, read_pip
from wheel_check.util.secrets import without_upload_credentials

_PLACES = re.compile(  # these have lists of paths and URLs
    r"(PIP|UV)_(FIND_LINKS|(BUILD_)?CONSTRAINT|OVERRIDE|(DEFAULT_|EXTRA_)?INDEX(_URL)?)|(PIP|SSL)_CLIENT_CERT"
)
_PLAIN = re.compile(
    r"PIP_(NO_INDEX|TRUSTED_HOST|PROXY|(DEFAULT_)?TIMEOUT|RETRIES|PRE|(NO|ONLY|PREFER)_BINARY)"
    r"|UV_(INDEX_\w+|INSECURE_HOST|HTTP_\w+|OFFLINE|PRERELEASE|EXCLUDE_NEWER|NO_CACHE|CONCURRENT_\w+)"
    r"|(?i:(https?|all|no)_proxy)|WHEEL_CHECK_(CACHE_SIZE|COMPILER_CACHE)|CCACHE_(DISABLE|MAXSIZE|REMOTE_\w+)"
    r"|SOURCE_DATE_EPOCH|MAX_JOBS|CMAKE_BUILD_PARALLEL_LEVEL|CI"
)
_FILE_URL = re.compile(r"file:/[^\s,;'\"]+")
_MOST_PAGES = 1000  # of a local index; they are enough to tell where it keeps its files


def passed_variables() -> dict[str, str]:
    """Return the variables for a container. pip's settings become variables too, wherever they were set."""
    from_pip = {"PIP_" + key.upper().replace("-", "_"): value for key, value in read_pip().items()}
    known = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")} | from_pip
    passed = {name: value for name, value in known.items() if _PLAIN.fullmatch(name)}
    for name in filter(_PLACES.fullmatch, known):
        separator = "," if name == "UV_FIND_LINKS" else " "
        passed[name] = separator.join(_portable(name, place) for place in _split(name, known[name]))
    # An index may have the same password as the upload. With this variable set, only uv gets it, as on this machine.
    password = {name: known[name] for name in ["TWINE_PASSWORD"] if name in known}
    return passed if without_upload_credentials(passed | password) == passed else passed | password


def local_files(variables: dict[str, str], texts: Iterable[str]) -> set[Path]:
    """Return the files and folders that these variables name, or that other texts name with a file: URL.

    The result includes the places that the links in a folder of wheels, or in a local index, lead to.
    """
    places = [place for name in filter(_PLACES.fullmatch, variables) for place in _split(name, variables[name])]
    paths = {Path(place) for place in places if place.startswith("/")}
    paths |= {Path(local_path(url)) for text in (*places, *texts) for url in _FILE_URL.findall(text)}
    paths |= {linked for path in paths if os.access(path, os.R_OK) for linked in _linked_from(path)}
    return {path for path in paths if os.access(path, os.R_OK)}


def _split(name: str, value: str) -> list[str]:
    if value and os.access(value, os.F_OK):  # one path, which may have spaces in it
        return [value]
    return [place for place in value.split("," if name == "UV_FIND_LINKS" else None) if place]


def _portable(name: str, place: str) -> str:
    """Return a path or URL that means the same in another working folder, and without this user's logins."""
    if place.startswith(("http://", "https://")):
        return with_login(place)
    if "://" in place or place.startswith("file:"):
        return place
    path = local_path(place)
    return Path(path).as_uri() if " " in path and not name.endswith("CERT") else path


def with_login(url: str) -> str:
    """Return an index's URL with its login from .netrc or the keyring. Their other logins stay on this machine."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or parts.password is not None:
        return url
    login = (not parts.username and get_netrc_auth(url)) or keyring_login(url)
    if not login:
        return url
    user, password = (quote(part, safe="") for part in login)
    return parts._replace(netloc=f"{user}:{password}@{parts.netloc.rpartition('@')[2]}").geturl()


def _linked_from(path: Path) -> Iterator[Path]:
    """Yield the targets of a folder's symbolic links, and the folders that the links in its HTML pages lead to."""
    if path.is_dir():
        yield from (entry.resolve() for entry in path.iterdir() if entry.is_symlink())
    pages = [path] if path.suffix == ".html" else itertools.islice(path.glob("*/index.html"), _MOST_PAGES)
    links = {
        (page.parent.parent if link.startswith("../") else page.parent, link.removeprefix("../").rpartition("/")[0])
        for page in pages
        for link in re.findall(r"href=[\"']([^\"'#]+)", page.read_text(errors="replace"))
    }
    for start, link in links:
        url = urljoin(f"{start.as_uri()}/", html.unescape(link))
        if url.startswith("file:"):
            folder = Path(local_path(url))
            beside = [each for each in (folder, *folder.parents) if each.parent == path.parent]
            yield beside[0] if beside else folder
