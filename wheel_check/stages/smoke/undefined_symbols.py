"""Checks that something which every user has supplies each undefined symbol of each binary.

That a binary loads here proves too little. The interpreter or LD_PRELOAD may supply a symbol, lazy binding puts off the
failure, and a binary below a package that needs an extra is never loaded. So the symbol tables are compared first.
The few symbols that this leaves open are then looked up in a process that has imported the package.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from wheel_check.host.venv import Environment
from wheel_check.stages.smoke.execution import Probed
from wheel_check.stages.smoke.library_finder import LibraryFinder
from wheel_check.stages.smoke.plan import Plan

# Every Python on Linux links the parts of the C library, so a binary need not name them.
_C_LIBRARY = re.compile(r"lib(c|m|dl|pthread|rt|util)\.so.*|libc\.musl-.*|ld-.*|ld64\.so.*")
_C_API = re.compile(r"_*P[yY]")
# Only programs export these, to their plugins: hardware simulators (VPI, VHPI, FLI) and Node.js.
_PLUGIN_INTERFACE = re.compile(r"(vpi|vhpi|mti|napi)_")
_ALSO_FOR_PLUGINS = re.compile(r"(acc|tf)_|sv[A-Z]|Tcl[A-Z_]")  # simulators have these too, but so do some libraries


@dataclass(frozen=True)
class OpenSymbols:
    """The symbols of a binary that neither Python nor the libraries that are loaded with it define."""

    member: str
    entry: str  # the binary that gets opened: the member itself, or one that needs it
    symbols: frozenset[str]


class SymbolCheck:
    """Compares the symbol tables when it is made, and gives its verdict after the probe has looked up the rest."""

    def __init__(self, plan: Plan, environment: Environment, finder: LibraryFinder, first: Probed) -> None:
        self._plan, self._environment, self._finder = plan, environment, finder
        self._loaded_by_imports = first.loaded_by_imports()
        self._members = {plan.path_of(member): member for member in plan.binaries}
        self._everywhere = self._symbols_of_every_python(first.reports[0].libraries) if plan.binaries else set()
        # What each library does not get from those that it names. One that names a missing library is left out.
        self.not_from_own_needs = {
            member: self._not_supplied(set(elf.imports) - self._everywhere, plan.path_of(member))
            for member, elf in plan.binaries.items()
            if elf.is_library and not elf.damage
        }
        self.open = self._find_open() if any(self.not_from_own_needs.values()) else []

    def plugins(self) -> list[str]:
        """Return the libraries that take symbols from another program, which loads them."""
        return sorted({item.entry for item in self.open if self._from_other_program(item)})

    def undefined(self, second: Probed) -> dict[str, dict[str, str]]:
        """Return, for each faulty binary, its undefined symbols and the file that supplied each by chance, or ""."""
        lookups = [report.providers for step, report in second if step.kind == "symbols"]
        if not lookups:
            return {}
        at_start, after_import = lookups
        loads_alone = {
            step.member for step, report in second if step.kind == "load" and not step.second_try_of and report.passed
        }
        global_libraries = self._global_libraries(second)
        faults: dict[str, dict[str, str]] = {}
        for item in self.open:
            symbols = set(item.symbols) - self._from_other_program(item)
            for library in global_libraries:
                symbols = self._without_exports(symbols, library)
            for symbol in sorted(symbols):
                provider = at_start.get(symbol)
                if provider is None:
                    # A binary that loads with all symbols bound, although nothing has this one, never uses it.
                    is_fault = after_import.get(symbol) is None and item.entry not in loads_alone
                else:
                    is_fault = not Path(provider).is_relative_to(self._plan.site)  # a .pth file can load a library
                if is_fault:
                    faults.setdefault(item.member, {})[symbol] = provider or ""
        return faults

    def _from_other_program(self, item: OpenSymbols) -> set[str]:
        """Return the symbols of a known plugin interface, unless the wheel's Python code may load the binary itself."""
        symbols = set(filter(_PLUGIN_INTERFACE.match, item.symbols))
        if not symbols or item.entry in self._plan.wheel.extensions or item.entry in self._loaded_by_imports:
            return set()
        if self._plan.sources.names_library(item.entry, self._plan.sources.loaders):
            return set()
        return symbols.union(filter(_ALSO_FOR_PLUGINS.match, item.symbols))

    def _symbols_of_every_python(self, loaded_at_start: Iterable[str]) -> set[str]:
        paths = [Path(path) for path in loaded_at_start if path.startswith("/")]
        symbols: set[str] = set()
        for path in [self._environment.executable, *paths]:
            if _C_LIBRARY.fullmatch(path.name):
                symbols |= self._finder.exports_of(path.resolve())
            elif path == self._environment.executable or path.name.startswith(("libpython", "libpypy")):
                symbols.update(filter(_C_API.match, self._finder.exports_of(path.resolve())))
        return symbols

    def _find_open(self) -> list[OpenSymbols]:
        """Return what is still open when each library is loaded as users load it, by the binaries that need it."""
        closures = {member: list(self._finder.loaded_with(path)) for path, member in self._members.items()}
        needed = {self._members.get(path) for closure in closures.values() for path in closure[1:] if path}
        entries = [member for member in closures if member not in needed or member in self._plan.wheel.extensions]
        reached = {self._members.get(path) for entry in entries for path in closures[entry] if path}
        entries += [member for member in closures if member not in reached]  # these need each other, in a cycle
        found = []
        for entry in entries:
            for path in closures[entry]:
                member = self._members.get(path, "") if path else ""
                symbols = self.not_from_own_needs.get(member)
                if symbols and (still_open := self._not_supplied(symbols, self._plan.path_of(entry))):
                    found.append(OpenSymbols(member, entry, frozenset(still_open)))
        return found

    def _not_supplied(self, symbols: set[str], binary: Path) -> set[str]:
        """Return the symbols that the binary's libraries do not define, or none if a library cannot be found."""
        symbols = self._without_exports(symbols, binary)
        return symbols if symbols and None not in self._finder.loaded_with(binary) else set()

    def _without_exports(self, symbols: set[str], binary: Path) -> set[str]:
        for library in self._finder.loaded_with(binary):
            if not symbols:
                break  # most libraries of a large dependency are never read
            if library:
                symbols = symbols - self._finder.exports_of(library)
        return symbols

    def _global_libraries(self, second: Probed) -> list[Path]:
        """Return the libraries that an import opened globally, and those that the wheel's code does later."""
        names = {name for report in second.reports for name in report.opened_globally}
        opened = [path for name in sorted(names) if (path := self._finder.find(name))]
        # The text of the code is the evidence only for a library that no import has loaded in its own way.
        unseen = [member for member in self._plan.binaries if member not in self._loaded_by_imports]
        on_demand = [self._plan.path_of(member) for member in unseen if self._plan.sources.loads_globally(member)]
        return opened + on_demand
