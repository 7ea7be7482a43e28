"""Controls imports: the wheel's modules come from the wheel, and the project's other modules are only for the tests."""

from __future__ import annotations

import builtins
import importlib
import sys
from importlib.machinery import (
    EXTENSION_SUFFIXES,
    SOURCE_SUFFIXES,
    ExtensionFileLoader,
    FileFinder,
    ModuleSpec,
    PathFinder,
    SourceFileLoader,
)
from opcode import opmap
from os.path import dirname, join
from sys import _getframe

from .code_kinds import is_test_code
from .view import DOUBTFUL, LIBRARY, PLUMBING, PYTEST, TESTS, WHEEL, View, absolute, as_import_machinery, namespace_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from .provenance import Provenance


class Importer:
    """The code that asks for the current import. Libraries that import by name act for their caller."""

    def __init__(self, view: View) -> None:
        self.owner, self.file = "", ""
        self.is_statement = False  # if so, the importer itself chose the name
        self.is_search = False  # it only asks whether the module exists
        frame: FrameType | None = _getframe(1)
        called = ""
        while frame and not self._is_importer(view, frame):
            called = frame.f_code.co_name
            self.is_search |= called == "find_spec" and frame.f_globals.get("__name__") == "importlib.util"
            frame = frame.f_back
        self.frame = frame
        # Compiled code has no frame, so the import seems to come straight from the line that called it.
        self.is_compiled = called in ("__import__", "_find_and_load") and not self.is_statement
        self.is_compiled &= frame is not None and "__import__" not in frame.f_code.co_names

    def _is_importer(self, view: View, frame: FrameType) -> bool:
        owner, code = view.owner(frame), frame.f_code
        if owner == PLUMBING:
            loader = frame.f_locals.get("self") if code.co_name in ("create_module", "exec_module") else None
            if not isinstance(loader, ExtensionFileLoader):
                return False
            self.owner, self.file, self.is_statement = view.owner_of_file(loader.path), loader.path, True
            return True
        is_statement = _is_at_import_statement(frame)
        is_collecting = owner == PYTEST and code.co_name == "import_path"
        if owner in (WHEEL, TESTS) or is_statement or is_collecting:
            self.owner, self.file, self.is_statement = owner, code.co_filename, is_statement
            return True
        return False


