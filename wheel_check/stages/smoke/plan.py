"""Arranges what is to be imported and loaded into a tree, so that forks share the work of their parents."""

from pathlib import Path
from typing import Literal

import msgspec
from packaging.utils import canonicalize_name

from wheel_check.config.schema import Smoke
from wheel_check.formats.libraries import family_of
from wheel_check.formats.metadata import scripts_of
from wheel_check.formats.modules import import_roots, module_path
from wheel_check.formats.platforms import native_binaries
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.guest.code_kinds import is_test_code

Kind = Literal["start", "import", "until_torch", "without_gpu", "load", "entry_point", "operator", "script"]
_FROM_TORCH = {"torch", "cuda", "rocm", "openmp"}
_NOT_PACKAGES = {"test", "tests", "docs", "examples", "benchmarks", "build", "setup", "__main__"}


class Step(msgspec.Struct):
    kind: Kind
    target: str
    label: str  # how findings name it
    member: str = ""
    before: list[str] = []
    is_inner: bool = True  # it may leave without Python's clean-up, and be skipped if already imported
    may_need_extra: bool = False
    children: list[int] = []
    fallback: int = 0  # the step to try if this one fails
    retries: int = 0  # the step that this one is the fallback of


def _is_by_product(module: str) -> bool:
    """Tests, examples and scripts get into wheels by mistake, and are not meant to be imported."""
    parts = module.split(".")
    return bool(_NOT_PACKAGES & {parts[0], parts[-1]} or is_test_code(f"{'/'.join(parts)}.py"))


class Plan:
    def __init__(self, wheel: Wheel, settings: Smoke, site: Path, *, has_torch: bool) -> None:
        self.wheel, self._site, self._has_torch = wheel, site, has_torch
        self.steps = [Step("start", "", "the probe")]
        self._imports: dict[str, int] = {}
        self._modules = {module_path(name) for name in wheel.names}
        binaries = native_binaries(wheel)
        self._linking_torch = {n for n, elf in binaries.items() if _FROM_TORCH & set(map(family_of, elf.needed))}
        self._extensions = {
            module_path(name).removesuffix("/__init__").replace("/", "."): name
            for name in wheel.extensions
            if name in binaries and module_path(name)
        }
        self.roots = self._ordered_roots()
        for module in [*self.roots, *self._extensions]:
            self._import(module)
        for step in self.steps:
            step.may_need_extra = step.target not in self.roots[:1] and not any(
                f"{m}.".startswith(f"{step.target}.") for m in settings.imports
            )
        for module in settings.imports:
            self._import(module)
        for name, elf in binaries.items():
            if elf.is_library and name not in self._extensions.values() and ".so" in Path(name).name:
                self._load(name)
        for name, target in scripts_of(wheel.texts.get("entry_points.txt", b"")).items():
            parent = self._nearest(target.partition(":")[0].strip())
            self._add(parent, Step("entry_point", target, f"{name} = {target}", may_need_extra="[" in target))
        for operator in settings.ops:
            step = Step("operator", operator, operator, before=[*self.roots, *settings.imports])
            self._add(self._imports[self.roots[0]] if self.roots else 0, step)

    def add_script(self, script: Path, label: str) -> None:
        self._add(self._base(), Step("script", str(script), label, is_inner=False))

    def add_imports_without_gpu(self) -> None:
        for root in self.roots:
            self._add(self._base(), Step("without_gpu", root, root))

    def _ordered_roots(self) -> list[str]:
        """The package that is named like the project comes first."""
        project = canonicalize_name(self.wheel.metadata.name)
        roots = {
            root.replace("/", "."): project.startswith(canonicalize_name(root)) for root in import_roots(self.wheel)
        }
        kept = [name for name, is_own in roots.items() if is_own or not _is_by_product(name)]
        return sorted(kept, key=lambda name: (name in self._extensions, not roots[name]))

    def _add(self, parent: int, step: Step) -> int:
        self.steps.append(step)
        self.steps[parent].children.append(len(self.steps) - 1)
        return len(self.steps) - 1

    def _base(self) -> int:
        """A process that has imported torch and nothing of the wheel's, if there is a torch."""
        if self._has_torch and "torch" not in self._imports:
            self._imports["torch"] = self._add(0, Step("import", "torch", "torch"))
        return self._imports["torch"] if self._has_torch else 0

    def _nearest(self, module: str) -> int:
        while module and module not in self._imports:
            module = module.rpartition(".")[0]
        return self._imports[module] if module else self._base()

    def _import(self, module: str) -> int:
        if module in self._imports:
            return self._imports[module]
        package, member = module.rpartition(".")[0], self._extensions.get(module, "")
        is_root = module in self.roots
        if not is_root and f"{package.replace('.', '/')}/__init__" in self._modules:
            parent = self._import(package)
        elif not is_root:
            parent = self._nearest(package)
        elif member in self._linking_torch:
            parent = self._base()
        elif module == self.roots[0] or not self._has_torch:
            parent = 0  # as a user imports it, with nothing loaded before
        else:
            self._add(0, Step("until_torch", module, module, member))
            parent = self._base()
        before = ["torch"] if self._has_torch and member in self._linking_torch else []
        self._imports[module] = self._add(parent, Step("import", module, module, member, before, is_inner=not is_root))
        if member and not is_root:
            self._add_fallback(self._imports[module], before)
        return self._imports[module]

    def _load(self, member: str) -> None:
        path = str((self._site / installed_path(member)).resolve())
        first = self._add(self._base() if self._linking_torch else 0, Step("load", path, member, member))
        self._add_fallback(first, self.roots)

    def _add_fallback(self, first: int, before: list[str]) -> None:
        self.steps.append(msgspec.structs.replace(self.steps[first], before=before, retries=first, children=[]))
        self.steps[first].fallback = len(self.steps) - 1
