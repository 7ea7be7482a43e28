"""Makes the wheel's modules come from the wheel, and tells afterwards where modules really came from."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any


class Origins:
    """A finder that goes first, so that sys.path has no say in the wheel's top-level names."""

    def __init__(self, site: str, roots: list[str]) -> None:
        self._site, self._roots = site, roots
        self._tree = os.path.join(os.getcwd(), "")
        self._importers: dict[str, str] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if "." in name:
            return None
        if name in self._roots:
            return PathFinder.find_spec(name, [self._site])
        caller = sys._getframe(1)
        while caller.f_back and caller.f_code.co_filename.startswith("<frozen importlib"):
            caller = caller.f_back
        if self._is_wheels(caller.f_globals.get("__name__") or ""):
            self._importers[name] = caller.f_code.co_filename
        return None

    def report(self) -> list[tuple[str, str, bool, str]]:
        """The wheel's modules and the tree's top-level ones: name, file, which it is, and its importer in the wheel."""
        found = []
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            is_wheels = self._is_wheels(name)
            if isinstance(file, str) and (is_wheels or ("." not in name and file.startswith(self._tree))):
                found.append((name, os.path.realpath(file), is_wheels, self._importers.get(name, "")))
        return [entry for entry in found if os.path.exists(entry[1])]

    def _is_wheels(self, module: str) -> bool:
        return any(f"{module}.".startswith(f"{root}.") for root in self._roots)
