"""Makes one warning of all the Python modules that fail to import, apart from those that are not meant to work here."""

import re

from wheel_check.formats.modules import module_name, with_packages
from wheel_check.formats.wheel import Wheel
from wheel_check.host.venv import Environment
from wheel_check.run.findings import Finding
from wheel_check.stages.smoke import rules
from wheel_check.stages.smoke.execution import Outcome, Report
from wheel_check.stages.smoke.extras import conditional_projects, project_for
from wheel_check.stages.smoke.failures import without_site_paths
from wheel_check.stages.smoke.import_paths import ImportPaths, Reach
from wheel_check.stages.smoke.selection import is_template_or_example
from wheel_check.stages.smoke.steps import Step
from wheel_check.util.text import count, describe_exit, join_truncated, last_lines

_OTHER_SYSTEM = re.compile(
    r"(^|[._])(ps)?(win|win32\w*|win64|windows|nt|darwin|mac|macos|macosx|osx|cocoa|fsevents\d?|ios|android|cygwin"
    r"|(free|open|net)?bsd|kqueue|sunos|solaris|aix|emscripten|pyodide|wasi|jython|pypy)($|[._])",
    re.IGNORECASE,
)
# Modules of other systems, and Tk, which many Pythons are installed without.
_NOT_EVERYWHERE = re.compile(
    r"_?(winreg|winapi|winsound|msvcrt|overlapped|wmi|scproxy|tkinter)|win32\w*|pywintypes|pythoncom|comtypes"
    r"|AppKit|Foundation|Quartz|objc|java|js|pyodide|__pypy__"
)
_WINDOWS_ONLY_NAME = re.compile(r"\b(WinDLL|windll|WINFUNCTYPE|WinError|OleDLL|oledll)\b")
_TEST_HELPER = re.compile(r"(^|[._])(py)?test(ing|s)?($|[._])|testutils?")
_MOST_LISTED = 40


def check_other_modules(
    wheel: Wheel, environment: Environment, results: list[tuple[Step, Report]], reported: list[Finding]
) -> list[Finding]:
    """Return the warning for the modules of all batches. `reported` are the findings that exist already."""
    failed: dict[str, Outcome] = {}
    for _, report in results:
        failed |= report.modules
    tracebacks = [finding.detail.strip() for finding in reported if finding.severity == "error" and finding.detail]
    known_errors = {last_lines(traceback, 1) for traceback in tracebacks}
    entry_modules = {step.target.partition(":")[0].strip() for step, report in results if report.error}
    for_newer_python = _only_for_newer_pythons(wheel, environment, failed)
    causes = {}
    for module, outcome in sorted(failed.items()):
        is_in_failed_package = any(package in failed for package in with_packages(module)[:-1])
        if is_in_failed_package or module in entry_modules or outcome.error in known_errors:
            continue
        if module not in for_newer_python and not _is_expected(wheel, module, outcome):
            causes[module] = _cause(outcome)
    if not causes:
        return []
    by_cause: dict[str, list[str]] = {}
    for module, cause in causes.items():
        by_cause.setdefault(cause, []).append(module)
    lines = [f"{join_truncated(modules, 10)}: {cause}" for cause, modules in by_cause.items()]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = ["The log has the rest."]
    message = f"{count(len(causes), 'module')} cannot be imported: {join_truncated(causes)}"
    return [rules.OTHER_MODULES.at(wheel.metadata.name, message, detail="\n".join(lines))]


def _only_for_newer_pythons(wheel: Wheel, environment: Environment, failed: dict[str, Outcome]) -> set[str]:
    """Return the modules with a syntax error that the wheel imports only after checking Python's version."""
    invalid = {module for module, outcome in failed.items() if outcome.invalid_file}
    if not invalid:
        return set()
    paths = ImportPaths(wheel, environment.site_packages, [], int(environment.python.version.split(".")[1]))
    members = [member for member in wheel.names if module_name(member) in invalid]
    return {module_name(member) for member in members if paths.reach(member) is Reach.GUARDED}


def _is_expected(wheel: Wheel, module: str, outcome: Outcome) -> bool:
    """Return whether the module is a template, is for another system, or lacks only a package that users add."""
    if outcome.invalid_file:
        return is_template_or_example(module.replace(".", "/") + ".py")
    inner_name = module.partition(".")[2]
    if _OTHER_SYSTEM.search(inner_name) or _WINDOWS_ONLY_NAME.search(outcome.error):
        return True
    missing = outcome.missing_module.partition(".")[0]
    if not missing or missing == module.partition(".")[0]:
        return False
    if _NOT_EVERYWHERE.fullmatch(missing) or _TEST_HELPER.search(inner_name):
        return True
    return bool(project_for(missing, wheel.metadata.optional | conditional_projects(wheel.metadata)))


def _cause(outcome: Outcome) -> str:
    if outcome.error:
        return without_site_paths(outcome.error).partition("\n")[0][:300]
    if outcome.hung:
        return "it hung"
    when = " after other modules, but not when it was imported alone" if outcome.after_others else ""
    return f"the process {describe_exit(outcome.status or 0)}{when}"
