"""Works out the URLs of an index server from the settings, and its credentials from the environment."""

import base64
import configparser
import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from twine import utils

from wheel_check.config.indexes import known_indexes
from wheel_check.config.schema import Publish
from wheel_check.util import secrets
from wheel_check.util.errors import UsageError

_PYPIRC_KEYS = {
    "username": "TWINE_USERNAME",
    "password": "TWINE_PASSWORD",
    "ca_cert": "TWINE_CERT",
    "client_cert": "TWINE_CLIENT_CERT",
}
_AZURE_UPLOAD = re.compile(r"(.*/_packaging/[^/]+/pypi)/upload/?")
_SHORTEST_TOKEN = 20


@dataclass(frozen=True)
class Server:
    """An index to upload to, with its credentials."""

    upload_url: str
    index_urls: tuple[str, ...]  # where its files may be listed; the first that answers is used
    timeout: float
    variables: dict[str, str] = field(repr=False, compare=False)  # twine's, with the credentials
    trusts_not_found: bool = False  # a 404 means a new project, even if the index has no root page


def server_of(settings: Publish) -> Server:
    """Return the server that `repository` or `repository-url` names."""
    stated = urlsplit(settings.repository_url or known_indexes()[settings.repository][0])
    url = stated._replace(netloc=stated.netloc.rpartition("@")[2]).geturl()
    in_url = {"TWINE_USERNAME": unquote(stated.username or ""), "TWINE_PASSWORD": unquote(stated.password or "")}
    variables: dict[str, str] = {}
    for source in (_from_pypirc(url), in_url, os.environ):
        variables |= {name: source[name] for name in _PYPIRC_KEYS.values() if source.get(name)}
    learn_login(variables.get("TWINE_USERNAME", ""), variables.get("TWINE_PASSWORD", ""))
    known = _known_index_url(url)
    index_url = settings.index_url.rstrip("/") + "/" if settings.index_url else known
    index_urls = (index_url,) if index_url else _usual_index_urls(url)
    is_certain = bool(known) and index_url == known
    return Server(url, index_urls, settings.timeout, variables, is_certain or settings.first_upload)


def learn_login(username: str, password: str) -> None:
    """Remember credentials as secrets, also in the form of the HTTP header, which a server may repeat in an error."""
    if password:
        secrets.learn(password, base64.b64encode(os.fsencode(f"{username}:{password}")).decode())
    if len(username) >= _SHORTEST_TOKEN and "@" not in username:  # some indexes take a token as the user's name
        secrets.learn(username)


def _known_index_url(upload_url: str) -> str:
    """Return the index of PyPI, TestPyPI or an Azure Artifacts feed, or "" for any other upload URL."""
    for upload, site in known_indexes().values():
        if _is_same_url(upload, upload_url):
            return f"{site.rstrip('/')}/simple/"
    azure = _AZURE_UPLOAD.fullmatch(upload_url)
    return f"{azure[1]}/simple/" if azure else ""


def _usual_index_urls(upload_url: str) -> tuple[str, ...]:
    """Return where most servers have their index, Artifactory among them, and then where devpi has it."""
    base = upload_url.rstrip("/").removesuffix("/legacy")
    return f"{base}/simple/", f"{upload_url.rstrip('/')}/+simple/"


def _from_pypirc(url: str) -> dict[str, str]:
    """Return the credentials that ~/.pypirc has for this URL. twine ignores that file when it is given a URL."""
    try:
        sections = utils.get_config(utils.DEFAULT_CONFIG_FILE).values()
    except (configparser.Error, UnicodeDecodeError):
        raise UsageError("~/.pypirc is malformed") from None
    own = next((section for section in sections if _is_same_url(section.get("repository") or "", url)), {})
    return {variable: own.get(key) or "" for key, variable in _PYPIRC_KEYS.items()}


def _is_same_url(one: str, other: str) -> bool:
    return one.rstrip("/") == other.rstrip("/")
