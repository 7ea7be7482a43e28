"""Keeps environments between runs, and never hands out one that has been changed."""

import hashlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec

from wheel_check.config.schema import parse_size
from wheel_check.util.errors import UsageError
from wheel_check.util.files import remove, try_lock

Manifest = dict[str, tuple[int, int, int]]  # path -> mode, size, time; zeros for a folder
_FOLDER = (0, 0, 0)


def root() -> Path:
    """Return the cache folder."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "wheel-check")
    return Path(os.environ.get("WHEEL_CHECK_CACHE") or usual).resolve()


def size_limit() -> int:
    """Return the number of bytes that the cached environments may take."""
    try:
        return parse_size(os.environ.get("WHEEL_CHECK_CACHE_SIZE") or "20 GiB")
    except ValueError as error:
        raise UsageError(f"WHEEL_CHECK_CACHE_SIZE: {error}") from None


@contextmanager
def environment(identity: Iterable[str], create: Callable[[Path], object]) -> Iterator[Path]:
    """Return the cached environment with this identity, or call `create` to make it.

    It is exactly as `create` left it, plus bytecode. Only the caller uses it until the end of the block.
    """
    key = hashlib.sha256("\0".join(identity).encode(errors="replace")).hexdigest()[:24]
    with ExitStack() as held:
        # Another run may be using the same one; then this run keeps a copy of its own.
        slots = (root() / "environments" / f"{key}-{number}" for number in itertools.count())
        slot = next(slot for slot in slots if _try_lock_slot(slot, held))
        path, manifest = slot / "env", slot / "manifest"
        if not _restore(path, manifest):
            remove(manifest, inside=root())
            remove(path, inside=root())
            create(path)
            listing = dict(_listing(path))
            (slot / "size").write_text(str(sum(size for _, size, _ in listing.values())))
            manifest.write_bytes(msgspec.msgpack.encode(listing))
        (slot / "size").touch()
        yield path
    _evict()


def _try_lock_slot(slot: Path, held: ExitStack) -> bool:
    slot.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(slot, os.O_RDONLY)
    held.callback(os.close, descriptor)
    return try_lock(descriptor) and os.fstat(descriptor).st_nlink > 0  # an eviction may have come between


def _restore(path: Path, manifest_file: Path) -> bool:
    """Remove what was added since the environment was made. Return False if one of its own files has changed."""
    try:
        manifest = msgspec.msgpack.decode(manifest_file.read_bytes(), type=Manifest)
        intact = 0
        for name, state in _listing(path):
            if name in manifest:
                intact += manifest[name] == state
            elif not _is_own_bytecode(name, manifest):
                remove(path / name, inside=path)
    except (OSError, msgspec.DecodeError):
        return False
    return intact == len(manifest)


def _is_own_bytecode(name: str, manifest: Manifest) -> bool:
    folder, is_cache, file = name.rpartition("/__pycache__")
    return bool(is_cache) and (not file or f"{folder}{file.partition('.')[0]}.py" in manifest)


def _listing(path: Path) -> Iterator[tuple[str, tuple[int, int, int]]]:
    start, folders = len(str(path)) + 1, [str(path)]
    while folders:
        folder = folders.pop()
        if not os.access(folder, os.F_OK):  # the caller has just removed it
            continue
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
                yield entry.path[start:], _FOLDER
            else:
                stat = entry.stat(follow_symlinks=False)
                yield entry.path[start:], (stat.st_mode, stat.st_size, stat.st_mtime_ns)


def _evict() -> None:
    """Drop the environments that were used longest ago, until the rest fit the limit."""
    slots = []
    for slot in (root() / "environments").iterdir():
        try:
            slots.append(((slot / "size").stat().st_mtime, int((slot / "size").read_text()), slot))
        except (OSError, ValueError):  # being made, or left half made
            slots.append((0, 0, slot))
    total = 0
    for used, size, slot in sorted(slots, reverse=True):
        total += size
        with ExitStack() as held:
            if (total > size_limit() or not used) and _try_lock_slot(slot, held):
                remove(slot, inside=root())
