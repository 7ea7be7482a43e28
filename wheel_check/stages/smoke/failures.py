"""Explains why a step failed."""

import re
import signal
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from wheel_check.formats.libraries import family_of
from wheel_check.formats.modules import module_name, module_path, with_packages
from wheel_check.formats.wheel import Wheel
from wheel_check.host.symbols import demangle
from wheel_check.run.findings import Finding
from wheel_check.stages.common import binary_rules
from wheel_check.stages.smoke import rules
from wheel_check.stages.smoke.execution import Probed, Report
from wheel_check.stages.smoke.extras import optional_projects, project_for
from wheel_check.stages.smoke.steps import Step
from wheel_check.util.stacks import project_frames
from wheel_check.util.text import describe_exit, join_truncated, last_lines

_RULE_FOR_KIND = {
    "load": rules.LOAD,
    "command": rules.ENTRY_POINT,
    "plugin": rules.ENTRY_POINT,
    "shipped_script": rules.SCRIPT_IMPORT,
    "operator": rules.OPERATOR,
    "script": rules.SCRIPT,
}
_ADD_ONS = ("binary", "bin", "c", "core", "native", "speedups")
_FOR_NEWER_CPU = re.compile(r"[/_.-](avx\w*|amx|sve2?|x86[_-]64[_-]v\d)[/_.-]", re.IGNORECASE)
_UNDEFINED_SYMBOL = re.compile(r"(?:undefined symbol: |Error relocating \S+ )([\w.$]+)")  # glibc, musl
_MISSING_LIBRARY = re.compile(r"([^\s:]+): cannot open shared object file")
_MISSING_FILE = re.compile(r"FileNotFoundError: .*/site-packages/(([^/]+)/[^'\"\n]+)")
_TORCH_SYMBOL = re.compile(r"\b(at|c10|torch|caffe2)::|^aoti_torch_")


def undefined_symbol_in(error: str) -> str:
    """Return the symbol that a loader's error names, or "" if it is another error."""
    found = _UNDEFINED_SYMBOL.search(error)
    return found[1] if found else ""


def without_site_paths(text: str) -> str:
    """Return the text with paths relative to site-packages."""
    return re.sub(r"/\S*/site-packages/", "", text)


def _is_add_on_of(package: str, wheel: Wheel) -> bool:
    """Return whether the wheel is named like a part that this package installs as an extra: `psycopg-binary`."""
    return canonicalize_name(wheel.metadata.name) in (canonicalize_name(f"{package}-{end}") for end in _ADD_ONS)


