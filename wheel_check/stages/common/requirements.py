"""What the tests need besides the wheel."""

import re

from wheel_check.config.project import Project
from wheel_check.config.schema import Test
from wheel_check.formats.metadata import Metadata

_NAMES = ("test", "tests", "testing")
_PATTERNS = ("requirements-{}.txt", "{}-requirements.txt", "requirements/{}.txt", "{}/requirements.txt")
_FILES = [pattern.format(name) for pattern in _PATTERNS for name in _NAMES]


def test_requirements(settings: Test, project: Project, metadata: Metadata) -> list[str]:
    return ["pytest>=7", *(_declared(project, metadata) if settings.requires is None else settings.requires)]


def _declared(project: Project, metadata: Metadata) -> list[str]:
    """A test group, extra or file; else what cibuildwheel is told; else a dev group or extra with pytest in it."""
    for name in _NAMES:
        if name in project.groups:
            return project.group(name)
        if name in metadata.extras:
            return [f"{metadata.name}[{name}]"]
    for file in (project.path / name for name in _FILES):
        if file.is_file():
            lines = (re.sub(r"(^|\s)(#|--hash|\\$).*", "", line) for line in file.read_text("utf-8-sig").splitlines())
            return [line.strip() for line in lines if line[:1].isalnum()]
    if listed := project.setting("tool", "cibuildwheel", "test-requires"):
        return [word for word in (listed.split() if isinstance(listed, str) else listed) if word[:1].isalnum()]
    if "dev" in project.groups and any(line.startswith("pytest") for line in project.group("dev")):
        return project.group("dev")
    has_pytest = any(r.name.startswith("pytest") and '"dev"' in str(r.marker) for r in metadata.requirements)
    return [f"{metadata.name}[dev]"] if has_pytest else []
