"""Translates pip's settings for uv, which reads none of them."""

import configparser
import json
import math
import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from wheel_check.util import process, secrets
from wheel_check.util.errors import RunnerError
from wheel_check.util.files import expand_home

# pip's name -> uv's variable, and any other by which the user may have told uv directly
_VARIABLES = {
    "index-url": ("UV_INDEX_URL", "UV_DEFAULT_INDEX"),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", "UV_INDEX"),
    "trusted-host": ("UV_INSECURE_HOST",),
    "timeout": ("UV_HTTP_TIMEOUT",),
    "retries": ("UV_HTTP_RETRIES",),
    "client-cert": ("SSL_CLIENT_CERT",),
}
_OTHER_NAMES = {"default-timeout": "timeout", "pypi-url": "index-url"}


@dataclass(frozen=True)
class IndexSettings:
    """pip's settings in the form that uv takes."""

    variables: dict[str, str]  # variables, since the URLs may hold passwords and `ps` shows arguments
    arguments: list[str]
    constraints: list[str]
    folders: list[Path]  # local folders of wheels
    optional: list[str]  # the URLs of extra indexes and pages of links, which pip goes without if they fail

    def optional_source_in(self, error: str) -> str:
        """Return the optional source that one of uv's error messages blames, or ""."""
        for url in self.optional:
            parts = urlsplit(url)
            address = re.escape(f"{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/"))
            if re.search(rf"(?m)(Failed to|Unsupported|unexpected).*[/@]{address}(/[\w.-]+/|/)?(`|\?|\. |$)", error):
                return url
        return ""


def for_uv() -> IndexSettings:
    """Return pip's settings for uv. A setting that the user gave to uv directly is left alone."""
    pip = read_pip()
    secrets.learn_urls(" ".join(pip.values()))
    keyring = _keyring_variables(pip)
    variables = keyring | {
        names[0]: _translate(key, pip, keyring)
        for key, names in _VARIABLES.items()
        if key in pip and not any(os.environ.get(name) for name in names)
    }
    if "cert" in pip:
        variables["SSL_CERT_FILE"] = local_path(pip["cert"])
    if "proxy" in pip:
        variables |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), pip["proxy"])
    if "UV_EXTRA_INDEX_URL" in variables and "UV_INDEX_STRATEGY" not in os.environ:
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # as pip chooses among its indexes
    # pip ignores a folder that is not there, and uv would stop.
    links = [link for link in _places(pip.get("find-links", "")) if "://" in link or Path(link).exists()]
    optional = [url for url in (*variables.get("UV_EXTRA_INDEX_URL", "").split(), *links) if url.startswith("http")]
    links += map(local_path, filter(None, os.environ.get("UV_FIND_LINKS", "").split(",")))
    if links:
        variables["UV_FIND_LINKS"] = ",".join(links)
    arguments = [f"--{key}={name}" for key in ("only-binary", "no-binary") for name in pip.get(key, "").split()]
    for key, flag in (("no-index", "--no-index"), ("pre", "--prerelease=allow")):
        if _is_on(pip, key):
            arguments.append(flag)
    folders = [Path(link) for link in links if "://" not in link]
    return IndexSettings(variables, arguments, _places(pip.get("constraint", "")), folders, optional)


def _translate(key: str, pip: dict[str, str], keyring: dict[str, str]) -> str:
    """Return the value of one of pip's settings as uv needs it. uv runs in another folder."""
    value = pip[key]
    if key == "timeout":
        try:
            return str(max(1, math.ceil(float(value))))
        except (ValueError, OverflowError):
            raise RunnerError(f"pip's timeout is '{value}', which is not a number of seconds") from None
    if key == "client-cert":
        return local_path(value)
    if key.endswith("index-url"):
        urls = [place if "://" in place else Path(place).as_uri() for place in _places(value)]
        if keyring and pip.get("keyring-provider", "auto") != "auto":
            urls = [_with_user_name(url, keyring) for url in urls]
        return " ".join(urls)
    return " ".join(value.split())


