"""Writes junit.xml: one case for each test, and one for each other failure, so that no failed run looks green."""

from collections.abc import Iterator

from msgspec.structs import replace

from wheel_check.host.symbols import demangle_text
from wheel_check.reports.markup import Markup, element
from wheel_check.reports.wording import log_path
from wheel_check.run import rules
from wheel_check.run.findings import Finding
from wheel_check.run.record import FAILURES, UPLOAD, Outcome, Record, Stage, TestResult

_ELEMENTS = {
    "failed": "failure",
    **dict.fromkeys(("error", "crashed", "timeout"), "error"),
    **dict.fromkeys(("skipped", "xfailed", "not-run"), "skipped"),
    "flaky": "flakyFailure",  # Surefire's spelling, which Jenkins and others show
}


def render(record: Record) -> str:
    """Return the text of junit.xml."""
    suites = _suites_of_cells(record) if record.cells else _suites(record, "")
    return f'<?xml version="1.0" encoding="utf-8"?>\n{element("testsuites", *suites)}\n'


def _suites(record: Record, prefix: str) -> list[Markup]:
    steps = {(finding.where, finding.wheel): _next_steps(finding) for finding in record.findings if finding.repeat}
    steps |= {(where, ""): text for (where, _), text in steps.items()}  # a test names its wheel only among several
    tests = [
        replace(test, detail=test.detail + steps[test.id, test.wheel]) if (test.id, test.wheel) in steps else test
        for test in record.tests
    ]
    cases = {"tests": tests, "wheel-check": list(_stages_as_tests(record))}
    return [_suite(prefix + name, tests, prefix) for name, tests in cases.items() if tests]


def _suites_of_cells(record: Record) -> list[Markup]:
    """Return the suites that each cell's own record would give, with the cell's name in front."""
    tests: dict[str, list[TestResult]] = {}
    for test in record.tests:
        tests.setdefault(test.cell, []).append(test)
    suites = []
    for cell in record.cells:
        if cell.verdict == "missing":
            missing = TestResult("wheel-check::cell", "failed", message=f"there is no run folder for {cell.name}")
            suites.append(_suite(f"{cell.name}.wheel-check", [missing], f"{cell.name}."))
            continue
        own = Record(
            stages=[Stage(name, status) for name, status in cell.stages.items()],
            findings=[finding for finding in record.findings if finding.cell == cell.name],
            tests=tests.get(cell.name, []),
        )
        suites += _suites(own, f"{cell.name}.")
    return suites


def _stages_as_tests(record: Record) -> Iterator[TestResult]:
    """Yield a case for each stage that the tests' own cases do not speak for, and for a failed upload."""
    has_failed_tests = any(test.outcome in FAILURES for test in record.tests)
    for stage in record.stages:
        problems = _problems(record, stage.name)
        if any(finding.rule == rules.INTERRUPTED.id for finding in problems):
            yield _as_test(stage.name, "error", stage.seconds, problems)
        elif stage.name == "test" and has_failed_tests:
            continue
        elif stage.status == "failed" or not record.tests:
            yield _as_test(stage.name, stage.status, stage.seconds, problems)
    if problems := _problems(record, UPLOAD):
        yield _as_test(UPLOAD, "failed", 0, problems)


def _problems(record: Record, stage: str) -> list[Finding]:
    """Return the interruption of a stage, if there was one, and then its errors."""
    findings = [finding for finding in record.findings if finding.stage == stage]
    interruptions = [finding for finding in findings if finding.rule == rules.INTERRUPTED.id]
    return interruptions + [finding for finding in findings if finding.severity == "error"]


def _as_test(name: str, outcome: Outcome, seconds: float, problems: list[Finding]) -> TestResult:
    detail = "\n".join(
        f"[{finding.rule}] {finding.where}: {finding.message}{_next_steps(finding)}" for finding in problems
    )
    return TestResult(f"wheel-check::{name}", outcome, seconds, detail.partition("\n")[0], detail)


def _next_steps(finding: Finding) -> str:
    steps = {"log": log_path(finding), "repeat": finding.repeat}
    return "".join(f"\n{name}: {text}" for name, text in steps.items() if text)


def _suite(name: str, tests: list[TestResult], prefix: str) -> Markup:
    kinds = [_ELEMENTS.get(test.outcome) for test in tests]
    return element(
        "testsuite",
        *(_case(test, prefix) for test in tests),
        name=name,
        tests=len(tests),
        failures=kinds.count("failure"),
        errors=kinds.count("error"),
        skipped=kinds.count("skipped"),
        time=f"{sum(test.seconds for test in tests):.3f}",
    )


def _case(test: TestResult, prefix: str) -> Markup:
    address, bracket, parameters = test.id.partition("[")
    file, *scopes = address.split("::")
    name = (scopes.pop() if scopes else file) + bracket + parameters
    owner = prefix + ".".join(filter(None, [test.wheel, file.removesuffix(".py").replace("/", "."), *scopes]))
    kind = _ELEMENTS.get(test.outcome)
    children = [element(kind, test.detail, type=test.outcome, message=demangle_text(test.message))] if kind else []
    if test.output:
        children.append(element("system-out", test.output))
    return element("testcase", *children, classname=owner, name=name, time=f"{test.seconds:.3f}")
