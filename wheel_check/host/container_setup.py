"""Decides what a container gets from this machine: its mounts and its variables."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from wheel_check.host import cache, certificates, container_tools
from wheel_check.host.container_engine import Mount
from wheel_check.host.container_tools import FALLBACKS, TOOLS, outermost
from wheel_check.host.container_variables import local_files, passed_variables
from wheel_check.host.facts import Image
from wheel_check.host.pip_settings import read_pip
from wheel_check.util import process, secrets
from wheel_check.util.files import expand_home

# Builds happen inside the cache's mount. An environment can then be renamed into the build folder, and is not copied.
CACHE = Path("/wheel-check/cache")
BUILDS = "builds"
_UV_CACHE = Path("/wheel-check/uv")
_CCACHE = Path("/wheel-check/ccache")
_LOGIN_FILES = ("~/.pypirc", "~/.netrc", "~/.git-credentials", "~/.aws/credentials", "~/.config/gh/hosts.yml")
_LOGIN_FILE_VARIABLES = ("NETRC", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE")


@dataclass(frozen=True)
class Setup:
    """What the process in the container takes over from ours. It is sent as a message, which `inspect` cannot show."""

    variables: dict[str, str]
    to_mask: dict[str, str]  # our variables whose values are in the settings, and may be secrets
    cores: set[int]
    umask: int

    def apply(self) -> None:
        """Set up the current process, which is the one in the container."""
        os.environ.update(self.variables)
        os.environ["PATH"] = f"{os.environ.get('PATH', os.defpath)}:{FALLBACKS}"
        # The calling user may have no account in the image.
        os.environ.setdefault("USER", "builder")
        if not os.access(os.environ.get("HOME", ""), os.W_OK):
            os.environ["HOME"] = tempfile.gettempdir()
        os.umask(self.umask)
        with suppress(OSError):  # the engine may run on other cores
            os.sched_setaffinity(0, self.cores)
        secrets.learn_variables({**os.environ, **self.to_mask})


def prepare(
    image: Image, tools: Path, settings: str, *, readable: Iterable[Path], writable: Path
) -> tuple[list[Mount], Setup]:
    """Return the mounts and the set-up for a container, and fill the empty folder `tools`.

    `readable` and `writable` keep their paths. `settings` is a text with all settings, in which to look for file: URLs.
    """
    variables = passed_variables()
    mounts = [*container_tools.write_tools(tools), Mount(writable, writable, is_writable=True)]
    inputs = {*readable, *local_files(variables, [settings])} - {writable}
    caches = {CACHE: cache.root(), _UV_CACHE: _uv_cache(image)}
    variables |= {"WHEEL_CHECK_CACHE": str(CACHE), "UV_CACHE_DIR": str(_UV_CACHE)}
    if ccache := cache.tool_caches().get("CCACHE_DIR"):
        caches[_CCACHE] = _created(Path(ccache))
        variables["CCACHE_DIR"] = str(_CCACHE)
    # Two images may have the same compiler program, but other parts of it, such as its specs or plugins.
    (tools / "image").write_text(image.id)
    variables |= dict.fromkeys(("CCACHE_EXTRAFILES", "SCCACHE_EXTRAFILES"), str(TOOLS / "image"))
    (tools / "certificates.pem").write_text(certificates.bundle(read_pip().get("cert", "")), encoding="utf-8")
    variables |= dict.fromkeys(("PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), str(TOOLS / "certificates.pem"))
    to_mask = {name: value for name, value in os.environ.items() if repr(value)[1:-1] in settings}
    umask = os.umask(0o022)
    os.umask(umask)
    return mounts + _mounts(inputs, caches), Setup(variables, to_mask, os.sched_getaffinity(0), umask)


def _mounts(inputs: set[Path], caches: dict[Path, Path]) -> list[Mount]:
    """Return mounts that show the inputs read-only where they are, and the caches, but no file with credentials."""
    real = {path.resolve() for path in inputs}  # for links that are inside another of the paths
    read_only = [Mount(path.resolve(), path) for path in outermost(inputs | real)]
    writable = [Mount(source, target, is_writable=True) for target, source in caches.items()]
    # The user may have chosen a folder for a cache that has the checkout in it too.
    in_caches = [Mount(path, target) for path in outermost(real) for target in _paths_through(writable, path)]
    hidden = [target for file in _credential_files(real) for target in _paths_through(read_only + writable, file)]
    return [*read_only, *writable, *in_caches, *(Mount(Path(os.devnull), target) for target in hidden)]


def _paths_through(mounts: list[Mount], path: Path) -> list[Path]:
    """Return where the container sees a path because one of these mounts has a folder above it."""
    return [mount.target / path.relative_to(mount.source) for mount in mounts if mount.source in path.parents]


def _credential_files(folders: set[Path]) -> list[Path]:
    """Return the user's files with logins, and git's settings in these folders, where CI systems put their token."""
    files = [expand_home(name) for name in _LOGIN_FILES]
    files += [Path(os.environ[name]) for name in _LOGIN_FILE_VARIABLES if os.environ.get(name)]
    for folder in folders:
        if os.access(folder / ".git/config", os.F_OK):
            files += [folder / ".git/config", *folder.glob(".git/modules/**/config")]
    return sorted({file.resolve() for file in files if os.access(file, os.R_OK) and file.is_file()})


def _uv_cache(image: Image) -> Path:
    """Return a part of uv's cache for just this image, because uv keeps there the wheels that it builds from sdists."""
    usual = process.query([process.tool("uv"), "cache", "dir"], variables=process.clean_env() | cache.uv_variables())
    return _created(Path(usual.strip() or cache.folder("uv"), "wheel-check-images", image.id.removeprefix("sha256:")))


def _created(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder.resolve()
