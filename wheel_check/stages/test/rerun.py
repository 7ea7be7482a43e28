"""Runs the tests again without some files of the project, to find out whether the wheel needs them."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp

from wheel_check.config.schema import Allow
from wheel_check.run.findings import Finding
from wheel_check.run.record import TestResult
from wheel_check.stages.test import rules
from wheel_check.stages.test.suspect_files import Suspect
from wheel_check.stages.test.tree import Tree
from wheel_check.util.text import join_truncated, matches

# Runs the tests with these ids in this working folder.
RunTests = Callable[[set[str], Path], list[TestResult]]


def check_suspects(
    suspects: list[Suspect],
    results: list[TestResult],
    tree: Tree,
    scratch: Path,
    waivers: Iterable[Allow],
    run_tests: RunTests,
) -> Iterator[Finding]:
    """Report each suspect: as an error if tests that had passed need the suspects, and else as a note."""
    patterns = [waiver.where for waiver in waivers if waiver.rule in (rules.FILE_OPENED.id, rules.FILE_HIDDEN.id)]
    absent = {}
    for suspect in sorted(suspects, key=lambda each: each.file):
        name = str(suspect.file.relative_to(tree.project))
        if any(matches(pattern, name) for pattern in patterns):
            yield rules.FILE_OPENED.at(name, f"the wheel seems to use {name} from the project", severity="note")
        else:
            absent[name] = suspect
    passed = _passed(results)
    if not absent or not passed:
        return
    with ExitStack() as stack:
        folder = _working_folder(tree, {suspect.file for suspect in absent.values()}, scratch)
        for suspect in absent.values():
            if not suspect.tests_may_need_it and os.path.lexists(suspect.file):
                moved = suspect.file.rename(suspect.file.with_name(f".{suspect.file.name}.absent"))
                stack.callback(moved.rename, suspect.file)
        lost = passed - _passed(run_tests(passed, folder))
    # A test can also fail because it runs a second time, or in another folder.
    needing = lost & _passed(run_tests(passed, _working_folder(tree, set(), scratch))) if lost else set()
    for name in absent:
        used = f"the wheel seems to use {name} from the project"
        without = "without it" if len(absent) == 1 else f"without these {len(absent)} files"
        if needing:
            yield rules.FILE_OPENED.at(
                name, f"{used}. These tests fail {without}: {join_truncated(sorted(needing), 3)}"
            )
        elif lost:
            message = f"{used}. These tests cannot be repeated to check that: {join_truncated(sorted(lost), 3)}"
            yield rules.FILE_OPENED.at(name, message, severity="warning")
        else:
            hint = "Waive this to save that second run."
            yield rules.FILE_OPENED.at(name, f"{used}, but the tests pass again {without}", severity="note", hint=hint)


def _passed(results: list[TestResult]) -> set[str]:
    return {result.id for result in results if result.outcome in ("passed", "flaky")}


def _working_folder(tree: Tree, absent: set[Path], scratch: Path) -> Path:
    """Return a folder like the one in which pytest starts, made of links to all of the project but these files."""
    # Of a package's source folder, only the links to the wheel are left out. Tests in it keep their data.
    packages = {path for path in absent if path.is_dir()}
    absent = (absent - packages) | {path for package in packages for path in package.rglob("*") if path.is_symlink()}
    top = Path(mkdtemp(dir=scratch))
    folders = {tree.start, *tree.start.parents, *(parent for file in absent for parent in file.parents)}
    for folder in sorted(each for each in folders if each.is_relative_to(tree.copy) and each.is_dir()):
        mirror = top / folder.relative_to(tree.copy)
        mirror.mkdir(parents=True, exist_ok=True)
        for entry in folder.iterdir():
            if entry not in absent and entry not in folders:
                (mirror / entry.name).symlink_to(entry)
    return top / tree.start.relative_to(tree.copy)
