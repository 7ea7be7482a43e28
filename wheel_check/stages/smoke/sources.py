"""What the text of a wheel's Python modules shows, without running or parsing them."""

import re
from functools import cached_property
from pathlib import Path

from wheel_check.formats.libraries import stem
from wheel_check.formats.modules import module_name, with_packages
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.guest.code_kinds import is_test_code

# These match only lines with no indentation, which run whenever the module is imported.
_IMPORT = re.compile(rb"\n(?:import ([\w.]+)|from (\.*)([\w.]*) import (\([^)]*|.*))")
_CALL_OF_MAIN = re.compile(
    rb"\n(?:\w+ = |raise )?(?:[\w.]+\()?(?:\w+(?:\(\))?\.)*(?:_?main|cli|parse_args|mainloop|serve_forever)\("
)
_COMMENT = re.compile(rb"#.*")
_TRIPLE_QUOTED = re.compile(rb"(?s)\"\"\".*?\"\"\"|'''.*?'''")
_TOP_LEVEL_BY_PRODUCTS = {"docs", "examples", "benchmarks", "build"}
_PROGRAM_NAMES = {"setup", "__main__"}


def is_by_product(module: str) -> bool:
    """Return whether a module is a test, an example or a build script. These are not meant to be imported."""
    parts = module.split(".")
    if {parts[0], parts[-1]} & (_TOP_LEVEL_BY_PRODUCTS | _PROGRAM_NAMES):
        return True
    return is_test_code("/".join(parts) + ".py")


class Sources:
    """The installed Python modules of a wheel, apart from its tests."""

    def __init__(self, wheel: Wheel, site: Path) -> None:
        self.files = {
            module: site / installed_path(member)
            for member in wheel.names
            if member.endswith(".py") and not is_test_code(member) and (module := module_name(member))
        }
        self._texts = {module: b"\n" + file.read_bytes() for module, file in self.files.items()}
        self._imports: dict[str, set[str]] = {}

    def is_package(self, module: str) -> bool:
        """Return whether the module is a folder with an `__init__.py`."""
        return module in self.files and self.files[module].name == "__init__.py"

    @cached_property
    def programs(self) -> dict[str, str]:
        """Module -> file, for the modules that start a program with no `if __name__ == "__main__"` around it."""
        return {
            module: str(self.files[module])
            for module, text in self._texts.items()
            if not self.is_package(module)
            and _CALL_OF_MAIN.search(text)
            and _CALL_OF_MAIN.search(_TRIPLE_QUOTED.sub(b"", text))
        }

    @cached_property
    def global_loaders(self) -> list[str]:
        """The modules that may load a library so that all other libraries see its symbols."""
        return [module for module, text in self._texts.items() if b"RTLD_GLOBAL" in text]

    def mentions(self, word: str, modules: list[str] | None = None) -> bool:
        """Return whether the word is in any of these modules. The default is all modules."""
        pattern = re.compile(re.escape(word.encode()) + rb"(?!\w)")
        return any(pattern.search(self._texts[module]) for module in (self._texts if modules is None else modules))

    def loads_globally(self, library: str) -> bool:
        """Return whether a module names this library and also uses RTLD_GLOBAL."""
        return self.mentions(stem(library), self.global_loaders)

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
