"""Finds the git tags that a release is made from."""

import os
from collections.abc import Iterable
from pathlib import Path

from wheel_check.config.tags import parse_tags
from wheel_check.util import process


def release_tags(project: Path, commit: str, recorded: Iterable[str] = ()) -> list[str]:
    """Return the version tag that started this CI pipeline, or else all tags of the commit.

    `recorded` are the tags that the build saw. A later job may have a shallow checkout without them.
    """
    if not commit:
        return []
    if parse_tags([trigger := _pipeline_tag(commit)]):
        return [trigger]
    present = process.query(["git", "-C", project, "tag", "--no-column", f"--points-at={commit}"]).split()
    return sorted({*recorded, *present})


def _pipeline_tag(commit: str) -> str:
    """Return the tag for which GitHub Actions or GitLab CI is running this commit, or ""."""
    variables = os.environ
    if variables.get("GITHUB_REF_TYPE") == "tag" and variables.get("GITHUB_SHA", commit) == commit:
        return variables.get("GITHUB_REF_NAME", "")
    return variables.get("CI_COMMIT_TAG", "") if variables.get("CI_COMMIT_SHA", commit) == commit else ""
