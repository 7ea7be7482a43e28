"""Watches imports from inside: which libraries the wheel's code loads, what fails, and the side effects."""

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
_LOADING_HELPERS = ("ctypes", "torch._ops", "numpy.ctypeslib")  # they open libraries for their caller
_PROGRAM = ctypes.CDLL(None)


class _LinkMap(ctypes.Structure):
    _fields_ = (
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("dynamic", ctypes.c_void_p),
        ("next", ctypes.c_void_p),
    )


class _AddressInfo(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("others", ctypes.c_void_p * 3))


def global_provider(symbol: str) -> str | None:
    """Return the library that gives a symbol to the whole process: None if none does, "" if its name is unknown."""
    try:
        address = ctypes.cast(_PROGRAM[symbol], ctypes.c_void_p)
    except AttributeError:
        return None
    info = _AddressInfo()
    _PROGRAM.dladdr(address, ctypes.byref(info))  # this fails for a thread-local variable
    return os.fsdecode(info.file or b"")


def _loaded_libraries() -> Iterator[bytes]:
    first = ctypes.c_void_p()
    _PROGRAM.dlinfo(ctypes.c_void_p(_PROGRAM._handle), _RTLD_DI_LINKMAP, ctypes.byref(first))
    address = first.value
    while address:
        link = _LinkMap.from_address(address)
        yield link.name
        address = link.next


def _has_gil() -> bool:
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())


class ImportMonitor:
    """Wraps the functions that load modules and libraries. `on_load` hears which file of the wheel is loading."""

    def __init__(self, wheel_files: set[str], on_load: Callable[[str], object]) -> None:
        self._wheel_files, self._on_load = wheel_files, on_load
        self._in_wheel = [False]  # for each load in progress, whether the wheel's code started it
        self._running: list[str] = []  # the wheel's modules that are being imported
        self._seen_libraries: set[bytes] = set()
        self._seen_effects: set[str] = set()
        self.extensions: set[str] = set()  # the files of the imported extension modules, under whatever name
        self.reset()
        self._install()

    def reset(self) -> None:
        """Forget what has been reported, so that a fork reports only what it adds."""
        self._libraries: dict[str, bool] = {}  # path -> whether the wheel's own code loaded it
        self._opened_globally: dict[str, bool] = {}  # the names that were opened with RTLD_GLOBAL
        self._failures: dict[str, str] = {}  # the wheel's files that did not load -> why
        self._not_found: dict[str, str] = {}  # file names that the wheel's code looked for in vain -> the error
        self._side_effects: dict[str, str] = {}  # kind -> module

    def conclude(self, module: str) -> dict[str, Any]:
        """Return what has happened since `reset`. A side effect with no known cause is put on `module`."""
        self._note_libraries()
        self._note_side_effects(module)
        if self._not_found:
            loaded = {os.path.basename(os.fsdecode(name)) for name in self._seen_libraries}
            for path in self._wheel_files:
                name = os.path.basename(path)
                if name in self._not_found and name not in loaded:
                    self._failures.setdefault(path, self._not_found[name])
        return {
            "libraries": self._libraries,
            "opened_globally": self._opened_globally,
            "failures": self._failures,
            "side_effects": self._side_effects,
        }

    def _note_libraries(self) -> None:
        for name in _loaded_libraries():
            if name not in self._seen_libraries:
                self._seen_libraries.add(name)
                self._libraries[os.fsdecode(name)] = self._in_wheel[-1]

    def _note_side_effects(self, module: str) -> None:
        effects = {"flush-to-zero": sys.float_info.min / 2 == 0, "gpu": is_gpu_initialised()}
        for kind, is_present in effects.items():
            if is_present and kind not in self._seen_effects:
                self._seen_effects.add(kind)
                self._side_effects[kind] = module

    @contextmanager
    def _importing(self, loader: SourceFileLoader | ExtensionFileLoader) -> Iterator[None]:
        """Put each side effect on the innermost module of the wheel that was running when it happened."""
        if loader.path not in self._wheel_files:
            yield
            return
        if self._running:
            self._note_side_effects(self._running[-1])
        self._running.append(loader.name)
        try:
            yield
        finally:
            self._note_side_effects(self._running.pop())

    @contextmanager
    def _loading(self, path: str, by_wheel: bool) -> Iterator[None]:
        """Note what a block loads, and for whom, and whether a file of the wheel fails to load in it."""
        is_other_owner = by_wheel != self._in_wheel[-1]
        if is_other_owner:
            self._note_libraries()
        self._in_wheel.append(by_wheel)
        is_wheel_file = path in self._wheel_files
        if is_wheel_file:
            self._on_load(path)
        try:
            yield
            self._failures.pop(path, None)
        except (ImportError, OSError) as error:
            if is_wheel_file:
                self._failures[path] = str(error)
            raise
        finally:
            if is_other_owner:
                self._note_libraries()
            self._in_wheel.pop()
            if is_wheel_file:
                self._on_load("")

    def _install(self) -> None:
        create_extension, run_extension = ExtensionFileLoader.create_module, ExtensionFileLoader.exec_module
        run_source = SourceFileLoader.exec_module

        def create_watched_extension(loader: ExtensionFileLoader, spec: Any) -> Any:
            # While an extension module is being created the GIL is always on, so a nested import is not blamed.
            had_gil = _has_gil()
            if sys.getdlopenflags() & os.RTLD_GLOBAL:
                self._opened_globally[loader.path] = True
            module = self._call_loader(create_extension, loader, spec)
            if _has_gil() and not had_gil:
                self._side_effects["gil"] = loader.name
            return module

        def run_watched_extension(loader: ExtensionFileLoader, module: Any) -> None:
            self._call_loader(run_extension, loader, module)
            self.extensions.add(loader.path)

        def run_watched_source(loader: SourceFileLoader, module: Any) -> None:
            with self._importing(loader):
                run_source(loader, module)
            if loader.name == "cffi.api":
                module.FFI.dlopen = self._watch_dlopen(module.FFI.dlopen)

        for owner, name, replacement in (
            (ExtensionFileLoader, "create_module", create_watched_extension),
            (ExtensionFileLoader, "exec_module", run_watched_extension),
            (SourceFileLoader, "exec_module", run_watched_source),
            (ctypes.CDLL, "__init__", self._watch_dlopen(ctypes.CDLL.__init__)),
        ):
            setattr(owner, name, replacement)

    def _call_loader(self, method: Callable[..., Any], loader: ExtensionFileLoader, argument: Any) -> Any:
        with self._importing(loader), self._loading(loader.path, loader.path in self._wheel_files):
            return method(loader, argument)

    def _watch_dlopen(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def watched(owner: Any, name: Any, *arguments: Any, **options: Any) -> Any:
            caller = sys._getframe(1)
            while caller.f_back and caller.f_globals.get("__name__", "").startswith(_LOADING_HELPERS):
                caller = caller.f_back
            file = os.fsdecode(name) if isinstance(name, (str, bytes, os.PathLike)) else ""
            path = os.path.realpath(file) if "/" in file else ""
            by_wheel = path in self._wheel_files or caller.f_code.co_filename in self._wheel_files
            try:
                with self._loading(path, by_wheel):
                    library = original(owner, name, *arguments, **options)
            except OSError as error:
                if by_wheel and path not in self._wheel_files:  # it may look for its own file in the wrong place
                    self._not_found[os.path.basename(file)] = str(error)
                raise
            mode = arguments[0] if arguments else options.get("mode", options.get("flags"))
            if file and isinstance(mode, int) and mode & os.RTLD_GLOBAL:
                self._opened_globally[path or file] = True
            return library

        return watched
