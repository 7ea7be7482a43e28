"""Decides which failures of the probe's steps are faults of the wheel."""

from collections.abc import Iterator
from dataclasses import dataclass

from wheel_check.run.findings import Finding, Severity
from wheel_check.stages.smoke import rules
from wheel_check.stages.smoke.execution import Outcome, Probed, Report
from wheel_check.stages.smoke.failures import Explainer, undefined_symbol_in, without_site_paths
from wheel_check.stages.smoke.plan import Plan
from wheel_check.stages.smoke.second_tries import is_loaded_by_its_user
from wheel_check.stages.smoke.steps import Step
from wheel_check.stages.smoke.undefined_symbols import SymbolCheck
from wheel_check.util.stacks import project_frames
from wheel_check.util.text import describe_exit, join_truncated


@dataclass(frozen=True)
class Verdicts:
    """Judges the first run of the probe, with the help of the second."""

    plan: Plan
    first: Probed
    second: Probed
    symbols: SymbolCheck
    explainer: Explainer

    def findings(self) -> list[Finding]:
        """Return the findings. Each step has passed, or has a finding on it or on a step above it."""
        undefined = self.symbols.undefined(self.second)
        findings = [self.explainer.undefined_symbols(member, symbols) for member, symbols in undefined.items()]
        if plugins := self.symbols.plugins():
            message = f"only another program can load {join_truncated(plugins, 3)}, so that was not tried"
            findings.append(rules.PLUGIN.at(self.plan.wheel.metadata.name, message))
        known_symbols = {symbol for symbols in undefined.values() for symbol in symbols}
        reached = set(self.first.reached())
        for number, (step, report) in enumerate(self.first):
            is_due = number in reached or step.kind == "operator"  # operators get a second try in any case
            findings += self._earlier_crashes(step, report)
            if is_due and not report.passed and undefined_symbol_in(report.error) not in known_symbols:
                findings += self._judge_failure(number, step, report)
        findings += self._hidden_failures(findings)
        return list({(finding.rule, finding.where, finding.message): finding for finding in findings}.values())

    def _judge_failure(self, number: int, step: Step, report: Report) -> Iterator[Finding]:
        second_tries = [(again, result) for again, result in self.second if number and again.second_try_of == number]
        successes = [again for again, result in second_tries if result.passed]
        # The last try that raised an error got furthest.
        last_error = next((result for _, result in reversed(second_tries) if result.error), None)
        if successes or (step.kind == "load" and is_loaded_by_its_user(self.plan, self.first, step.member)):
            if report.crashed:
                yield _crash(step.label, report, "on its own, but not after the wheel's packages", "warning")
            if successes and successes[0].names:
                yield rules.LOAD_ORDER.at(step.member, "it loads only after the libraries that it needs")
        elif self._works_through_its_importers(step, report):
            yield rules.LOAD_ORDER.at(step.member, "it loads only through the modules that import it")
        elif step.kind == "operator":
            if not self.plan.roots or any(map(self._imports, self.plan.roots)):  # or else their failure says it all
                yield self.explainer.failed_step(step, last_error or report)
        elif step.kind == "load":
            failure = last_error if last_error and report.error else report
            if not self._is_judged(undefined_symbol_in(failure.error)):
                yield self.explainer.failed_step(step, failure)
        elif step.kind != "without_gpu" or self._imports(step.target):
            yield self.explainer.failed_step(step, report)

    def _works_through_its_importers(self, step: Step, report: Report) -> bool:
        """Return whether a private extension module that the loader refused works for all modules that import it."""
        is_private = step.kind == "import" and step.member and "._" in step.target
        if not is_private or not self.explainer.loader_error(step.member, step.label, report.error):
            return False
        others = [other for other in self.first.reports if other is not report]
        errors = {outcome.error for other in others for outcome in (other, *other.modules.values())}
        failed = {self.first.member_at(path) for other in others for path in other.failures}
        return step.member in self.first.loaded_by_imports() - failed and report.error not in errors

    def _is_judged(self, symbol: str) -> bool:
        """Return whether the check of the symbol tables has decided if users will have this symbol."""
        return any(symbol in symbols for symbols in self.symbols.not_from_own_needs.values())

    def _imports(self, module: str) -> bool:
        return any((step.kind, step.target) == ("import", module) and report.passed for step, report in self.first)

    def _earlier_crashes(self, step: Step, report: Report) -> Iterator[Finding]:
        """Yield a finding for each crash that did not happen again in the last try."""
        crashes = {module: crash for one_try in report.earlier_crashes for module, crash in one_try.items()}
        for module, crash in crashes.items():
            if report.crashed or module in report.modules:
                continue
            if sum(module in one_try for one_try in report.earlier_crashes) > 1:
                yield _crash(module or step.label, crash, "in two forked processes, but not in a new one", "warning")
            else:
                severity: Severity = "warning" if step.kind in ("batch", "without_gpu") else "error"
                yield _crash(module or step.label, crash, "on one try, but not on another", severity)

    def _hidden_failures(self, findings: list[Finding]) -> list[Finding]:
        """Return a finding for each library that a package failed to load and did without, unless it has one."""
        explained = {finding.where for finding in findings if finding.severity != "note"}
        explained |= {step.member for step in self.first.steps if step.label in explained}
        hidden = []
        for step, report in self.first:
            if step.kind not in ("import", "until") or not report.passed:
                continue
            for path, error in report.failures.items():
                member = self.first.member_at(path)
                if member not in explained:
                    explained.add(member)
                    known = self.explainer.loader_error(member, step.label, error)
                    message = f"importing {step.label} hid that it did not load: {without_site_paths(error)}"
                    hidden.append(rules.HIDDEN.at(member, message, severity=known.severity if known else None))
        return hidden


def _crash(where: str, crash: Outcome, when: str, severity: Severity) -> Finding:
    message = f"the process {describe_exit(crash.status or 0)} {when}"
    return rules.CRASH.at(where, message, detail=project_frames(crash.stacks, 30), severity=severity)
