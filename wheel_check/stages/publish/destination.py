"""Works out where uploads go. Only the configuration decides that; the environment supplies the credentials."""

import configparser
import os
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


@dataclass(frozen=True)
class Destination:
    """An index to upload to, with its credentials."""

    upload_url: str
    index_url: str
    timeout: float
    variables: dict[str, str] = field(repr=False, compare=False)  # twine's, with the credentials


def destination_of(settings: Publish) -> Destination:
    """Return the configured destination, or raise an error if there is none."""
    if not settings.has_destination:
        raise UsageError("no destination is configured", "Set `repository` or `repository-url` under [publish].")
    stated = urlsplit(settings.repository_url or known_indexes()[settings.repository][0])
    url = stated._replace(netloc=stated.netloc.rpartition("@")[2]).geturl()
    site = next((site for upload, site in known_indexes().values() if _is_same_url(upload, url)), url)
    index_url = settings.index_url or site.rstrip("/").removesuffix("/legacy") + "/simple/"
    in_url = {"TWINE_USERNAME": unquote(stated.username or ""), "TWINE_PASSWORD": unquote(stated.password or "")}
    variables: dict[str, str] = {}
    for source in (_from_pypirc(url), in_url, os.environ):
        variables |= {name: source[name] for name in _PYPIRC_KEYS.values() if source.get(name)}
    secrets.learn(variables.get("TWINE_PASSWORD", ""))
    return Destination(url, index_url.rstrip("/") + "/", settings.timeout, variables)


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