def _keyring_variables(pip: dict[str, str]) -> dict[str, str]:
    """Return the variables that make uv ask the keyring where pip would. uv can only call the `keyring` program."""
    provider = pip.get("keyring-provider", "auto")
    is_off = provider == "disabled" or (provider == "auto" and _is_on(pip, "no-input"))
    if is_off or os.environ.get("UV_KEYRING_PROVIDER"):
        return {}
    ours = process.tool_env()["PATH"]  # it has the program of the library that pip would import
    search_path = ours if provider == "import" else f"{os.environ.get('PATH', os.defpath)}:{ours}"
    return {"UV_KEYRING_PROVIDER": "subprocess", "PATH": search_path}


def _with_user_name(url: str, keyring: dict[str, str]) -> str:
    """Return an index's URL with the keyring's user name for it. Without a name, uv does not ask for the password."""
    login = "@" not in urlsplit(url).netloc and _ask_keyring(url, keyring)
    return url.replace("://", f"://{quote(login[0], safe='')}@", 1) if login else url


def keyring_login(url: str) -> tuple[str, str] | None:
    """Return the keyring's user name and password for an index, if pip or uv would ask for them."""
    pip = read_pip()
    keyring = _keyring_variables(pip)
    is_asked = urlsplit(url).username or pip.get("keyring-provider", "auto") != "auto"
    is_on = keyring or os.environ.get("UV_KEYRING_PROVIDER") == "subprocess"
    return _ask_keyring(url, keyring) if is_on and is_asked else None


def _ask_keyring(url: str, keyring: dict[str, str]) -> tuple[str, str] | None:
    parts = urlsplit(url)
    user, host = unquote(parts.username or ""), parts.netloc.rpartition("@")[2]
    if parts.scheme in ("http", "https"):
        for service in (f"{parts._replace(netloc=host).geturl().rstrip('/')}/", host):
            arguments = ["get", service, user] if user else ["--mode=creds", "--output=json", "get", service]
            answer = process.query(["keyring", *arguments], variables=process.clean_env() | keyring)
            if user and answer:
                return user, answer.removesuffix("\n")
            with suppress(ValueError, KeyError):
                found = json.loads(answer)
                return found["username"], found.get("password", "")
    return None


def _is_on(pip: dict[str, str], key: str) -> bool:
    return pip.get(key, "").lower() in ("1", "true", "yes", "on", "y", "t")


def _places(value: str) -> list[str]:
    is_one_path = value and os.access(value, os.F_OK)  # which may have spaces in it
    return [local_path(value)] if is_one_path else [local_path(place) for place in value.split()]


def local_path(place: str) -> str:
    """Return a path or a file: URL as an absolute path. Other URLs are returned as they are."""
    place = unquote(urlsplit(place).path) if place.startswith("file:") else place
    return place if "://" in place else str(expand_home(place).absolute())


def read_pip() -> dict[str, str]:
    """Return pip's settings. Later sources win: the machine's files, the user's, the environment's, variables."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    machine = [f"{folder}/pip/pip.conf" for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
    user = ["~/.pip/pip.conf", f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/pip/pip.conf"]
    files = [*machine, "/etc/pip.conf", *([] if named and Path(named).exists() else user), f"{sys.prefix}/pip.conf"]
    parser = configparser.RawConfigParser()
    try:
        if named != os.devnull:
            parser.read([expand_home(file) for file in (*files, named) if file], encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        source = getattr(error, "source", "pip.conf")  # the error's own text would quote the line, password and all
        raise RunnerError(f"pip's configuration is malformed: {source}") from None
    pairs = [pair for section in ("global", "install") if section in parser for pair in parser.items(section)]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    settings = ((name.lower().replace("_", "-").removeprefix("--"), value.strip()) for name, value in pairs if value)
    return {_OTHER_NAMES.get(name, name): value for name, value in settings}
