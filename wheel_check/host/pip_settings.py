"""Translates pip's settings for uv, which reads none of them."""

import configparser
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from wheel_check.util import secrets
from wheel_check.util.errors import RunnerError
from wheel_check.util.files import expand_home

# pip's name -> uv's variable, and any other by which the user may have told uv directly
_VARIABLES = {
    "index-url": ("UV_INDEX_URL", "UV_DEFAULT_INDEX"),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", "UV_INDEX"),
    "trusted-host": ("UV_INSECURE_HOST",),
    "timeout": ("UV_HTTP_TIMEOUT",),
    "default-timeout": ("UV_HTTP_TIMEOUT",),
    "retries": ("UV_HTTP_RETRIES",),
    "client-cert": ("SSL_CLIENT_CERT",),
}


@dataclass(frozen=True)
class IndexSettings:
    """pip's settings in the form that uv takes."""

    variables: dict[str, str]  # variables, since the URLs may hold passwords and `ps` shows arguments
    arguments: list[str]
    constraints: list[str]
    folders: list[Path]  # local folders of wheels


def for_uv() -> IndexSettings:
    """Return pip's settings for uv. A setting that the user gave to uv directly is left alone."""
    pip = read_pip()
    secrets.learn_urls(" ".join(pip.values()))
    variables = {
        names[0]: " ".join(pip[key].split()).removesuffix(".0" if "timeout" in key else "")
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
    links += map(local_path, filter(None, os.environ.get("UV_FIND_LINKS", "").split(",")))
    if links:
        variables["UV_FIND_LINKS"] = ",".join(links)
    arguments = [f"--{key}={name}" for key in ("only-binary", "no-binary") for name in pip.get(key, "").split()]
    for key, flag in (("no-index", "--no-index"), ("pre", "--prerelease=allow")):
        if pip.get(key, "").lower() in ("1", "true", "yes", "on", "y", "t"):
            arguments.append(flag)
    folders = [Path(link) for link in links if "://" not in link]
    return IndexSettings(variables, arguments, _places(pip.get("constraint", "")), folders)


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
    return {name.lower().replace("_", "-").removeprefix("--"): value.strip() for name, value in pairs if value}
