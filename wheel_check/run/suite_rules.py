"""The rules that need all of a wheel's tests. The test stage applies them, or the merge of its shards does."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from wheel_check.run.findings import Finding, Rule
from wheel_check.run.record import CHECK_PREFIX, FAILURES, Suite, TestResult
from wheel_check.util.secrets import redact
from wheel_check.util.text import count, covers, join_truncated

NONE_EXECUTED = Rule(
    "test-none-executed",
    "error",
    "No test was executed: none was found, or all were skipped.",
    "Set `test.paths`, or give the runner what the skipped tests ask for.",
    waivable=False,
)
GPU_UNUSED = Rule(
    "test-gpu-unused",
    "error",
    "This is a GPU variant, but no test made a GPU context. If torch had made one while tests were collected or "
    "skipped, no test allocated GPU memory through torch.",
    "See why the GPU tests were skipped, or why they fell back to the CPU. If they only change tensors that were made "
    "during collection, make those in a fixture.",
)
TOO_FEW = Rule("test-min-passed", "error", "Fewer tests passed than `test.min-passed`.", "See the skips by reason.")
COVERAGE = Rule(
    "test-coverage",
    "error",
    "All shards together cover less than pytest-cov's threshold.",
    "Add tests, or lower the threshold. A run without --shard prints pytest-cov's whole report.",
)
REQUIRED = Rule(
    "test-required",
    "error",
    "A pattern in `test.require-run` matches a test that was not executed, or matches nothing.",
    "Give the runner what the test needs, or correct the pattern.",
)
CHECK_MISSING = Rule(
    "test-check-missing",
    "error",
    "A `[[check]]` has no result, so it is not known to pass.",
    "Run the test stage again. With shards, each check runs in one of them.",
    waivable=False,
)
NEVER_EXECUTED = Rule(
    "test-never-executed",
    "warning",
    "No job among the merged ones executed these tests.",
    "Add a runner that can, or remove them.",
)


def check_whole_suite(tests: list[TestResult], suite: Suite) -> Iterator[Finding]:
    """Check that enough tests were executed, the required ones among them, that they used the GPU and covered enough.

    Every `[[check]]` must have run too, but none counts as a test. What only follows from a failed test is left out.
    """
    from_pytest = [test for test in tests if not test.is_check]
    has_failures = any(test.outcome in FAILURES for test in from_pytest)
    for name in suite.checks:
        if all(test.id != CHECK_PREFIX + name for test in tests):
            yield CHECK_MISSING.at(CHECK_PREFIX + name, f"the check {name} did not run")
    if has_collection_failure(from_pytest):
        return
    if not any(test.was_executed for test in from_pytest):
        yield NONE_EXECUTED.at("pytest", f"no test was executed, of {len(from_pytest)} found")
    elif suite.needs_gpu and not suite.used_gpu and not has_failures:
        yield GPU_UNUSED.at("pytest", "the variant needs a GPU, but no test made a GPU context or allocated its memory")
    passed = sum(test.outcome in ("passed", "flaky") for test in from_pytest)
    could_pass = sum(test.outcome in (*FAILURES, "not-run") for test in from_pytest) if has_failures else 0
    if passed + could_pass < suite.min_passed:
        yield TOO_FEW.at("pytest", f"{passed} passed, but min-passed is {suite.min_passed}")
    if (covered := suite.coverage) and not covered.is_enough and not has_failures:
        yield COVERAGE.at("pytest", f"the shards cover {covered.percent:.2f}%, but fail-under is {covered.threshold:g}")
    for pattern in suite.require_run:
        matching = [test for test in tests if covers(redact(pattern), test.id)]
        judged = [test for test in matching if not (has_failures and test.outcome == "not-run")]
        if not_executed := [f"{test.id} ({test.message or test.outcome})" for test in judged if not test.was_executed]:
            listed = join_truncated(not_executed, 3)
            yield REQUIRED.at(pattern, f"require-run has {pattern}, but these were not executed: {listed}")
        elif not matching:
            yield REQUIRED.at(pattern, f"require-run has {pattern}, which matches no collected test")


def has_collection_failure(tests: list[TestResult]) -> bool:
    """Return whether a file or a folder could not be collected, so that its tests are unknown."""
    return any(test.outcome in FAILURES and "::" not in test.id for test in tests)


def check_never_executed(tests: list[TestResult], suites: list[Suite]) -> Iterator[Finding]:
    """Report the tests that none of the merged jobs executed, including those that all of them deselected."""
    deselected = [TestResult(name, "not-run", message="deselected") for suite in suites for name in suite.deselected]
    executed = {test.id for test in tests if test.was_executed}
    if any(test.outcome in FAILURES for test in tests):  # the failure explains the tests that were not reached
        executed.update(test.id for test in tests if test.outcome == "not-run")
    files = {name.partition("::")[0] for name in executed}  # one job may skip a file or a folder that another runs
    executed |= files | {str(folder) for file in files for folder in PurePosixPath(file).parents}
    reasons = {test.id: test.message or test.outcome for test in deselected + tests if test.id not in executed}
    if reasons:
        yield NEVER_EXECUTED.at(
            next(iter(reasons)),
            f"no job executed {count(len(reasons), 'test')}: {join_truncated(reasons)}",
            detail="\n".join(f"{name}: {reason}" for name, reason in reasons.items()),
        )
