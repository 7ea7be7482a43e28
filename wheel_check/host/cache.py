"""Keeps environments between runs, and never hands out one that has been changed."""

import hashlib
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import msgspec

from wheel_check.config.schema import parse_size
from wheel_check.host import bytecode
from wheel_check.host.cache_location import can_write, find_own_folder, make_private_folder, user_cache_home
from wheel_check.util.errors import UsageError
from wheel_check.util.files import entries_below, expand_home, remove, remove_contents
from wheel_check.util.locks import is_foreign, try_lock

Manifest = dict[str, tuple[int, int, int]]  # path -> mode, size and time, or FOLDER
# Makes an environment. It may return the expected state of files that others can write to meanwhile, through links.
Create = Callable[[Path], Manifest | None]
FOLDER = (0, 0, 0)
_LOCK = "lock"


def root() -> Path:
    """Return this user's cache folder."""
    configured = os.environ.get("WHEEL_CHECK_CACHE")
    usual = user_cache_home() / "wheel-check"
    return find_own_folder(Path(configured).resolve() if configured else usual, usual, Path(tempfile.gettempdir()))


def folder(name: str) -> Path:
    """Return a private folder in the cache."""
    return make_private_folder((root() / name).resolve())


def tool_caches() -> dict[str, str]:
    """Return the user's variables that name a tool's cache, with absolute paths. The tools run in other folders."""
    names = ("UV_CACHE_DIR", "CCACHE_DIR", "SCCACHE_DIR")
    return {name: str(expand_home(os.environ[name]).resolve()) for name in names if os.environ.get(name)}


def uv_variables() -> dict[str, str]:
    """Return the variables for uv's cache. It moves into ours if its usual folder is unwritable or another user's."""
    if chosen := tool_caches().get("UV_CACHE_DIR"):
        return {"UV_CACHE_DIR": chosen}
    usual = user_cache_home() / "uv"
    if can_write(usual) and not is_foreign(usual.resolve()):
        return {}
    return {"UV_CACHE_DIR": str(folder("uv"))}


def size_limit() -> int:
    """Return the number of bytes that the cached environments may take."""
    try:
        return parse_size(os.environ.get("WHEEL_CHECK_CACHE_SIZE") or "20 GiB")
    except ValueError as error:
        raise UsageError(f"WHEEL_CHECK_CACHE_SIZE: {error}") from None