class ImportGuard:
    """Hooks into the search for modules, and into imports of modules that are loaded already."""

    def __init__(self, view: View, provenance: Provenance) -> None:
        self._view, self._layout, self._provenance = view, view.layout, provenance
        self._find_in_folder = FileFinder.find_spec
        self._guards_find_spec = False
        self._checked: set[tuple[object, ...]] = set()  # places in the code whose imports need no second look

    def install(self) -> None:
        """Replace the functions of the import system."""
        plain_import, plain_import_module = builtins.__import__, importlib.import_module

        @as_import_machinery
        def __import__(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
            __tracebackhide__ = True
            module = plain_import(name, globals, locals, fromlist, level)
            if name.startswith("importlib"):
                self._guard_find_spec()
            self._after_import(name, module, fromlist, level)
            return module

        @as_import_machinery
        def import_module(name: str, package: str | None = None) -> Any:
            __tracebackhide__ = True
            module = plain_import_module(name, package)
            self._check_loaded(module, name.lstrip("."))
            return module

        def find_spec(finder: FileFinder, fullname: str, target: Any = None) -> ModuleSpec | None:
            return self._find(finder, fullname, target)

        def create_module(_: SourceFileLoader, spec: ModuleSpec) -> None:
            self._before_loading(spec)

        import_module.__module__, import_module.__qualname__ = "importlib", "import_module"  # for pickle
        __import__.__module__, __import__.__qualname__ = "builtins", "__import__"
        for owner, function in (
            (builtins, __import__),
            (importlib, import_module),
            (FileFinder, find_spec),
            (SourceFileLoader, create_module),
        ):
            setattr(owner, function.__name__, function)
        self._guard_find_spec()

    def _guard_find_spec(self) -> None:
        """Replace importlib.util.find_spec, which answers from sys.modules. Its module is slow to import, so wait."""
        namespace = namespace_of(sys.modules.get("importlib.util"))
        plain = namespace.get("find_spec")
        if self._guards_find_spec or not plain:
            return
        self._guards_find_spec = True

        @as_import_machinery
        def find_spec(name: str, package: str | None = None) -> Any:
            spec = plain(name, package)
            if isinstance(spec, ModuleSpec) and (location := _location(spec)) and self._view.in_project(location):
                importer = Importer(self._view)
                importer.is_search = True
                if importer.owner == WHEEL and not self._allow_project_module(spec, importer):
                    return spec if self._is_installed(spec.name) else None
            return spec

        find_spec.__module__, find_spec.__qualname__ = "importlib.util", "find_spec"
        namespace["find_spec"] = find_spec

    def check_script(self, file: str) -> None:
        """Report a left-out file of one of the wheel's packages that is run by its path."""
        in_package = self._view.in_project(file) and self._view.path_in_package(absolute(file))
        if not in_package or not in_package.endswith(".py") or is_test_code(in_package):
            return
        owner, frame = self._view.caller()
        if owner in (TESTS, "") and in_package not in self._layout["shipped_tests"]:
            module = in_package.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            importer = frame.f_code.co_filename if frame else ""
            self._view.report("LeftOutScript", module=module, file=absolute(file), importer=importer)

    def check_for_subprocess(self, name: str, *, finds_source: bool) -> None:
        """Report a module that the wheel tells a new Python to import, if that would find it only in the project.

        `finds_source` says that this Python would also take the wheel's own packages from the working folder.
        """
        top = name.partition(".")[0]
        folder = self._view.working_folder()
        if not folder:
            return
        if top in self._layout["top_names"]:
            for source in self._layout["sources"].values():
                if finds_source and source.removesuffix(".py") == join(folder, top):
                    self._view.report_use(DOUBTFUL, source)
            return
        if spec := self._find_in_folder(_finder_for(folder), top):
            self._allow_project_module(spec, Importer(self._view))

    def _find(self, finder: FileFinder, name: str, target: Any) -> ModuleSpec | None:
        """Search one folder. An installed folder of the wheel is completed by the folder that it was made from."""
        spec = self._find_in_folder(finder, name, target)
        if self._view.in_project(finder.path):
            if spec is None or name in self._layout["top_names"]:
                return None  # the search goes on to site-packages
            return spec if self._may_use(spec) else None
        if spec and not self._is_shipped_test(spec):
            return spec
        if source := self._view.source_folder(finder.path):
            in_source = self._find_in_folder(_finder_for(source), name, target)
            if in_source and (in_source.origin or not spec) and self._may_use(in_source):
                return in_source
        return spec

    def _is_shipped_test(self, spec: ModuleSpec) -> bool:
        """Return whether an installed module is a test, or a folder of tests without an __init__.py."""
        path = self._site_relative(_location(spec))
        if spec.origin:
            return path in self._layout["shipped_tests"]
        return is_test_code(f"{path}/") and spec.name not in self._layout["packages_and_namespaces"]

    def _may_use(self, spec: ModuleSpec) -> bool:
        """Return whether the importer may have a module that was found in the project."""
        if self._relocate(spec):
            return True
        return self._allow_project_module(spec, Importer(self._view))

    def _relocate(self, spec: ModuleSpec) -> bool:
        """If the spec's file is a link to one of the wheel's, make it name that file, so that __file__ does too."""
        installed = self._view.installed_path(spec.origin or "")
        if installed:
            spec.origin = join(self._layout["site"], installed)
            vars(spec.loader)["path"] = spec.origin
            if spec.submodule_search_locations is not None:
                spec.submodule_search_locations = [dirname(spec.origin)]
        return bool(installed)

    def _before_loading(self, spec: ModuleSpec) -> None:
        """Check a source file however it was found. pytest's importlib mode, for one, loads files by path."""
        file = spec.origin or ""
        if self._view.in_project(file) and self._relocate(spec):
            return
        if spec.name in self._layout["modules"] and not self._view.installed_path(file):
            self._view.report("OtherCopy", module=spec.name, file=absolute(file))

    def _after_import(self, name: str, module: Any, fromlist: Any, level: int) -> None:
        __tracebackhide__ = True
        caller = _getframe(1).f_back
        statement = None
        if caller and _is_at_import_statement(caller):
            file = caller.f_code.co_filename
            if self._view.owner_of_file(file) in (LIBRARY, PYTEST):
                return
            statement = (file, caller.f_lasti, name, *(fromlist or ()))
            if statement in self._checked:
                return
        elif caller and "__import__" not in caller.f_code.co_names and not self._is_by_extension(name):
            return  # C code looks up the module of an object, as pickle does
        named = module if fromlist or level else sys.modules.get(name)
        if spec := self._check_loaded(named, name):
            for attribute in fromlist or ():
                self._check_loaded(namespace_of(named).get(attribute), f"{spec.name}.{attribute}")
        if statement:
            self._checked.add(statement)

    def _is_by_extension(self, name: str) -> bool:
        """Return whether compiled code imports a loaded module while it is imported itself, or one of the project."""
        if Importer(self._view).is_statement:
            return True
        spec = namespace_of(sys.modules.get(name)).get("__spec__")
        if not isinstance(spec, ModuleSpec) or not (location := _location(spec)):
            return False
        return self._view.in_project(location) and bool(self._extension_behind(name, Importer(self._view)))

    def _extension_behind(self, name: str, importer: Importer) -> str:
        """Return the wheel's extension that asks for a module from inside a call, or ""."""
        if not importer.is_compiled or not importer.frame or is_test_code(name.replace(".", "/") + ".py"):
            return ""
        return self._provenance.extension_chose_module(name, importer.frame)

    def _check_loaded(self, module: object, name: str) -> ModuleSpec | None:
        """Check an import that has succeeded, perhaps only because other code had loaded the module before.

        Return the module's spec, or None if this is something else, such as a test's replacement for the module.
        """
        __tracebackhide__ = True
        spec = namespace_of(module).get("__spec__")
        if not isinstance(spec, ModuleSpec) or not spec.name.endswith(name):
            return None
        location = _location(spec)
        if not location or self._view.owner_of_file(location) == WHEEL:
            return spec
        if self._view.in_project(location):
            is_allowed = self._allow_project_module(spec, Importer(self._view))
            if not is_allowed and not self._is_installed(spec.name):
                raise ModuleNotFoundError(f"No module named {spec.name!r}", name=spec.name)
        elif spec.origin and (path := self._site_relative(location)):
            self._note_dependency(spec.name, path, Importer(self._view))
        return spec

    def _note_dependency(self, name: str, path: str, importer: Importer) -> None:
        place = (importer.file, importer.frame.f_lasti if importer.frame else 0, name)
        if importer.owner == WHEEL and place not in self._checked:
            self._checked.add(place)
            if self._wheel_chose(name, importer):
                self._view.report("DependencyImport", module=name, path=path, stack=self._stack(importer))

    def _allow_project_module(self, spec: ModuleSpec, importer: Importer) -> bool:
        """Return whether the importer may have one of the project's modules, and report what the wheel lacks."""
        name, location = spec.name, _location(spec)
        in_package = self._view.path_in_package(location)
        is_shipped = in_package in self._layout["shipped_tests"] or name in self._layout["packages_and_namespaces"]
        if is_shipped or self._is_fixture(spec):
            return True
        if extension := self._extension_behind(name, importer):
            importer.owner, importer.file, importer.is_statement = WHEEL, extension, True
        is_package_code = bool(in_package) and not is_test_code(in_package if spec.origin else f"{in_package}/")
        if importer.owner == WHEEL and (is_package_code or self._wheel_chose(name, importer)):
            if not self._is_installed(name) and not importer.is_search:
                self._view.report("HiddenModule", module=name, file=location, stack=self._stack(importer))
            return False
        is_left_out = is_package_code or name in self._layout["project_names"]
        if is_left_out and spec.origin and importer.owner != PYTEST:
            self._view.report("LeftOutModule", module=name, file=location, importer=importer.file)
        return True

    def _is_fixture(self, spec: ModuleSpec) -> bool:
        """Return whether a module comes from a folder such as tests/stubs, which tests put on sys.path on purpose."""
        entry = _location(spec).removesuffix("/__init__.py").rsplit("/", spec.name.count(".") + 1)[0]
        above_entry = dirname(entry).removeprefix(self._layout["project"])
        return entry.startswith(self._layout["project"] + "/") and is_test_code(f"{above_entry}/")

    def _wheel_chose(self, name: str, importer: Importer) -> bool:
        if importer.is_statement or not importer.frame:
            return True
        parts = name.split(".")
        shipped = 0
        while shipped < len(parts) - 1 and ".".join(parts[: shipped + 1]) in self._layout["packages_and_namespaces"]:
            shipped += 1
        return self._provenance.wheel_chose_module(name, parts[shipped:], importer.frame)

    def _is_installed(self, name: str) -> bool:
        """Return whether a user has a module of this name too, from another package or the standard library."""
        top = name.partition(".")[0]
        if top in self._layout["packages_and_namespaces"]:
            return False
        folders = [folder for folder in sys.path if isinstance(folder, str) and not self._view.in_project(folder)]
        return PathFinder.find_spec(top, folders) is not None

    def _stack(self, importer: Importer) -> list[tuple[str, int]]:
        """Return the file and line of the wheel's frames that led to an import, from the innermost one outwards."""
        stack = [(self._view.installed_path(importer.file), 0)] if importer.file.endswith(".so") else []
        frame = importer.frame
        while frame and self._view.owner(frame) != TESTS:
            if self._view.owner(frame) == WHEEL:
                stack.append((self._view.installed_path(frame.f_code.co_filename), frame.f_lineno or 0))
            frame = frame.f_back
        return stack

    def _site_relative(self, path: str) -> str:
        site = self._layout["site"] + "/"
        return path[len(site) :] if path.startswith(site) else ""


def _finder_for(folder: str) -> FileFinder:
    return FileFinder(folder, (ExtensionFileLoader, EXTENSION_SUFFIXES), (SourceFileLoader, SOURCE_SUFFIXES))


def _location(spec: ModuleSpec) -> str:
    """Return a module's file, or the first folder of a namespace package."""
    if spec.origin:
        return absolute(spec.origin) if spec.has_location else ""
    folders = spec.submodule_search_locations
    # Iterating over a namespace's path would start a new search.
    first = next(iter(getattr(folders, "_path", folders) or ()), "")
    return absolute(first) if first else ""


def _is_at_import_statement(frame: FrameType) -> bool:
    code, position = frame.f_code.co_code, frame.f_lasti
    while code[position] == opmap["EXTENDED_ARG"]:  # older Pythons point at the prefix of an instruction
        position += 2
    return code[position] == opmap["IMPORT_NAME"]
