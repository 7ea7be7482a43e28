"""Decides what is imported and loaded, and arranges it in a tree so that forks share their parents' work."""

import re
from collections.abc import Iterable
from pathlib import Path

from wheel_check.config.schema import Smoke
from wheel_check.formats.file_kinds import is_extension_name
from wheel_check.formats.libraries import family_of
from wheel_check.formats.modules import module_path, with_packages
from wheel_check.formats.wheel import installed_path
from wheel_check.guest.code_kinds import is_test_code
from wheel_check.stages.smoke import selection
from wheel_check.stages.smoke.import_paths import ImportPaths
from wheel_check.stages.smoke.sources import Sources
from wheel_check.stages.smoke.steps import Step, StepTree

_FROM_TORCH = {"torch", "cuda", "rocm", "openmp"}
# A wheel above both limits is large: importing each of its subpackages from the start would be too slow.
_MOST_SEPARATE_PACKAGES = 8  # that have extension modules
_MOST_SOURCE_BYTES = 4 << 20


class Plan(StepTree):
    """The first try at everything in a wheel.

    A quick plan has only the top-level packages, extension modules, libraries and operators, and lets them share more.
    If it fails, that may be due to another module, or to one that it left out.
    """

    def __init__(self, sources: Sources, settings: Smoke, *, has_torch: bool, is_quick: bool = False) -> None:
        super().__init__()
        wheel, site = sources.wheel, sources.site
        self.wheel, self.site, self.sources, self._has_torch = wheel, site, sources, has_torch
        self.binaries = selection.binaries_for_this_python(wheel, site)
        self.modules: set[str] = set()  # all of the wheel's that get imported
        self._import_steps: dict[str, int] = {}
        self._module_paths = {module_path(sources.import_path(name)) for name in wheel.names}
        self._linking_torch = {
            name for name, elf in self.binaries.items() if _FROM_TORCH & set(map(family_of, elf.needed))
        }
        self.extensions = selection.extension_modules(sources, self.binaries) | self._without_init_function()
        self.roots = selection.ordered_roots(sources, self.extensions)
        self.configured_imports = settings.imports
        self._reach_of_packages: dict[str, set[str]] = {}
        self._after_all_extensions = 0

        packages = {name for module in self.extensions for name in with_packages(module)} - set(self.roots)
        subpackages = sorted(filter(self.sources.is_package, packages))
        has_many_packages = bool(self.roots) and len(subpackages) > _MOST_SEPARATE_PACKAGES
        self.is_large = has_many_packages and self.sources.size > _MOST_SOURCE_BYTES
        if self.is_large and is_quick:
            # Below this step, only the modules that it failed to import need a process.
            step = Step("packages", label=self.roots[0], names=list(self.extensions))
            self._after_all_extensions = self.add(self._import(self.roots[0]), step)
        elif self.is_large:
            self._reach_of_packages = {package: self.sources.always_imported_by(package) for package in subpackages}
        self._add_imports(settings.imports)
        self._add_loads()
        if not is_quick:
            self._add_batches(settings.skip_imports)
            self._add_entry_points()
            self._add_shipped_scripts()
        for operator in settings.ops:
            parent = self._import_steps[self.roots[0]] if self.roots else 0
            self.add(parent, Step("operator", operator, operator, before=list(settings.imports)))

    def add_script(self, script: Path, label: str) -> None:
        """Add the user's own smoke script."""
        self.add(self._base(), Step("script", str(script), label, is_inner=False))

    def add_imports_without_gpu(self) -> None:
        """Import each top-level package once more, with no GPU visible."""
        for root in self.roots:
            self.add(self._base(), Step("without_gpu", root, root, before=self.sources.must_follow(root)))

    def path_of(self, member: str) -> Path:
        """Return where a file of the wheel is installed."""
        return (self.site / installed_path(member)).resolve()

    def _without_init_function(self) -> dict[str, str]:
        """Return module -> member, for binaries that are meant to be imported but lack their PyInit function."""
        wheel, sources, found = self.wheel, self.sources, {}
        needed = {library for elf in self.binaries.values() for library in elf.needed}
        paths = ImportPaths(wheel, self.site, [], int(re.findall(r"\d+", self.site.parent.name)[1]))
        for member in filter(is_extension_name, self.binaries.keys() - wheel.extensions):
            module = sources.module_of(member)
            if not module or module in sources.files or is_test_code(member) or Path(member).name in needed:
                continue
            has_other_name = any(symbol.startswith("PyInit_") for symbol in self.binaries[member].exports)
            looks_like_module = has_other_name or selection.is_named_like_project(module, wheel)
            if (looks_like_module and not sources.loaders) or paths.has_certain_importer(member):
                found[module] = member
        return dict(sorted(found.items()))

    def _add_imports(self, configured: Iterable[str]) -> None:
        """Give a step of its own to each module whose failure is an error."""
        for module in [*self.roots, *self.extensions]:
            self._import(module)
        required = {self._main_package(), *(name for module in configured for name in with_packages(module))}
        for step in self.steps:
            step.may_need_extra = step.target not in required
        for module in configured:
            self._import(module)

    def _main_package(self) -> str:
        """Return the package that must import without any extra. Among the parts of a namespace there may be none."""
        first = self.roots[0] if self.roots else ""
        is_one_of_many_parts = "." in first and len(self.roots) > 1
        return "" if is_one_of_many_parts and not selection.is_named_like_project(first, self.wheel) else first

    def _import(self, module: str) -> int:
        if module not in self._import_steps:
            member = self.extensions.get(module, "")
            before = ["torch"] if self._has_torch and member in self._linking_torch else []
            if module in self.roots:
                before += self.sources.must_follow(module)
            step = Step("import", module, module, member, before, is_inner=module not in self.roots)
            self._import_steps[module] = self.add(self._parent_of(module, member), step)
            self.modules.add(module)
            if other := self._largest_import_of(module):
                # That saves time, but must not help the package: its start also runs alone.
                package = module.rpartition(".")[0]
                early = self._reach_of_packages[other] - self.sources.always_imported_by(package)
                step.head_start = sorted(early & self._reach_of_packages.keys())
                self.add(self._nearest_step(package), Step("until", module, module, names=step.head_start))
        return self._import_steps[module]

    def _parent_of(self, module: str, member: str) -> int:
        if module not in self.roots:
            package = module.rpartition(".")[0]
            if self._after_all_extensions and package == self.roots[0]:
                return self._after_all_extensions
            if other := self._largest_import_of(module):
                return self._import(other)
            if f"{package.replace('.', '/')}/__init__" in self._module_paths:
                return self._import(package)
            return self._nearest_step(package)
        if member in self._linking_torch:
            return self._base()
        if module == self.roots[0] or not self._has_torch:
            return 0  # as a user imports it, with nothing loaded before
        self.add(0, Step("until", module, module, member, self.sources.must_follow(module), ["torch"]))
        return self._base()

    def _largest_import_of(self, package: str) -> str:
        """Return the largest subpackage that this one always imports, and that does not import it back."""
        reach = self._reach_of_packages
        others = [other for other in reach if reach[other] < reach.get(package, set())]
        largest = max(others, key=lambda other: len(reach[other]), default="")
        parent = package.rpartition(".")[0]
        return largest if largest and parent in reach[largest] else ""

    def _base(self) -> int:
        """Return the step that has imported nothing of the wheel, but has imported torch if there is one."""
        if not self._has_torch:
            return 0
        if "torch" not in self._import_steps:
            self._import_steps["torch"] = self.add(0, Step("import", "torch", "torch"))
        return self._import_steps["torch"]

    def _nearest_step(self, module: str) -> int:
        """Return the step that imports this module, or else the closest package above it."""
        for name in reversed(with_packages(module)):
            if name in self._import_steps:
                return self._import_steps[name]
        return self._base()

    def _add_batches(self, skipped: Iterable[str]) -> None:
        """Import all other Python modules, many in one process."""
        modules = selection.python_modules(self.sources, self.roots, skipped)
        modules = [module for module in modules if module not in self._import_steps]
        self.modules.update(modules)
        # In a large wheel, a batch for each subpackage would import most of the others again.
        reach = self._reach_of_packages
        largest = max(reach, key=lambda package: len(reach[package]), default="")
        batches: dict[int, list[str]] = {}
        for module in modules:
            batches.setdefault(self._nearest_step(largest or module), []).append(module)
        for parent, modules in batches.items():
            label = self.steps[parent].label
            self.add(parent, Step("batch", label=label, names=modules))
            # A module that works only after another one fails in one of the two orders.
            backwards = dict.fromkeys(name for module in reversed(modules) for name in with_packages(module))
            other_order = [name for name in backwards if name in self.modules and name not in self._import_steps]
            if other_order != modules:
                self.add(parent, Step("batch", label=label, names=other_order))

    def _add_loads(self) -> None:
        parent = self._base() if self._linking_torch else 0
        for member, elf in self.binaries.items():
            if elf.is_library and member not in self.extensions.values() and ".so" in Path(member).name:
                self.add(parent, Step("load", str(self.path_of(member)), member, member))

    def _add_entry_points(self) -> None:
        for entry in self.sources.entry_points:
            if entry.is_command:
                step = Step("command", entry.value, f"{entry.name} = {entry.value}", may_need_extra="[" in entry.value)
            else:
                label = f"{entry.group}: {entry.name} = {entry.value}"
                step = Step("plugin", entry.value, label, group=entry.group, may_need_extra=True)
            self.add(self._nearest_step(entry.module), step)

    def _add_shipped_scripts(self) -> None:
        for member in selection.python_scripts(self.wheel, self.site):
            self.add(self._base(), Step("shipped_script", str(self.path_of(member)), member, may_need_extra=True))
