"""What the text of a wheel's Python modules shows, without running them."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from wheel_check.formats.libraries import stem
from wheel_check.formats.modules import module_name, with_packages
from wheel_check.formats.python_source import parse
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.guest.code_kinds import is_test_code
from wheel_check.stages.smoke.entry_points import entry_points_of

# This matches only lines with no indentation, which run whenever the module is imported.
_IMPORT = re.compile(rb"\n(?:import ([\w.]+)|from (\.*)([\w.]*) import (\([^)]*|.*))")
_MUST_FOLLOW = re.compile(rb"""\nif ['"](\w+)['"] not in sys\.modules:\s+raise """)
_USUAL_MAINS = ("main", "_main", "cli", "parse_args", "mainloop", "serve_forever")
# A call such as `load_library()`, or an import in a function. Both can load libraries later than smoke's imports.
_LATER_LOAD = rb"(?<!def )\b\w*load\w*\(|\n[ \t]+(?:import|from) [\w, ]*\b%s\b"
_OPENS = re.compile(rb"ctypes|dlopen|load_\w*library|spec_from_|ExtensionFileLoader")
_COMMENT = re.compile(rb"#.*")
_TOP_LEVEL_BY_PRODUCTS = {"docs", "examples", "benchmarks", "build"}
_PROGRAM_NAMES = {"setup", "__main__"}
_MAIN_BLOCK = re.compile(rb"\nif __name__ == .__main__.:.*(\n([ \t].*)?(?=\n|$))*")
_NOT_RUN = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.ExceptHandler)
_ON_ARGUMENTS = re.compile(r"(?!.*__name__).*\bargv\b.*")


def is_by_product(module: str) -> bool:
    """Return whether a module is a test, an example or a build script. These are not meant to be imported."""
    parts = module.split(".")
    if {parts[0], parts[-1]} & (_TOP_LEVEL_BY_PRODUCTS | _PROGRAM_NAMES):
        return True
    return is_test_code("/".join(parts) + ".py")


def _library_pattern(library: str) -> bytes:
    name = stem(library).partition(".cpython-")[0].removesuffix(".abi3").encode()
    return rb"%s(?!\w)|['\"]%s['\"]" % (re.escape(name), re.escape(name.removeprefix(b"lib")))


def _starts_program(source: bytes, mains: set[str]) -> bool:
    """Return whether an import of this source calls one of these functions, or hands it to one that calls it."""
    unguarded = _MAIN_BLOCK.sub(b"", source) if b"__main__" in source else source
    # Parsing is slow. The patterns begin with the name, because a search for a fixed start is fast.
    calls = (rf"{name}(?<!\w{name})(?<!def {name})[()]".encode() for name in map(re.escape, mains))
    if not any(re.search(call, unguarded) for call in calls):
        return False
    for node in _run_at_import(parse(source).body):
        if isinstance(node, ast.Call):
            called = ast.unparse(node.func).rpartition(".")[2]
            if called in ("run", "Fire") and node.args:  # as in `typer.run(main)`
                called = ast.unparse(node.args[0]).removesuffix("()")
            has_own_arguments = called == "parse_args" and node.args and isinstance(node.args[0], ast.List)
            if called in mains and not has_own_arguments:
                return True
    return False


