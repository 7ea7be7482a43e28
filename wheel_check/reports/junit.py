"""junit.xml: one case for each test, and one for each stage, so that no failure looks green."""

from wheel_check.reports.markup import Markup, element
from wheel_check.run.record import Record, Stage, TestResult

_ELEMENTS = {
    "failed": "failure",
    **dict.fromkeys(("error", "crashed", "timeout"), "error"),
    **dict.fromkeys(("skipped", "xfailed", "not-run"), "skipped"),
    "flaky": "flakyFailure",  # Surefire's spelling, which Jenkins and others show
}


def render(record: Record) -> str:
    suites = [_suite("tests", record.tests)] if record.tests else []
    # The tests speak for themselves; a stage gets a case only for what they would not show.
    stages = [_as_test(record, stage) for stage in record.stages if stage.status == "failed" or not record.tests]
    if any(test.outcome in ("failed", "error", "crashed", "timeout") for test in record.tests):
        stages = [stage for stage in stages if stage.id != "wheel-check::test"]
    if stages:
        suites.append(_suite("wheel-check", stages))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{element("testsuites", *suites)}\n'


def _as_test(record: Record, stage: Stage) -> TestResult:
    errors = [f for f in record.findings if f.stage == stage.name and f.severity == "error"]
    detail = "\n".join(f"[{finding.rule}] {finding.where}: {finding.message}" for finding in errors)
    return TestResult(f"wheel-check::{stage.name}", stage.status, stage.seconds, detail.partition("\n")[0], detail)


def _suite(name: str, tests: list[TestResult]) -> Markup:
    kinds = [_ELEMENTS.get(test.outcome) for test in tests]
    return element(
        "testsuite",
        *map(_case, tests),
        name=name,
        tests=len(tests),
        failures=kinds.count("failure"),
        errors=kinds.count("error"),
        skipped=kinds.count("skipped"),
        time=f"{sum(test.seconds for test in tests):.3f}",
    )


def _case(test: TestResult) -> Markup:
    address, bracket, parameters = test.id.partition("[")
    file, *scopes = address.split("::")
    name = (scopes.pop() if scopes else file) + bracket + parameters
    owner = ".".join(filter(None, [test.wheel, file.removesuffix(".py").replace("/", "."), *scopes]))
    kind = _ELEMENTS.get(test.outcome)
    children = [element(kind, test.detail, type=test.outcome, message=test.message)] if kind else []
    return element("testcase", *children, classname=owner, name=name, time=f"{test.seconds:.3f}")
