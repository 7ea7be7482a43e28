"""Tells whether the source has changed since the build in a way that makes the tests not those of the built commit."""

import tomllib
from collections.abc import Iterable
from pathlib import Path

from wheel_check.config.files import RawTable, read_toml
from wheel_check.config.schema import FILE_LINE, Config
from wheel_check.host.facts import Source
from wheel_check.host.git import git
from wheel_check.host.snapshot import enclosing_repository
from wheel_check.stages.common.requirements import TEST_REQUIREMENT_FILES
from wheel_check.util.text import join_truncated


def describe_change(built: Source, now: Source, project: Path, config_file: Path | None, config: Config) -> str:
    """Return how the source differs from what was built, or "" if it does not.

    Changes to wheel-check's settings do not count, because their digests decide which stages must run again. Neither do
    committed changes to the lists of test requirements.
    """
    if (built.commit, built.dirty) == (now.commit, now.dirty):
        return ""
    top = enclosing_repository(project)
    if not top or not built.commit or not git(top, "cat-file", "-t", built.commit, may_fail=True):
        return "another commit"
    committed = git(top, "diff", "--name-only", "--no-renames", "-z", built.commit, "HEAD").split("\0")[:-1]
    uncommitted = sorted({*built.dirty} ^ {*now.dirty})
    for_tests = {project / name for name in TEST_REQUIREMENT_FILES} | _files_in(config.test.requires or (), project)
    for_build = _files_in(config.build.requires + config.environment.constraints, project)

    def matters(name: str) -> bool:
        file, is_committed = top / name, name not in now.dirty
        if file == project / "pyproject.toml" and file.is_file() and name not in built.dirty:
            before = tomllib.loads(git(top, "show", f"{built.commit}:{name}", may_fail=True).removeprefix("\ufeff"))
            return _without_settings(before, is_committed) != _without_settings(read_toml(file), is_committed)
        if file in (project / "wheel-check.toml", config_file):
            return False
        return not (is_committed and file in for_tests - for_build)

    if any(map(matters, committed)):
        return "another commit"
    changed = list(filter(matters, uncommitted))
    return f"changed files ({join_truncated(changed, 3)})" if changed else ""


def _files_in(requirements: Iterable[str], project: Path) -> set[Path]:
    """Return the files that the -r and -c lines of a requirement list name."""
    return {project / found["file"] for found in map(FILE_LINE.fullmatch, requirements) if found}


def _without_settings(pyproject: RawTable, also_groups: bool) -> RawTable:
    tools = {name: table for name, table in pyproject.get("tool", {}).items() if name != "wheel-check"}
    return pyproject | {"tool": tools} | ({"dependency-groups": {}} if also_groups else {})