class Slot:
    """The locked folder of one cached environment."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / "env"
        self.manifest: Manifest = {}
        self._bytecode = bytecode.Checksums(self.path, folder / "bytecode")

    def prepare(self, create: Create) -> None:
        """Restore the environment to what `create` made, plus sound bytecode, or else call `create`."""
        self._bytecode = bytecode.Checksums(self.path, self.folder / "bytecode")
        if (manifest := _restore(self.path, self.folder / "manifest", self._bytecode)) is None:
            remove_contents(self.folder, keep=_LOCK)
            self._bytecode = bytecode.Checksums(self.path, self.folder / "bytecode")
            linked = create(self.path) or {}
            manifest = dict(listing(self.path)) | linked
            self.measure()
            (self.folder / "manifest").write_bytes(msgspec.msgpack.encode(manifest))
        self.manifest = manifest

    def measure(self) -> None:
        """Store the size of the environment's files, without those that are links to another one's."""
        files = (entry.stat() for entry in entries_below(self.path) if entry.is_file(follow_symlinks=False))
        (self.folder / "size").write_text(str(sum(file.st_size for file in files if file.st_nlink == 1)))

    def is_intact(self) -> bool:
        """Return whether the files that `prepare` found or made are still the same."""
        return self.manifest.items() <= set(listing(self.path))

    def keep_new_bytecode(self) -> None:
        """Record the bytecode that has been written since `prepare`, so that the next user gets it."""
        self._bytecode.add_new(self.manifest)


@contextmanager
def lock_slot(identity: Iterable[str]) -> Iterator[Slot]:
    """Lock the folder for this identity. If another run is using it, this run keeps a copy of its own."""
    key = hashlib.sha256("\0".join(identity).encode(errors="replace")).hexdigest()[:24]
    for number in itertools.count():
        slot = folder("environments") / f"{key}-{number}"
        with try_lock(slot, _LOCK, only_own=True) as is_locked:
            if is_locked:
                try:
                    yield Slot(slot)
                finally:
                    with suppress(OSError):
                        os.utime(slot / "size")
                break
    _evict()


@contextmanager
def environment(identity: Iterable[str], create: Create, *, keeps_nothing: bool = False) -> Iterator[Slot]:
    """Return the cached environment with this identity, or call `create` to make it.

    Only the caller uses it until the end of the block.
    """
    with lock_slot(identity) as slot:
        slot.prepare(create)
        placed = slot.path.stat().st_ctime_ns
        with _discarding_changes(slot.folder, slot.manifest) if keeps_nothing else nullcontext():
            yield slot
        slot.keep_new_bytecode()
        with suppress(OSError):
            if slot.path.stat().st_ctime_ns != placed:  # a move to another file system turns its links into copies
                slot.measure()


@contextmanager
def _discarding_changes(slot: Path, manifest: Manifest) -> Iterator[None]:
    """Remove every file that is written during the block, whatever its size and time of modification.

    If one was the environment's own, the next run makes a new environment. It does so after a kill too, because the
    manifest is away for the length of the block.
    """
    path, manifest_file = slot / "env", slot / "manifest"
    remove(manifest_file, inside=slot)
    (slot / "size").touch()
    started = (slot / "size").stat().st_ctime_ns
    try:
        yield
    finally:
        for name, state in listing(path):
            is_known_folder = state == FOLDER and (name in manifest or name.endswith("/__pycache__"))
            if not is_known_folder and (path / name).lstat().st_ctime_ns > started:
                remove(path / name, inside=path)
        manifest_file.write_bytes(msgspec.msgpack.encode(manifest))


def _restore(path: Path, manifest_file: Path, known_bytecode: bytecode.Checksums) -> Manifest | None:
    """Remove what was added since the environment was made. Return its manifest, or None if a file has changed."""
    try:
        manifest = msgspec.msgpack.decode(manifest_file.read_bytes(), type=Manifest)
        intact = 0
        for name, state in listing(path):
            if name in manifest:
                intact += manifest[name] == state
            elif not (name.endswith("/__pycache__") if state == FOLDER else known_bytecode.confirm(name)):
                remove(path / name, inside=path)
    except (OSError, msgspec.DecodeError):
        return None
    return manifest if intact == len(manifest) else None


def listing(path: Path) -> Iterator[tuple[str, tuple[int, int, int]]]:
    """Yield the entries of a folder's manifest."""
    folders = [""]
    while folders:
        prefix = folders.pop()
        try:
            opened = os.open(f"{path}/{prefix}", os.O_RDONLY | os.O_DIRECTORY)  # each stat then looks up one name
        except (FileNotFoundError, NotADirectoryError):  # the caller has just removed it
            continue
        try:
            for entry in list(os.scandir(opened)):
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{prefix}{entry.name}/")
                    yield prefix + entry.name, FOLDER
                else:
                    stat = entry.stat(follow_symlinks=False)
                    yield prefix + entry.name, (stat.st_mode, stat.st_size, stat.st_mtime_ns)
        finally:
            os.close(opened)


def _evict() -> None:
    """Drop the environments that were used longest ago, until the rest fit the limit."""
    slots = []
    for slot in folder("environments").iterdir():
        try:
            slots.append(((slot / "size").stat().st_mtime, int((slot / "size").read_text()), slot))
        except (OSError, ValueError):  # being made, or left half made
            slots.append((0, 0, slot))
    total = 0
    for used, size, slot in sorted(slots, reverse=True):
        total += size
        if total > size_limit() or not used:
            with try_lock(slot, _LOCK, only_own=True) as is_locked:
                if is_locked:
                    remove_contents(slot, keep=_LOCK)
