"""Watches imports from inside: which libraries the wheel's code loads, what fails, and what it harms."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ExtensionFileLoader, SourceFileLoader
from typing import Any

from .runtimes import is_gpu_initialised

_RTLD_DI_LINKMAP = 2
_LOADING_HELPERS = ("ctypes", "torch._ops", "numpy.ctypeslib")


class _LinkMap(ctypes.Structure):
    _fields_ = (
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("dynamic", ctypes.c_void_p),
        ("next", ctypes.c_void_p),
    )


def _first_link() -> int | None:
    program, first = ctypes.CDLL(None), ctypes.c_void_p()
    program.dlinfo(ctypes.c_void_p(program._handle), _RTLD_DI_LINKMAP, ctypes.byref(first))
    return first.value


class Watch:
    def __init__(self, owned: set[str], on_load: Callable[[str], object]) -> None:
        self._owned, self._on_load, self._first = owned, on_load, _first_link()
        self._in_wheel = [False]
        self._seen: set[bytes] = set()
        self._harmed: set[str] = set()
        self.imported: set[str] = set()  # extension modules, under whatever name
        self._sought: dict[str, str] = {}
        self.libraries: dict[str, bool] = {}  # path -> whether the wheel's own code brought it in
        self.failures: dict[str, str] = {}  # the wheel's files that did not load -> why
        self.harms: dict[str, str] = {}  # harm -> module
        self._patch()

    def reset(self) -> None:
        """A fork reports only what it adds."""
        self.libraries, self.failures, self.harms, self._sought = {}, {}, {}, {}

    def conclude(self, module: str) -> None:
        self.take_stock()
        self.look_for_harm(module)
        loaded = {os.path.basename(os.fsdecode(name)) for name in self._seen} if self._sought else set()
        for path in self._owned if self._sought else ():
            if (name := os.path.basename(path)) in self._sought and name not in loaded:
                self.failures.setdefault(path, self._sought[name])

    def take_stock(self) -> None:
        address = self._first
        while address:
            link = _LinkMap.from_address(address)
            if link.name not in self._seen:
                self._seen.add(link.name)
                self.libraries[os.fsdecode(link.name)] = self._in_wheel[-1]
            address = link.next

    def look_for_harm(self, module: str) -> None:
        harms = {"flush-to-zero": sys.float_info.min / 2 == 0, "gpu": is_gpu_initialised()}
        for harm in {name for name, is_done in harms.items() if is_done} - self._harmed:
            self._harmed.add(harm)
            self.harms[harm] = module

    @contextmanager
    def _loading(self, path: str, by_wheel: bool) -> Iterator[None]:
        changes_hands = by_wheel != self._in_wheel[-1]
        if changes_hands:
            self.take_stock()
        self._in_wheel.append(by_wheel)
        is_owned = path in self._owned
        if is_owned:
            self._on_load(path)
        try:
            yield
            self.failures.pop(path, None)
        except (ImportError, OSError) as error:
            if is_owned:
                self.failures[path] = str(error)
            raise
        finally:
            if changes_hands:
                self.take_stock()
            self._in_wheel.pop()
            if is_owned:
                self._on_load("")

    def _patch(self) -> None:
        def around_extension(original: Any, *, is_last_step: bool = False) -> Any:
            def watched(loader: ExtensionFileLoader, subject: Any) -> Any:
                is_owned, flags = loader.path in self._owned, sys.getdlopenflags()
                if is_owned:  # a package that asks for lazy binding would hide its undefined symbols
                    sys.setdlopenflags(flags & ~os.RTLD_LAZY | os.RTLD_NOW)
                try:
                    with self._loading(loader.path, is_owned):
                        result = original(loader, subject)
                    if is_last_step:
                        self.imported.add(loader.path)
                    return result
                finally:
                    if is_owned:
                        sys.setdlopenflags(flags)
                        self.look_for_harm(loader.name)

            return watched

        def run_source(loader: SourceFileLoader, module: Any) -> None:
            execute(loader, module)
            if loader.name == "cffi.api":
                module.FFI.dlopen = around_dlopen(module.FFI.dlopen)
            if loader.path in self._owned:
                self.look_for_harm(loader.name)

        def around_dlopen(original: Any) -> Any:
            def watched(owner: Any, name: Any, *arguments: Any, **options: Any) -> Any:
                caller = sys._getframe(1)
                while caller.f_back and caller.f_globals.get("__name__", "").startswith(_LOADING_HELPERS):
                    caller = caller.f_back
                path = os.path.realpath(os.fsdecode(name)) if "/" in str(name) else ""
                by_wheel = path in self._owned or caller.f_code.co_filename in self._owned
                try:
                    with self._loading(path, by_wheel):
                        return original(owner, name, *arguments, **options)
                except OSError as error:
                    if by_wheel and path not in self._owned:  # it may be looking for its own file in the wrong place
                        self._sought[os.path.basename(str(name))] = str(error)
                    raise

            return watched

        execute = SourceFileLoader.exec_module
        for owner, name, replacement in (
            (ExtensionFileLoader, "create_module", around_extension(ExtensionFileLoader.create_module)),
            (ExtensionFileLoader, "exec_module", around_extension(ExtensionFileLoader.exec_module, is_last_step=True)),
            (SourceFileLoader, "exec_module", run_source),
            (ctypes.CDLL, "__init__", around_dlopen(ctypes.CDLL.__init__)),
        ):
            setattr(owner, name, replacement)