@dataclass(frozen=True)
class Explainer:
    """Makes the finding for a failure."""

    wheel: Wheel
    probed: Probed
    built_torch: str
    installed_torch: str
    lacks_gpu: bool  # by --no-gpu

    def failed_step(self, step: Step, report: Report) -> Finding:
        """Return the finding for a step that did not pass."""
        if step.kind == "without_gpu":
            cause = report.error or describe_exit(report.status or 0)
            return rules.NEEDS_GPU.at(step.label, f"it cannot be imported with no GPU visible: {cause}")
        if report.error and (step.kind == "script" or report.missing_module or not report.is_exit):
            return self._exception(step, report)
        return self._ended_process(step, report)

    def undefined_symbols(self, where: str, providers: dict[str, str]) -> Finding:
        """Return the finding for a binary's symbols. `providers` has the file that supplied each by chance, or ""."""
        names = [demangle(symbol) for symbol in providers]
        message = f"it has {'an undefined symbol' if len(names) == 1 else 'undefined symbols'}: {join_truncated(names)}"
        hint = ""
        if files := sorted({Path(path).name for path in providers.values() if path}):
            message += f"; here that happens to come from {join_truncated(files)}, which Python or LD_PRELOAD loads"
            hint = "Link the binary to the library that defines the symbol. Other Pythons do not load it."
        if any(map(_TORCH_SYMBOL.search, names)):
            built = self.built_torch or "(unknown, as it was built elsewhere)"
            message += f"; it was built with torch {built}, and the installed torch is {self.installed_torch or 'none'}"
            hint = "Require the torch that it was built with."
        detail = "\n".join(names[:100]) if len(names) > 5 else ""
        return rules.UNDEFINED_SYMBOL.at(where, message, hint=hint, detail=detail)

    def loader_error(self, member: str, label: str, error: str) -> Finding | None:
        """Return the finding for an undefined symbol or a missing library, or None for any other error."""
        if symbol := undefined_symbol_in(error):
            finding = self.undefined_symbols(member or label, {symbol: ""})
            finding.message = f"{label} cannot be loaded: {finding.message}"
            return finding
        missing = _MISSING_LIBRARY.search(error)
        if not (member and missing):
            return None
        # This is the audit's rule, so that a waiver for this library holds here too.
        message = f"{label} cannot be loaded: it needs {missing[1]}, which was not found"
        finding = binary_rules.MISSING_LIBRARY.at(member, message)
        if family_of(missing[1]) == "driver" and self.lacks_gpu:
            finding.severity = "warning"
            finding.hint = "It needs the GPU driver, so --no-gpu cannot check it."
        elif family_of(missing[1]) == "torch":
            finding.hint = "Depend on torch, and import it before this library is loaded."
        return finding

    def _ended_process(self, step: Step, report: Report) -> Finding:
        when = ""
        if report.done and not report.error:
            when = " at exit"
        elif member := self.probed.member_at(report.loading):
            when = f" while loading {member}"
        parts = [last_lines(report.output, 10), project_frames(report.stacks, 30), report.traceback]
        detail = "\n".join(part for part in parts if part)
        if report.hung:
            return rules.HANG.at(step.label, f"it hung{when}", detail=detail)
        ending = f"the process {describe_exit(report.status or 0)}{when}"
        if report.status == -signal.SIGILL and step.is_inner and _FOR_NEWER_CPU.search(step.member):
            hint = "It seems to be built for a processor with more instructions. Run smoke on one to check it."
            return rules.CRASH.at(step.label, ending, detail=detail, severity="warning", hint=hint)
        if report.crashed:
            return rules.CRASH.at(step.label, ending, detail=detail)
        return rules.EXIT.at(step.label, f"it raised {report.error}" if report.error else ending, detail=detail)

    def _exception(self, step: Step, report: Report) -> Finding:
        causes = (path for path, why in report.failures.items() if why in report.error)
        member = self.probed.member_at(next(causes, "")) or step.member
        if finding := self.loader_error(member, step.label, report.error):
            finding.detail = report.traceback
            return finding
        rule = _RULE_FOR_KIND.get(step.kind, rules.IMPORT)
        finding = rule.at(step.label, without_site_paths(report.error), detail=report.traceback)
        if step.kind == "operator":
            finding.message = f"{step.label}: {report.error.removeprefix('LookupError: ')}"
        if step.kind == "plugin" and report.error.startswith("AttributeError") and self._is_module(step.target):
            finding.severity = "warning"  # some programs import it, or know it without the entry point
            finding.hint = "It names a module as an attribute. Write a dot in place of the colon."
        if (missing := _MISSING_FILE.match(report.error)) and self._is_own(missing[2]):
            finding.hint = f"The wheel lacks {missing[1]}. If the project has it, add it to the package data."
        package = report.missing_module.partition(".")[0]
        target_package = re.split(r"[.:[]", step.target.replace(" ", ""))[0]
        if package and package != target_package and not self._is_own(package):
            self._add_advice_on_package(finding, step, package)
        return finding

    def _is_module(self, reference: str) -> bool:
        return ":" in reference and reference.replace(":", ".") in map(module_name, self.wheel.names)

    def _is_vendored_root(self, package: str, module: str) -> bool:
        """Return whether the package is in the wheel, in a folder above the module that is not a package itself."""
        paths = set(map(module_path, self.wheel.names))
        folders = [name.replace(".", "/") for name in with_packages(module)[1:-1]]
        return any(
            f"{folder}/__init__" not in paths
            and not paths.isdisjoint([f"{folder}/{package}", f"{folder}/{package}/__init__"])
            for folder in folders
        )

    def _is_own(self, package: str) -> bool:
        return any(name.startswith(f"{package}/") for name in self.wheel.names)

    def _add_advice_on_package(self, finding: Finding, step: Step, package: str) -> None:
        """Lower the severity where users can be expected to have the missing package."""
        extra = project_for(package, optional_projects(self.wheel.metadata)) if step.may_need_extra else ""
        is_for_another_program = step.kind == "plugin" and not self._is_own(re.split(r"[._]", step.group)[0])
        if step.kind == "import" and self._is_vendored_root(package, step.target):
            finding.severity = "warning"
            finding.hint = (
                f"It seems to be imported as part of '{package}', through sys.path, so it was not checked further."
            )
        elif package in step.before and not step.member and _is_add_on_of(package, self.wheel):
            finding.severity = "warning"
            finding.message = f"it can be imported only after {package}, which is not installed"
            finding.hint = f"To check its modules, add {package} to `environment.user-supplied`."
        elif is_for_another_program and (extra or package.strip("_").lower() in step.group.lower()):
            finding.severity = "note"
            finding.hint = f"The program that loads this plugin brings {package}, so it was not checked further."
        elif extra:
            finding.severity = "note" if step.kind == "import" else "warning"
            finding.hint = f"It needs the extra with {extra}, which a plain installation does not have."
        elif is_for_another_program:
            finding.severity = "warning"
            finding.hint = f"Declare {package} as a dependency, unless the program that loads this plugin brings it."
        else:
            finding.hint = f"Declare the package that provides '{package}' as a dependency."
