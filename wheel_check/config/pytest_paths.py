"""Finds the files that `test.paths` names."""

import glob
from pathlib import Path

from wheel_check.config.schema import Test
from wheel_check.util.errors import UsageError


def expand_test_paths(settings: Test, start: Path, *, must_exist: bool = True) -> list[str]:
    """Return the paths for a pytest that starts in `start`, with each pattern replaced by its sorted matches."""
    paths = []
    for path in settings.paths:
        file, separator, test = path.partition("::")
        found = glob.iglob(file, root_dir=start, recursive=True)  # noqa: PTH207 - Path.glob refuses absolute patterns
        matches = [file] if (start / file).exists() else sorted(found)
        if must_exist and not matches:
            folder = settings.directory or "the project"
            raise UsageError(f"test.paths: there is no {path} in {folder}, or git ignores it")
        paths += [f"{match}{separator}{test}" for match in matches or [file]]
    return paths
