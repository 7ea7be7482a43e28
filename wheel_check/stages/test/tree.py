"""Makes a copy of the source in which the project's own packages are the installed wheel's."""

import re
import shutil
from pathlib import Path

from wheel_check.formats.wheel import Wheel
from wheel_check.guest.code_kinds import is_test_code
from wheel_check.host.source_layout import source_copies
from wheel_check.util.files import make_parents, remove

_TEST_FOLDER = re.compile(r"_*(\w+_)?tests?(_\w*)?")
_DEFINES_TESTS = re.compile(rb"(?m)^(?:async )?def test_|^class Test|^class \w+\(.*TestCase")


def swap_in_wheel(tree: Path, wheel: Wheel, site: Path) -> None:
    """Each source package becomes a link to the installed one.

    Test ids, `testpaths`, `pythonpath` and conftest files then mean what they mean in the checkout,
    and subprocesses get the wheel as well.
    """
    for source, root in source_copies(tree, wheel).items():
        installed = site / root
        if not installed.exists():
            continue
        if source.is_dir():
            _lend_tests(source, installed)
        make_parents(source, inside=tree)
        remove(source, inside=tree)
        source.symlink_to(installed)


def _is_for_tests(file: Path, inner: Path) -> bool:
    """By name, or else by content, since `python_files` can say anything."""
    if is_test_code(str(inner)) or any(map(_TEST_FOLDER.fullmatch, inner.parent.parts)):
        return True
    return file.suffix == ".py" and _DEFINES_TESTS.search(file.read_bytes()) is not None


def _lend_tests(source: Path, installed: Path) -> None:
    """Tests that live inside the package, with their data, where the wheel leaves them out."""
    for file in source.rglob("*"):
        inner = file.relative_to(source)
        if file.is_file() and not (installed / inner).exists() and _is_for_tests(file, inner):
            (installed / inner).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, installed / inner)
