"""Turns the probe's reports into findings."""

import os
import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.utils import canonicalize_name, canonicalize_version

from wheel_check.formats.libraries import family_of
from wheel_check.formats.wheel import Wheel
from wheel_check.host.symbols import demangle
from wheel_check.run.findings import Finding
from wheel_check.stages.common import binary_rules
from wheel_check.stages.smoke import rules
from wheel_check.stages.smoke.execution import Probed, Report
from wheel_check.stages.smoke.plan import Step
from wheel_check.util.text import describe_exit, last_lines

_BY_KIND = {"load": rules.LOAD, "entry_point": rules.ENTRY_POINT, "operator": rules.OPERATOR, "script": rules.SCRIPT}
_HARMS = {
    "gpu": (rules.GPU_INITIALISED, "importing it initialises the GPU runtime"),
    "flush-to-zero": (rules.FLUSH_TO_ZERO, "loading it switches on flush-to-zero for the whole process"),
}


@dataclass(frozen=True)
class Verdicts:
    wheel: Wheel
    probed: Probed
    built_torch: str
    installed_torch: str
    lacks_gpu: bool  # by --no-gpu

    def findings(self) -> list[Finding]:
        failed = list(self._failures(0))
        distinct = {(f.rule, f.where, f.message): f for f in (*failed, *self._side_effects(failed))}
        return list(distinct.values())

    def _failures(self, number: int) -> Iterator[Finding]:
        """Every step has either passed, or has a finding on it or on a step above it."""
        step, report = self.probed.steps[number], self.probed.reports[number]
        if not report.passed and not self._is_made_good(step):
            yield self._explain(step, report)
        if report.done and not report.error:
            for child in step.children:
                yield from self._failures(child)

    def _is_made_good(self, step: Step) -> bool:
        """A library may need its package first, or the search path of the library that needs it."""
        if step.kind == "without_gpu":  # if it fails with a GPU as well, that is the finding
            return not any(
                (other.kind, other.target) == ("import", step.target) and report.passed
                for other, report in zip(self.probed.steps, self.probed.reports, strict=True)
            )
        if step.fallback and self.probed.reports[step.fallback].passed:
            return True
        if step.kind != "load":
            return False
        file = step.member.rpartition("/")[2]
        users = {name for name, elf in self.wheel.binaries.items() if file in elf.needed}
        loaded = (set(map(self._member, report.libraries)) for report in self.probed.reports if report.passed)
        return any(step.member in members and users & members for members in loaded)

    def _member(self, path: str) -> str:
        return self.probed.members.get(os.path.normpath(path), "")

    def _explain(self, step: Step, report: Report) -> Finding:
        if step.kind == "without_gpu":
            cause = report.error or describe_exit(report.status or 0)
            return rules.NEEDS_GPU.at(step.label, f"it cannot be imported with no GPU visible: {cause}")
        if report.error and not (report.error.startswith("SystemExit") and step.kind != "script"):
            return self._explain_error(step, report)
        culprit = f" while loading {member}" if (member := self._member(report.loading)) else ""
        culprit = " at exit" if report.done and not report.error else culprit
        detail = "\n".join(filter(None, [last_lines(report.output, 10), _stack(report.stacks), report.traceback]))
        if report.stacks.startswith("Timeout") or report.status in (None, -signal.SIGALRM):
            return rules.HANG.at(step.label, f"it hung{culprit}", detail=detail)
        assert report.status is not None
        if report.status < 0:
            return rules.CRASH.at(step.label, f"the process {describe_exit(report.status)}{culprit}", detail=detail)
        how = f"it raised {report.error}" if report.error else f"the process {describe_exit(report.status)}{culprit}"
        return rules.EXIT.at(step.label, how, detail=detail)

    def _explain_error(self, step: Step, report: Report) -> Finding:
        member = next((self._member(path) for path, why in report.failures.items() if why in report.error), step.member)
        if finding := self._loader_error(member, step.label, report.error):
            finding.detail = report.traceback
            return finding
        rule = _BY_KIND.get(step.kind, rules.IMPORT)
        finding = rule.at(step.label, self._short(report.error), detail=report.traceback)
        if step.kind == "operator":
            finding.message = f"{step.label}: {report.error.removeprefix('LookupError: ')}"
        package = canonicalize_name(report.absent.partition(".")[0])
        if step.may_need_extra and package in self.wheel.metadata.optional:
            finding.severity, finding.hint = (
                "warning",
                f"It needs the extra with {package}, so nothing in it was checked.",
            )
        elif package and report.absent.partition(".")[0] != step.target.partition(".")[0]:
            finding.hint = f"Declare the package that provides '{report.absent}' as a dependency."
        return finding

    def _loader_error(self, member: str, label: str, error: str) -> Finding | None:
        if symbol := re.search(r"(?:undefined symbol: |Error relocating \S+ )([\w.$]+)", error):
            name = demangle(symbol[1])
            message = f"{label} cannot be loaded: undefined symbol {name}"
            if not re.search(r"\b(at|c10|torch|caffe2)::|^aoti_torch_", name):
                return rules.UNDEFINED_SYMBOL.at(member or label, message)
            built, installed = (
                self.built_torch or "(unknown, as it was built elsewhere)",
                self.installed_torch or "none",
            )
            message += f"; it was built with torch {built}, and the installed torch is {installed}"
            return rules.UNDEFINED_SYMBOL.at(member or label, message, hint="Require the torch that it was built with.")
        if member and (absent := re.search(r"([^\s:]+): cannot open shared object file", error)):
            # The audit's rule, so that a waiver for this library holds here too.
            finding = binary_rules.MISSING_LIBRARY.at(
                member, f"{label} cannot be loaded: it needs {absent[1]}, which was not found"
            )
            if family_of(absent[1]) == "driver" and self.lacks_gpu:
                finding.severity, finding.hint = ("warning", "It needs the GPU driver, so --no-gpu cannot check it.")
            elif family_of(absent[1]) == "torch":
                finding.hint = "Depend on torch, and import it before this library is loaded."
            return finding
        return None

    def _side_effects(self, failed: list[Finding]) -> Iterator[Finding]:
        explained = {name for finding in failed for name in (finding.where, *self._members_named(finding.where))}
        version = self.wheel.metadata.version
        for step, report in zip(self.probed.steps, self.probed.reports, strict=True):
            if step.kind not in ("import", "until_torch", "load") or not report.passed or step.label == "torch":
                continue
            for path, error in report.failures.items():
                if (member := self._member(path)) not in explained:
                    explained.add(member)
                    finding = rules.HIDDEN.at(
                        member, f"importing {step.label} hid that it did not load: {self._short(error)}"
                    )
                    known = self._loader_error(member, step.label, error)
                    finding.severity = known.severity if known else finding.severity
                    yield finding
            for harm, module in report.harms.items() if step.kind != "until_torch" else ():
                yield _HARMS[harm][0].at(self._member(module) or module, _HARMS[harm][1])
            if not step.is_inner and report.version and _public(report.version) != _public(version):
                yield rules.VERSION.at(
                    step.label, f"{step.label}.__version__ is {report.version}; the wheel's is {version}"
                )

    def _members_named(self, label: str) -> list[str]:
        return [step.member for step in self.probed.steps if step.label == label]

    def _short(self, text: str) -> str:
        return re.sub(r"/\S*/site-packages/", "", text)


def _stack(dump: str) -> str:
    theirs = [line for line in dump.splitlines() if not re.search(r'"<frozen|/_wheel_check/|^Extension modules', line)]
    return "\n".join(theirs[:30])


def _public(version: str) -> str:
    return canonicalize_version(version.partition("+")[0])
