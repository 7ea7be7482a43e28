"""Finds what the tests need besides the wheel."""

import shlex

from wheel_check.config.project import Project
from wheel_check.config.schema import Test
from wheel_check.formats.metadata import Metadata

_NAMES = ("test", "tests", "testing")
_FILE_NAMES = ("requirements-{}.txt", "requirements_{}.txt", "{}-requirements.txt", "{}_requirements.txt")
_PATTERNS = (
    *_FILE_NAMES,
    "requirements/{}.txt",
    "{}/requirements.txt",
    *(f"{folder}/{name}" for folder in ("tests", "test") for name in _FILE_NAMES),
)
_SETTING = "`test.requires` in wheel-check's settings"
_GROUP = "the dependency group `{}` in pyproject.toml"
_EXTRA = "the extra `{}`, and build again"
_WITH_VALUE = {
    *("-r", "--requirement", "-c", "--constraint", "-e", "--editable", "-f", "--find-links", "-i", "--index-url"),
    *("--extra-index-url", "--only-binary", "--no-binary", "--group", "-t", "--target", "--trusted-host"),
}
TEST_REQUIREMENT_FILES = [pattern.format(name) for pattern in _PATTERNS for name in _NAMES]


def test_requirements(settings: Test, project: Project, metadata: Metadata) -> list[str]:
    """Return pytest and the configured requirements, or else those that the project declares for its tests."""
    return ["pytest>=7", *(_declared(project, metadata)[0] if settings.requires is None else settings.requires)]


def place_of_requirements(settings: Test, project: Project, metadata: Metadata) -> str:
    """Return where a further test requirement belongs, as words for a message."""
    return _declared(project, metadata)[1] if settings.requires is None else _SETTING


def _declared(project: Project, metadata: Metadata) -> tuple[list[str], str]:
    """Return a test group, extra or file; or else cibuildwheel's list; or else a dev group or extra with pytest.

    The second value names the place.
    """
    for name in _NAMES:
        if name in project.groups:
            return project.group(name), _GROUP.format(name)
        if name in metadata.extras:
            return [f"{metadata.name}[{name}]"], _EXTRA.format(name)
    for file in TEST_REQUIREMENT_FILES:
        if (project.path / file).is_file():
            return [f"-r {file}"], file
    if listed := project.setting("tool", "cibuildwheel", "test-requires"):
        words = shlex.split(listed) if isinstance(listed, str) else listed
        return from_pip_arguments(words), "`tool.cibuildwheel.test-requires` in pyproject.toml"
    if "dev" in project.groups and any(line.startswith("pytest") for line in project.group("dev")):
        return project.group("dev"), _GROUP.format("dev")
    for requirement in metadata.requirements:
        if requirement.name.startswith("pytest") and '"dev"' in str(requirement.marker):
            return [f"{metadata.name}[dev]"], _EXTRA.format("dev")
    return [], f"{_SETTING}, or to {_GROUP.format('test')}"


def from_pip_arguments(words: list[str]) -> list[str]:
    """Return arguments of `pip install` as lines of a requirement list, with each option and its value on one line."""
    lines: list[str] = []
    for word in words:
        if lines and lines[-1] in _WITH_VALUE:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return [line.replace("{project}/", "").replace("{package}/", "") for line in lines]