def _run_at_import(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield the nodes that are outside definitions, and under no condition but one about the command line."""
    for node in nodes:
        is_conditional = isinstance(node, ast.If) and not _ON_ARGUMENTS.fullmatch(ast.unparse(node.test))
        if not is_conditional and not isinstance(node, _NOT_RUN):
            yield node
            yield from _run_at_import(ast.iter_child_nodes(node))


class Sources:
    """The installed Python modules of a wheel, apart from its tests. `folders` are on the search path too."""

    def __init__(self, wheel: Wheel, site: Path, folders: Sequence[str] = ()) -> None:
        self.wheel, self.site, self._folders = wheel, site, folders
        self.files = {
            module: site / installed_path(member)
            for member in wheel.names
            if member.endswith(".py") and not is_test_code(member) and (module := self.module_of(member))
        }
        self._texts = {module: b"\n" + file.read_bytes() for module, file in self.files.items()}
        self.size = sum(map(len, self._texts.values()))
        self.entry_points = entry_points_of(wheel, site)
        self._imports: dict[str, set[str]] = {}

    def import_path(self, member: str) -> str:
        """Return the path of a member below the folder of the search path that it is in."""
        path = installed_path(member)
        return min((path.removeprefix(folder) for folder in self._folders), key=len, default=path)

    def module_of(self, member: str) -> str:
        """Return the name under which a member is imported, or "" if it has none."""
        return module_name(self.import_path(member))

    def is_package(self, module: str) -> bool:
        """Return whether the module is a folder with an `__init__.py`."""
        return module in self.files and self.files[module].name == "__init__.py"

    @cached_property
    def programs(self) -> dict[str, str]:
        """Module -> file, for the modules that start a program with no `if __name__ == "__main__"` around it."""
        programs = {}
        for module, text in self._texts.items():
            own_mains = {entry.function for entry in self.entry_points if entry.is_command and entry.module == module}
            if not self.is_package(module) and _starts_program(text[1:], {*_USUAL_MAINS, *own_mains}):
                programs[module] = str(self.files[module])
        return programs

    def must_follow(self, module: str) -> list[str]:
        """Return the packages that must be imported before this module, which says so by raising an error."""
        return [name.decode() for name in _MUST_FOLLOW.findall(self._texts.get(module, b""))]

    @cached_property
    def global_loaders(self) -> list[str]:
        """The modules that may load a library so that all other libraries see its symbols."""
        return [module for module, text in self._texts.items() if b"RTLD_GLOBAL" in text]

    def names_library(self, library: str, modules: Iterable[str] | None = None) -> bool:
        """Return whether one of these modules, or by default any, names this library: as `libz`, or as "z"."""
        return any(self._code_with(_library_pattern(library), self._texts if modules is None else modules))

    def loads_globally(self, library: str) -> bool:
        """Return whether a module names this library and also uses RTLD_GLOBAL."""
        return self.names_library(library, self.global_loaders)

    @cached_property
    def loaders(self) -> list[str]:
        """The modules that may open a binary by its path."""
        return [module for module, text in self._texts.items() if _OPENS.search(text)]

    def may_load_libraries_of(self, package: str) -> bool:
        """Return whether a module names another package, and seems to have it load its libraries on demand."""
        name = re.escape(package.encode())
        return any(re.search(_LATER_LOAD % name, code) for code in self._code_with(name + rb"\b", self._texts))

    def _code_with(self, pattern: bytes, modules: Iterable[str]) -> Iterator[bytes]:
        """Yield the text, without comments, of each of these modules that has the pattern."""
        for module in modules:
            if re.search(pattern, self._texts.get(module, b"")):
                code = _COMMENT.sub(b"", self._texts[module])
                if re.search(pattern, code):
                    yield code

    def always_imported_by(self, module: str) -> set[str]:
        """Return the wheel's modules that an import of this one always imports, directly or not, and itself."""
        found: set[str] = set()
        waiting = set(with_packages(module))
        while waiting:
            current = waiting.pop()
            if current in self.files:
                found.add(current)
                waiting |= self._direct_imports(current) - found
        return found

    def _direct_imports(self, module: str) -> set[str]:
        if module not in self._imports:
            package = module.split(".") if self.is_package(module) else module.split(".")[:-1]
            names: set[str] = set()
            for plain, dots, source, members in _IMPORT.findall(self._texts[module]):
                start = package[: len(package) + 1 - len(dots)] if dots else []
                base = ".".join(filter(None, [*start, (plain or source).decode()]))
                names.update(with_packages(base))
                for member in re.findall(rb"(?:^|[(,])\s*(\w+)", _COMMENT.sub(b"", members)):
                    names.add(f"{base}.{member.decode()}")
            self._imports[module] = names & self.files.keys()
        return self._imports[module]
