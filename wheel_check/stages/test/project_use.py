"""Judges what the wheel's code and the tests took from the project in place of the wheel."""

import os
from collections.abc import Iterator
from pathlib import Path

from wheel_check.guest.code_kinds import is_test_code, is_test_helper
from wheel_check.run.findings import Finding
from wheel_check.stages.test import rules
from wheel_check.stages.test.import_sites import ImportSites
from wheel_check.stages.test.observations import HiddenFile, HiddenModule, LeftOutModule, Observation, OtherCopy
from wheel_check.stages.test.tree import Tree

_ADD_IT = "Add it to the packages that are built."


def check_project_use(
    observations: list[Observation], tree: Tree, site: Path, test_modules: set[str], *, have_all_passed: bool
) -> Iterator[Finding]:
    """Report each module and file of the project that was needed although the wheel lacks it.

    If all tests have passed, the wheel did not need the files that were hidden from it.
    """
    sites = ImportSites(site)
    findings: dict[tuple[str, str], Finding] = {}
    for observation in observations:
        finding = None
        match observation:
            case OtherCopy(module, file):
                message = f"{module} was loaded from {_short(file, tree)}, not from the wheel"
                finding = rules.SOURCE_IMPORTED.at(module, message)
            case HiddenModule(module, file, stack) if not sites.is_guarded(stack):
                importer = "{}:{}".format(*stack[0])
                message = (
                    f"{importer} cannot import {module}, since the wheel lacks it. It is only in {_short(file, tree)}"
                )
                finding = rules.SOURCE_IMPORTED.at(module, message, hint=_ADD_IT)
            case LeftOutModule():
                finding = _check_left_out(observation, tree, test_modules)
            case HiddenFile(file, reader, is_waived):
                effect = "got it" if is_waived else "was told that it is missing, as it would be for a user"
                message = f"{reader} looked for {file} in the working folder, and {effect}"
                finding = rules.FILE_HIDDEN.at(file, message, severity="note" if have_all_passed else None)
        if finding:
            findings.setdefault((finding.where, finding.severity), finding)
    yield from findings.values()


def _check_left_out(left_out: LeftOutModule, tree: Tree, test_modules: set[str]) -> Finding | None:
    """Judge a module that belongs to one of the wheel's packages, and that only the tests imported."""
    if left_out.file in test_modules or _is_beside_tests(left_out.file, tree, test_modules):
        return None
    importer = _path_in_package(left_out.importer, tree)
    if importer and not (is_test_code(importer) or left_out.importer in test_modules):
        return None  # the importer is left out too, and is reported if the tests need it
    message = f"{left_out.module} was loaded from the source tree, since the wheel lacks it"
    if not is_test_helper(left_out.module.partition(".")[2].replace(".", "/")):
        return rules.SOURCE_IMPORTED.at(left_out.module, message, hint=_ADD_IT)
    if importer:
        return None
    hint = "If users need it too, add it to the packages that are built."
    return rules.SOURCE_IMPORTED.at(left_out.module, message, hint=hint, severity="warning")


def _is_beside_tests(file: str, tree: Tree, test_modules: set[str]) -> bool:
    """Return whether a file is in a folder such as `unit_tests`: named for tests, and with test modules in it."""
    depth = _path_in_package(file, tree).count("/")
    for folder in Path(file).parents[: max(0, depth - 1)]:
        if "test" in folder.name and any(Path(module).is_relative_to(folder) for module in test_modules):
            return True
    return False


def _path_in_package(file: str, tree: Tree) -> str:
    for installed, source in tree.sources.items():
        if Path(file).is_relative_to(source):
            return str(installed / Path(file).relative_to(source))
    return ""


def _short(file: str, tree: Tree) -> str:
    return os.path.relpath(file, tree.project) if Path(file).is_relative_to(tree.copy) else file
