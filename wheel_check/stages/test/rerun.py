"""Runs the tests again without some files of the project, to find out whether the wheel needs them."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from wheel_check.config.schema import Allow
from wheel_check.run.findings import Finding
from wheel_check.run.record import FAILURES, TestResult
from wheel_check.stages.test import rules
from wheel_check.stages.test.fresh_start import FreshStart
from wheel_check.stages.test.suspect_files import Suspect
from wheel_check.stages.test.tree import Tree
from wheel_check.util.files import move
from wheel_check.util.text import join_truncated, matches, scopes_of

# Runs the tests with these ids in this working folder, with these further variables.
RunTests = Callable[[set[str], Path, dict[str, str]], list[TestResult]]

_MOST_TRIED_ALONE = 5  # each such suspect costs a run of the test files that failed
_PASSES = ("passed", "flaky")


@dataclass(frozen=True)
class Rerun:
    """Repeats the tests, or the checks."""

    tree: Tree
    scratch: Path
    fresh_start: FreshStart
    run_tests: RunTests

    def check(self, suspects: list[Suspect], results: list[TestResult], waivers: Iterable[Allow]) -> Iterator[Finding]:
        """Report each suspect: as an error if tests that had passed need it, and else as a note."""
        patterns = [waiver.where for waiver in waivers if waiver.rule in (rules.FILE_OPENED.id, rules.FILE_HIDDEN.id)]
        unnamed: list[Suspect] = []
        named: list[Suspect] = []
        for suspect in sorted(suspects, key=lambda each: each.file):
            if any(matches(pattern, self._name(suspect)) for pattern in patterns):
                yield rules.FILE_OPENED.at(self._name(suspect), self._describe(suspect), severity="note")
            else:
                (named if suspect.named_by else unnamed).append(suspect)
        passed = {result.id for result in results if result.outcome in _PASSES}
        for group in (unnamed, named):
            excused = {scope for suspect in group for scope in suspect.named_by}
            if group and (tests := {test for test in passed if excused.isdisjoint(scopes_of(test))}):
                yield from self._judge(group, tests)

    def _judge(self, suspects: list[Suspect], tests: set[str]) -> Iterator[Finding]:
        lost = self._failing(tests, tests, suspects)
        # A test can also fail because it runs a second time, in another folder, or at random.
        recovered = lost - self._failing(lost, tests, [])
        needing: dict[Suspect, set[str]] = {}
        if 1 < len(suspects) <= _MOST_TRIED_ALONE:
            needing = {suspect: self._failing(recovered, tests, [suspect]) for suspect in suspects}
        without = "without it"
        if not any(needing.values()):
            needing = dict.fromkeys(suspects, self._failing(recovered, tests, suspects))
            without = without if len(suspects) == 1 else f"without these {len(suspects)} files"
        unclear = lost.difference(*needing.values())
        for suspect in suspects:
            name, used = self._name(suspect), self._describe(suspect)
            if failed := sorted(needing[suspect]):
                yield rules.FILE_OPENED.at(name, f"{used}. These tests fail {without}: {join_truncated(failed, 3)}")
            elif unclear:
                message = f"{used}. These tests cannot be repeated to check that: {join_truncated(sorted(unclear), 3)}"
                yield rules.FILE_OPENED.at(name, message, severity="warning")
            else:
                message, hint = f"{used}, but the tests pass again {without}", "Waive this to save that second run."
                yield rules.FILE_OPENED.at(name, message, severity="note", hint=hint)

    def _failing(self, wanted: set[str], tests: set[str], absent: list[Suspect]) -> set[str]:
        """Return the wanted tests that do not pass without these files. The other `tests` of their files run too."""
        if not wanted:
            return set()
        files = {test.partition("::")[0] for test in wanted}
        with self.fresh_start.applied() as variables, ExitStack() as stack:
            folder = _working_folder(self.tree, {suspect.file for suspect in absent}, self.scratch)
            for suspect in absent:
                if not suspect.tests_may_need_it and os.path.lexists(suspect.file):
                    stack.enter_context(self._moved_away(suspect.file))
            results = self.run_tests({test for test in tests if test.partition("::")[0] in files}, folder, variables)
        return _not_passed(wanted, results)

    @contextmanager
    def _moved_away(self, file: Path) -> Iterator[None]:
        place = Path(mkdtemp(dir=self.scratch), file.name)
        move(file, place, source_inside=self.tree.copy, target_inside=self.scratch)
        try:
            yield
        finally:
            move(place, file, source_inside=self.scratch, target_inside=self.tree.copy)

    def _name(self, suspect: Suspect) -> str:
        return str(suspect.file.relative_to(self.tree.project))

    def _describe(self, suspect: Suspect) -> str:
        return f"the wheel seems to use {self._name(suspect)} from the project"


def _not_passed(tests: set[str], results: list[TestResult]) -> set[str]:
    """Return the tests that have not passed. For a case that is gone, as a random one is, its function counts."""
    has_passed = {result.id: result.outcome in _PASSES for result in results}
    functions = {result.id.partition("[")[0] for result in results}
    functions -= {result.id.partition("[")[0] for result in results if result.outcome in (*FAILURES, "not-run")}
    return {test for test in tests if not has_passed.get(test, test.partition("[")[0] in functions)}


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
