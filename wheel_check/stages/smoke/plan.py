"""Decides what is imported and loaded, and arranges it in a tree so that forks share their parents' work."""

import re
from collections.abc import Iterable
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.utils import canonicalize_name

from wheel_check.config.schema import Smoke
from wheel_check.formats.elf import Elf
from wheel_check.formats.libraries import family_of
from wheel_check.formats.modules import import_roots, module_name, module_path, with_packages
from wheel_check.formats.platforms import native_binaries
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.guest.code_kinds import is_test_code
from wheel_check.stages.smoke.sources import Sources, is_by_product
from wheel_check.stages.smoke.steps import Step, StepTree
from wheel_check.util.errors import FormatError
from wheel_check.util.text import matches

_FROM_TORCH = {"torch", "cuda", "rocm", "openmp"}
_TEMPLATE_FOLDER = re.compile(r"(.*_)?templates?_*|cookiecutter.*|skeleton")
_EXAMPLE_FOLDER = re.compile(r"_*(examples?|demos|benchmarks|docs|Tests)")
_MOST_SEPARATE_PACKAGES = 8  # with more subpackages than this, importing each one from the start is too slow


class Plan(StepTree):
    """The first try at everything in a wheel."""

    def __init__(self, wheel: Wheel, settings: Smoke, site: Path, *, has_torch: bool, only_binaries: bool) -> None:
        super().__init__()
        self.wheel, self.site, self._has_torch = wheel, site, has_torch
        self.sources = Sources(wheel, site)
        self.binaries = _binaries_for_this_python(wheel, site)
        self.modules: set[str] = set()  # all of the wheel's that get imported
        self._import_steps: dict[str, int] = {}
        self._module_paths = {module_path(name) for name in wheel.names}
        self._linking_torch = {
            name for name, elf in self.binaries.items() if _FROM_TORCH & set(map(family_of, elf.needed))
        }
        self.extensions = {
            module_name(name): name
            for name in wheel.extensions
            # One among the tests is only loaded, because its package may need the tests' dependencies.
            if name in self.binaries and module_name(name) and not is_test_code(name)
        }
        self.roots = self._ordered_roots()
        self.configured_imports = settings.imports
        self._reach_of_packages = self._packages_that_share()

        self._add_imports(settings.imports)
        self._add_loads()
        if not only_binaries:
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
            self.add(self._base(), Step("without_gpu", root, root))

    def path_of(self, member: str) -> Path:
        """Return where a file of the wheel is installed."""
        return (self.site / installed_path(member)).resolve()

    def _ordered_roots(self) -> list[str]:
        """Return the top-level packages and modules. The one that is named like the project comes first."""
        project = canonicalize_name(self.wheel.metadata.name)
        roots = [root.replace("/", ".") for root in import_roots(self.wheel)]
        own = {root for root in roots if project.startswith(canonicalize_name(root))}
        kept = [root for root in roots if root in own or not is_by_product(root)]
        return sorted(kept, key=lambda root: (root in self.extensions, root not in own))

    def _packages_that_share(self) -> dict[str, set[str]]:
        """Return what each subpackage with extension modules imports, if there are so many that it matters."""
        packages = {name for module in self.extensions for name in with_packages(module)} - set(self.roots)
        packages = set(filter(self.sources.is_package, packages))
        if len(packages) <= _MOST_SEPARATE_PACKAGES:
            return {}
        return {package: self.sources.always_imported_by(package) for package in sorted(packages)}

    def _add_imports(self, configured: Iterable[str]) -> None:
        """Give a step of its own to each module whose failure is an error."""
        for module in [*self.roots, *self.extensions]:
            self._import(module)
        required = {*self.roots[:1], *(name for module in configured for name in with_packages(module))}
        for step in self.steps:
            step.may_need_extra = step.target not in required
        for module in configured:
            self._import(module)

    def _import(self, module: str) -> int:
        if module not in self._import_steps:
            member = self.extensions.get(module, "")
            before = ["torch"] if self._has_torch and member in self._linking_torch else []
            step = Step("import", module, module, member, before, is_inner=module not in self.roots)
            self._import_steps[module] = self.add(self._parent_of(module, member), step)
            self.modules.add(module)
        return self._import_steps[module]

    def _parent_of(self, module: str, member: str) -> int:
        if module not in self.roots:
            package = module.rpartition(".")[0]
            if other := self._largest_import_of(module):
                return self._import(other)
            if f"{package.replace('.', '/')}/__init__" in self._module_paths:
                return self._import(package)
            return self._nearest_step(package)
        if member in self._linking_torch:
            return self._base()
        if module == self.roots[0] or not self._has_torch:
            return 0  # as a user imports it, with nothing loaded before
        self.add(0, Step("until_torch", module, module, member))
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
        batches: dict[int, list[str]] = {}
        for module in sorted(self.sources.files.keys() - self._import_steps.keys()):
            if self._is_meant_for_import(module) and not any(matches(pattern, module) for pattern in skipped):
                batches.setdefault(self._nearest_step(module), []).append(module)
                self.modules.add(module)
        for parent, modules in batches.items():
            label = self.steps[parent].label
            self.add(parent, Step("batch", label=label, names=modules))
            # A module that works only after another one fails in one of the two orders.
            backwards = dict.fromkeys(name for module in reversed(modules) for name in with_packages(module))
            other_order = [name for name in backwards if name in self.modules and name not in self._import_steps]
            if other_order != modules:
                self.add(parent, Step("batch", label=label, names=other_order))

    def _is_meant_for_import(self, module: str) -> bool:
        """Return whether a module is in one of the wheel's packages, and is not a template, an example or a test."""
        names = with_packages(module)
        if not set(names) & set(self.roots) or module.rpartition(".")[2] in ("setup", "__main__"):
            return False
        for name in names[1:]:
            is_package, last_part = self.sources.is_package(name), name.rpartition(".")[2]
            is_folder = is_package or name != module
            if is_folder and _EXAMPLE_FOLDER.fullmatch(last_part):
                return False
            if is_folder and not is_package and _TEMPLATE_FOLDER.fullmatch(last_part):
                return False  # with an __init__.py it is rather a template engine
        return True

    def _add_loads(self) -> None:
        parent = self._base() if self._linking_torch else 0
        for member, elf in self.binaries.items():
            if elf.is_library and member not in self.extensions.values() and ".so" in Path(member).name:
                self.add(parent, Step("load", str(self.path_of(member)), member, member))

    def _add_entry_points(self) -> None:
        try:
            entry_points = list(PathDistribution(self.site / self.wheel.dist_info).entry_points)
        except (TypeError, ValueError) as error:
            raise FormatError(f"entry_points.txt cannot be read: {error}") from None
        for entry in entry_points:
            if entry.group in ("console_scripts", "gui_scripts"):
                step = Step("command", entry.value, f"{entry.name} = {entry.value}", may_need_extra="[" in entry.value)
            else:
                label = f"{entry.group}: {entry.name} = {entry.value}"
                step = Step("plugin", entry.value, label, group=entry.group, may_need_extra=True)
            self.add(self._nearest_step(entry.value.partition(":")[0].strip()), step)

    def _add_shipped_scripts(self) -> None:
        for member in self.wheel.names:
            if installed_path(member).startswith("../../../bin/") and _is_python_script(self.path_of(member)):
                step = Step("shipped_script", str(self.path_of(member)), member, may_need_extra=True)
                self.add(self._base(), step)


def _binaries_for_this_python(wheel: Wheel, site: Path) -> dict[str, Elf]:
    """Return the binaries for this machine, without the builds of an extension module for other Pythons."""
    version = site.parent.name.removeprefix("python").replace(".", "")  # such as 313t
    tags = {member: tag for member, tag in wheel.extensions.items() if tag.startswith("cpython-")}
    own = {member for member, tag in tags.items() if tag.startswith(f"cpython-{version}-")}
    have_own_build = set(map(module_name, own))
    others = {member for member in tags.keys() - own if module_name(member) in have_own_build}
    return {member: elf for member, elf in native_binaries(wheel).items() if member not in others}


def _is_python_script(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        first, second = file.readline(1000), file.readline(1000)
    # Installers write "#!/bin/sh" and an `exec` line where the path of Python is too long for a shebang.
    return path.suffix == ".py" or bool(re.match(rb"#!.*python", first)) or second.startswith(b"'''exec' ")
