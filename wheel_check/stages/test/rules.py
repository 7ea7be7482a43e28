"""Findings of the test stage."""

from collections import Counter
from collections.abc import Iterator

from wheel_check.run.findings import Finding, Rule
from wheel_check.run.record import FAILURES, TestResult
from wheel_check.stages.test.captured import excerpt
from wheel_check.util.text import count, join_truncated, last_lines

_USE_OVERRIDE = "To skip a test, give it a [[test.override]] with a reason."
FAILED = Rule(
    "test-failed",
    "error",
    "A test failed, or a fixture or a file's collection raised an error.",
    f"Fix the test or the code. {_USE_OVERRIDE}",
    waivable=False,
)
CRASHED = Rule(
    "test-crashed",
    "error",
    "pytest was killed by a signal or ended by os._exit: in a test, in collection or at exit.",
    "The stack and the last output show where. For a native stack, run it under gdb in `wheel-check shell`.",
    waivable=False,
)
TIMEOUT = Rule(
    "test-timeout",
    "error",
    "A test, a file's collection or the exit did not end in time: within `test.timeout`, or within "
    "`test.session-timeout`.",
    "The stacks show where it was. If it is only slow, give it a longer timeout in a [[test.override]].",
    waivable=False,
)
CHECK_FAILED = Rule(
    "test-check-failed",
    "error",
    "The command of a `[[check]]` failed, crashed or did not end in time.",
    "Its last output says why. If it is only slow, give the check a longer `timeout`.",
    waivable=False,
)
BEFORE_FAILED = Rule(
    "test-before-failed",
    "error",
    "A command of `test.before` failed or did not end within `test.timeout`, so no test and no check ran.",
    "Its last output says why. The packages that it needs belong in `test.requires`.",
    waivable=False,
)
WHEEL_CHANGED = Rule(
    "test-wheel-changed",
    "error",
    "`test.before` changed, removed or added files of the installed wheel, or the tests changed its files or copied "
    "the project's into it. Writing to a source file that the wheel ships also changes the installed file.",
    "Make these files in the build and ship them, or write them outside the package.",
)
INTERRUPTED = Rule(
    "test-interrupted",
    "warning",
    "This was running when the run was interrupted, for example by the time limit of a CI job.",
    "If it hangs, the stacks show where. A `test.timeout` below the job's limit lets the other tests run.",
)
PYTEST_STATUS = Rule(
    "test-pytest-status",
    "error",
    "pytest failed for a reason of its own: bad options, a conftest that does not import, too little coverage.",
    "Its last output says why. Missing plugins belong in `test.requires`.",
    waivable=False,
)
NOT_RUN = Rule(
    "test-not-run",
    "error",
    "Tests were collected but never reached, though none failed.",
    "Fix what stopped the run. Look for pytest.exit, or for parameters that differ between processes.",
    waivable=False,
)
STOPPED = Rule(
    "test-stopped",
    "error",
    "The run was stopped early: by the session's deadline, or by ten crashes in a row.",
    "Fix the first failure.",
    waivable=False,
)
GPU_AT_IMPORT = Rule(
    "test-gpu-at-import",
    "warning",
    "A GPU context was made while tests were collected or skipped, and code other than torch may allocate GPU memory. "
    "So nothing shows whether a later test used the GPU.",
    "Move the call into a fixture, or name the GPU tests in `test.require-run`.",
)
SOURCE_IMPORTED = Rule(
    "test-source-imported",
    "error",
    "The wheel's code or the tests need a module of the project that the wheel lacks, or the tests loaded another "
    "copy of one of its modules. A left-out helper such as `testing` gets a warning if only tests import it.",
    "Ship the module, or remove the code that loads another copy of it.",
)
FILE_HIDDEN = Rule(
    "test-file-hidden",
    "warning",
    "The wheel's code looked for a file of the project through the working folder. Users do not run it there, so "
    "the file was hidden from it. This is only a note if every test passed without the file.",
    "Ship the file, and find it with importlib.resources. If it stands for a file of the user's, a waiver makes it "
    "visible.",
)
FILE_OPENED = Rule(
    "test-file-opened",
    "error",
    "The wheel used a file of the project where it could not be hidden, as in compiled code or a shell, and the tests "
    "fail when they run again without it. It is a note if they pass again, and a warning if they cannot be repeated.",
    "Ship the file, and use its installed path. Waive this if it stands for a file of the user's.",
)
UNDECLARED = Rule(
    "test-undeclared-import",
    "error",
    "The wheel imports a package that it does not declare. It was there only because of pytest or the tests' other "
    "requirements.",
    "Add it to the dependencies or to an extra for users, or catch the ImportError.",
)
UNDECLARED_OPTIONAL = Rule(
    "test-undeclared-optional",
    "warning",
    "A function or a test helper of the wheel imports a package that the tests ask for by name, and that neither the "
    "dependencies nor an extra for users declare.",
    "Add it to an extra, so that users can install what the feature needs.",
)
HOST_LIBRARY = Rule(
    "test-host-library",
    "warning",
    "The tests loaded a library of this machine that the wheel's code names. It is not on the platform's list, not the "
    "GPU driver, and not from a dependency, so the feature that uses it may fail for users. It is an error if "
    "Python code loads it by name, with no fallback.",
    "Graft it, or depend on the package that ships it. Waive it if users install it themselves.",
)
WHEEL_UNUSED = Rule(
    "test-wheel-unused",
    "error",
    "No test imported the wheel, ran one of its programs or loaded one of its libraries, not even in a subprocess.",
    "Import the package under the name that it is installed with, or correct `test.paths`.",
)
PROTECTED = Rule(
    "test-protected-env",
    "error",
    "A variable under `test.protect-env` was changed while tests ran, so they did not run the code that users run.",
    "Do not change it, or cover those tests with a [[test.override]] that gives the reason.",
)
VARIABLES = Rule(
    "test-env-changed",
    "note",
    "Conftest files, fixtures, tests or overrides changed these variables while tests ran.",
    "List production switches under `test.protect-env`.",
)
FLAKY = Rule(
    "test-flaky", "warning", "A test failed, and then passed on a retry.", "Find the cause before the override expires."
)
POISONED = Rule(
    "test-gpu-poisoned",
    "note",
    "A test left the GPU context unusable, as a device-side assert does. Only that test fails.",
    "A test that does this on purpose needs a subprocess.",
)
ORPHANS = Rule(
    "test-orphans",
    "warning",
    "Processes that the tests, `test.before` or a check started were still running when that ended.",
    "End them in a fixture's teardown.",
)
OVERRIDE_EXPIRED = Rule(
    "test-override-expired",
    "warning",
    "An override is past its `until` date, and no longer applies.",
    "Remove it, or renew it on purpose.",
)
OVERRIDE_UNUSED = Rule("test-override-unused", "warning", "An override matches no test.", "Correct or remove it.")
OVERRIDE = Rule(
    "test-override", "note", "An override applied to these tests.", "Remove it when its reason no longer applies."
)
SKIPS = Rule(
    "test-skips",
    "note",
    "Tests were skipped for this reason.",
    "`wheel-check report` lists tests that no job executed.",
)
NO_FORK = Rule(
    "test-no-fork",
    "note",
    "A fork would not have behaved like a new process, so slower new processes were used.",
    "Set such variables outside pytest, in the job's environment.",
)
LOAD_TESTS = Rule(
    "test-load-tests-ignored",
    "warning",
    "A module defines unittest's `load_tests`. pytest does not call it, so the tests that it adds did not run.",
    "Let pytest collect those tests, for example with --doctest-modules in `test.args`.",
)
CASES_TOGETHER = Rule(
    "test-cases-together",
    "note",
    "The parameters of a test function differ between processes, so all its cases ran in one process.",
    "To isolate them, give the function the same parameters in every process.",
)
KEPT_TOGETHER = Rule(
    "test-kept-together",
    "note",
    "Tests that may depend on each other ran in one job, and took so long that other jobs were idle.",
    "Move the tests that need each other to a file of their own, or remove what ties them.",
)
ORDER = Rule(
    "test-order",
    "warning",
    "A test failed when jobs divided its file, and did not fail when the file ran in its order in one process.",
    "Make the tests independent, or keep them in one process with `pytestmark = pytest.mark.xdist_group(NAME)`.",
)

