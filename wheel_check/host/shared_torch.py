"""Keeps one copy of torch and its GPU packages, which the cached environments have hard links to.

A write into a linked file reaches every environment that has it. So the links never lead into uv's cache, which the
user's own environments may share, and never to an environment that another run is using. Within a run, the check
before each use sees the changed file, and the environment and this copy are made again.
"""

import os
import shutil
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from wheel_check.host import cache
from wheel_check.host.requirements import name_of
from wheel_check.host.torch_index import BUILT_FOR_ONE_TORCH, TORCH_FAMILY
from wheel_check.host.uv import Resolution


def split(resolution: Resolution) -> tuple[Resolution, Resolution]:
    """Return torch with its GPU packages, and the rest of a resolution."""
    shared = set(filter(TORCH_FAMILY.fullmatch, map(name_of, resolution.pins))) - BUILT_FOR_ONE_TORCH

    def part(*, is_shared: bool) -> Resolution:
        pins = [pin for pin in resolution.pins if (name_of(pin) in shared) == is_shared]
        from_index = [pin for pin in resolution.from_torch_index if (name_of(pin) in shared) == is_shared]
        return replace(resolution, pins=pins, from_torch_index=from_index)

    return part(is_shared=True), part(is_shared=False)


class SharedCopies:
    """The copies that one run has locked. Each stays locked while any environment with links to it is in use."""

    def __init__(self) -> None:
        self._locked: dict[tuple[str, ...], tuple[cache.Slot, ExitStack]] = {}
        self._users: Counter[tuple[str, ...]] = Counter()
        self._counting, self._linking = threading.Lock(), threading.Lock()

    @contextmanager
    def lock(self, identity: Sequence[str]) -> Iterator[cache.Slot]:
        """Return the folder of the copy with this identity, which no other run uses until the end of the block."""
        key = ("shared", *identity)
        with self._counting:
            if not self._users[key]:
                stack = ExitStack()
                self._locked[key] = stack.enter_context(cache.lock_slot(key)), stack
            self._users[key] += 1
        try:
            yield self._locked[key][0]
        finally:
            with self._counting:
                self._users[key] -= 1
                if not self._users[key]:
                    self._locked.pop(key)[1].close()

    def prepare(self, copy: cache.Slot, create: cache.Create) -> None:
        """Check the copy, and make it again if it has changed."""
        with self._linking:
            copy.prepare(create)

    def link(self, copy: cache.Slot, target: Path) -> cache.Manifest:
        """Link the copy's files into an environment that lacks them. Return the state that they had when checked."""
        linked: cache.Manifest = {}
        with self._linking:
            for name, state in copy.manifest.items():  # a folder comes before its contents
                if os.path.lexists(new := f"{target}/{name}"):
                    continue
                if state == cache.FOLDER:
                    os.mkdir(new)  # noqa: PTH102
                else:
                    _link_or_copy(f"{copy.path}/{name}", new)
                linked[name] = state
        return linked


def _link_or_copy(old: str, new: str) -> None:
    try:
        os.link(old, new, follow_symlinks=False)
    except OSError:  # the file system has no hard links
        shutil.copy2(old, new, follow_symlinks=False)
