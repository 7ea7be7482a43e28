"""Adds to the findings of failed tests what helps to fix them: a command, the log, and what is missing."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.run.findings import Finding
from wheel_check.run.repeat import in_shell
from wheel_check.stages.test import rules
from wheel_check.stages.test.results import clean_id
from wheel_check.stages.test.state import State
from wheel_check.stages.test.tree import Tree, package_roots

_LONGEST_ID = 1000  # a terminal takes lines of 4096 characters
_FOR_DEBUGGING = {
    rules.FAILED.id: ["--pdb"],
    rules.FLAKY.id: ["--pdb"],
    rules.CRASHED.id: ["-s"],
    rules.TIMEOUT.id: ["-s", "--pdb"],  # Ctrl-C then enters pdb where it hangs
    rules.PYTEST_STATUS.id: [],
}
_MISSING_MODULE = re.compile(r"(?:ModuleNotFound|Import)Error: .*No module named '([\w.]+)'")
_MISSING_PLUGIN = re.compile(
    r"fixture '[^'\n]+' not found|unrecognized arguments: \S+|Missing required plugins: .*"
    r"|async def functions are not natively supported"
)
_INSTALLED_PATH = re.compile(r"""/site-packages/([^'"\n]+?(?=['"])|[^\s'":,]+)""")
_FAILURES = (rules.FAILED.id, rules.PYTEST_STATUS.id, rules.BEFORE_FAILED.id, rules.CHECK_FAILED.id)
_FRAME = re.compile(r"(?m)^(\S[^\n]*?\.py):\d+: ")


def add_commands(findings: Iterable[Finding], state: State, tree: Tree, pytest_args: Sequence[str]) -> None:
    """Give each failure of a test, a check or pytest itself its log and its command for `shell`."""
    cases = {entry.result.id: entry.case for entry in state.results.entries}
    options, wheel = _without_tests(pytest_args, tree.start), state.suite.wheel
    for finding in findings:
        finding.log = finding.log or state.logs.get(finding.where, "")
        if finding.rule == rules.CHECK_FAILED.id:
            finding.repeat = in_shell([finding.where], wheel)
        elif finding.rule == rules.BEFORE_FAILED.id:
            finding.repeat = in_shell([], wheel)
        elif finding.rule in _FOR_DEBUGGING:
            case = cases.get(finding.where)
            name = case.id if case else finding.where
            file = Path(case.file) if case else (state.root or tree.start) / name.partition("::")[0]
            selection = _selection(name, file, tree) if finding.where != "pytest" else []
            words = [*(options if selection else pytest_args), *_FOR_DEBUGGING[finding.rule], *selection]
            finding.repeat = in_shell(["pytest", *words], wheel)


def explain_missing_packages(findings: Iterable[Finding], wheel: Wheel, tree: Tree, place: str) -> None:
    """Say where to add a package that a failure lacks. `place` is where the test requirements come from."""
    own_names = {root.partition("/")[0] for root in package_roots(wheel)}
    for finding in findings:
        if finding.rule not in _FAILURES:
            continue
        text = f"{finding.message}\n{finding.detail}"
        if found := _MISSING_MODULE.search(text):
            top = found[1].partition(".")[0]
            if top in own_names or _is_in_project(top, tree):
                continue
            if _was_raised_in(wheel, finding.detail):
                finding.hint = f"The wheel imports {top}, so add the package that has it to the project's dependencies."
            else:
                finding.hint = f"The tests need {top}. Add the package that has it to {place}."
        elif found := _MISSING_PLUGIN.search(text):
            finding.message = finding.message if found[0] in finding.message else found[0]
            finding.hint = f"If a pytest plugin provides this, add the plugin to {place}."


def explain_left_out_files(findings: Iterable[Finding], wheel: Wheel, tree: Tree) -> None:
    """Say so if a failure names a file of the installed package that only the project has."""
    for finding in findings:
        if finding.rule not in _FAILURES:
            continue
        for path in map(os.path.normpath, _INSTALLED_PATH.findall(finding.message)):
            source = tree.source_of(path)
            is_shipped = any(f"{installed_path(name)}/".startswith(f"{path}/") for name in wheel.names)
            if source and os.path.exists(source) and not is_shipped:  # noqa: PTH110  # the name may be too long
                name = os.path.relpath(source, tree.project)
                finding.hint = f"The wheel lacks {name}. Add it to the package data in your build backend's settings."


def _selection(name: str, file: Path, tree: Tree) -> list[str]:
    """Return pytest's arguments for one test. An id that cannot be pasted gives way to its function, or its file."""
    inner = name.partition("::")[2]
    path, flags = os.path.relpath(file, tree.start), []
    if not file.is_relative_to(tree.copy) and "/site-packages/" in str(file):  # that path differs between machines
        path, flags = str(file).rpartition("/site-packages/")[2].removesuffix(".py").replace("/", "."), ["--pyargs"]
    elif path.startswith(("-", "@", "=")):
        path = f"./{path}"
    if "[" in path:  # pytest takes no such path
        return []
    for part in (inner, inner.partition("[")[0], ""):
        argument = f"{path}::{part}" if part else path
        if argument.isprintable() and clean_id(argument) == argument and len(argument) <= _LONGEST_ID:
            return [*flags, argument]
    return []


def _without_tests(arguments: Sequence[str], start: Path) -> list[str]:
    """Return pytest's arguments without those that name tests. One that may be an option's value stays."""
    kept = []
    for before, word in zip(["", *arguments], arguments, strict=False):
        may_be_value = re.fullmatch(r"--[^=]+|-[kmcop]", before)
        if may_be_value or not os.path.lexists(start / word.partition("::")[0]):
            kept.append(word)
    return kept


def _is_in_project(module: str, tree: Tree) -> bool:
    """Return whether the project has such a module near its top, so that no package is missing."""
    patterns = (f"{depth}{module}{end}" for depth in ("", "*/") for end in (".py", "/*.py"))
    return any(any(tree.project.glob(pattern)) for pattern in patterns)


def _was_raised_in(wheel: Wheel, traceback: str) -> bool:
    frames = [frame for frame in _FRAME.findall(traceback) if "/importlib/" not in frame]
    return bool(frames) and frames[-1].rpartition("site-packages/")[2] in wheel.names and "site-packages/" in frames[-1]