_BY_OUTCOME = {"failed": FAILED, "error": FAILED, "crashed": CRASHED, "timeout": TIMEOUT, "flaky": FLAKY}


def check_outcomes(tests: list[TestResult]) -> Iterator[Finding]:
    """Report each test that failed or was flaky, the tests that never ran, and each reason for a skip."""
    for test in tests:
        if test.is_check and test.outcome in FAILURES:
            yield CHECK_FAILED.at(test.id, test.message, detail=last_lines(test.detail))
        elif rule := _BY_OUTCOME.get(test.outcome):
            detail = last_lines(test.detail, 12 if rule is FAILED else 60)
            finding = rule.at(test.id, test.message or test.outcome, detail=detail)
            finding.output = excerpt(test.output)
            yield finding
    not_run = [test for test in tests if test.outcome == "not-run"]
    if not_run and not any(test.outcome in FAILURES for test in tests):
        message = f"{count(len(not_run), 'test')} never ran: {join_truncated((test.id for test in not_run), 3)}"
        yield NOT_RUN.at(not_run[0].id, message, detail=not_run[0].message)
    skipped = [test for test in tests if test.outcome == "skipped"]
    first_with_reason = {test.message: test.id for test in reversed(skipped)}
    for reason, number in Counter(test.message for test in skipped).most_common():
        yield SKIPS.at(first_with_reason[reason], f"{number} skipped: {reason}")
