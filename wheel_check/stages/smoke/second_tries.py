"""Plans the second run of the probe: what failed alone may work in the way that the package uses it."""

from pathlib import Path

from msgspec.structs import replace

from wheel_check.host.venv import Environment
from wheel_check.stages.smoke.execution import Probed
from wheel_check.stages.smoke.library_finder import LibraryFinder
from wheel_check.stages.smoke.plan import Plan
from wheel_check.stages.smoke.steps import Step, StepTree
from wheel_check.stages.smoke.undefined_symbols import OpenSymbols


def is_loaded_by_its_user(plan: Plan, first: Probed, member: str) -> bool:
    """Return whether a library was loaded for a binary that needs it, perhaps through that one's search path."""
    users = {name for name, elf in plan.binaries.items() if Path(member).name in elf.needed}
    for report in first.reports:
        loaded = set(map(first.member_at, report.libraries))
        if report.passed and member in loaded and users & loaded:
            return True
    return False


class SecondTries(StepTree):
    """The steps of the second run. For most wheels there are none."""

    def __init__(self, plan: Plan, first: Probed, environment: Environment, finder: LibraryFinder) -> None:
        super().__init__()
        self._plan, self._first, self._environment, self._finder = plan, first, environment, finder
        self._packages = 0
        reached = set(first.reached())
        for number, (step, report) in enumerate(first):
            if report.passed:
                continue
            again = replace(step, children=[], second_try_of=number)
            if step.kind == "operator":
                # Another top-level package may register it, even if the main one is broken.
                self.add(self._after_packages(), replace(again, before=[]))
            elif step.kind == "batch" and plan.is_large and number not in reached:
                self.add(0, again)  # the subpackage that it was to start from has failed
            elif step.kind == "load" and number in reached and not is_loaded_by_its_user(plan, first, step.member):
                self.add(self._after_packages(), again)
                if libraries := self._loaded_first_on_demand(step.member):
                    self.add(self._after_packages(), replace(again, names=[str(path) for path in libraries]))

    def add_symbol_lookups(self, open_symbols: list[OpenSymbols]) -> None:
        """Ask who supplies these symbols, first in a new Python and then after the package's imports."""
        if not open_symbols:
            return
        symbols = sorted({symbol for item in open_symbols for symbol in item.symbols})
        self.add(0, Step("symbols", names=symbols))
        self.add(self._after_packages(), Step("symbols", names=symbols))
        for entry in sorted({item.entry for item in open_symbols}):
            self.add(0, Step("load", str(self._plan.path_of(entry)), entry, entry))
        # Their own packages may load what they need.
        members = {item.entry for item in open_symbols}
        imported = [
            step.target
            for step, report in self._first
            if step.member in members and step.kind == "import" and report.passed
        ]
        self.steps[self._packages].names += imported

    def _after_packages(self) -> int:
        """Return the step that imports the wheel's packages. It leaves out those that are broken."""
        if not self._packages:
            working = {step.target: step for step, report in self._first if step.kind == "import" and report.passed}
            failed = {module for report in self._first.reports for module in report.modules}
            for step, report in self._first:
                if step.kind == "batch" and report.passed:
                    working |= {module: step for module in step.names if module not in failed}
            wanted = [*self._plan.roots, *self._plan.configured_imports, *self._plan.sources.global_loaders]
            names = [module for module in dict.fromkeys(wanted) if module in working]
            before = [module for name in names for module in working[name].before]
            self._packages = self.add(
                0, Step("packages", label=", ".join(self._plan.roots), before=before, names=names)
            )
        return self._packages

    def _loaded_first_on_demand(self, member: str) -> list[Path]:
        """Return the libraries that the wheel's code seems to load before this one, in an order that works."""
        path = self._plan.path_of(member)
        is_needed = any(path.name in elf.needed for elf in self._plan.binaries.values())
        order: dict[Path, None] = {}
        for name, library in self._finder.needs_of(path).items():
            if library and (is_needed or self._is_known_to_the_code(name, library)):
                self._add_in_load_order(library, order, {path})
        return list(order)

    def _is_known_to_the_code(self, name: str, library: Path) -> bool:
        """Return whether the wheel's code names the library, or has the other package that ships it load it."""
        sources, packages = self._plan.sources, []
        if library.is_relative_to(self._plan.site) and not self._first.member_at(str(library)):
            packages.append(library.relative_to(self._plan.site).parts[0])
        for link in self._environment.host_packages.glob("*"):
            if library.is_relative_to(link.resolve()):
                packages.append(link.name)
        return sources.names_library(name) or any(map(sources.may_load_libraries_of, packages))

    def _add_in_load_order(self, library: Path, order: dict[Path, None], visited: set[Path]) -> None:
        if library in visited:
            return
        visited.add(library)
        for needed in self._finder.needs_of(library).values():
            if needed:
                self._add_in_load_order(needed, order, visited)
        folders = [self._plan.site, *(link.resolve() for link in self._environment.host_packages.glob("*"))]
        if any(map(library.is_relative_to, folders)):  # the loader finds the system's libraries itself
            order[library] = None
