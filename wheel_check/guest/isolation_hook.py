"""Loaded into every Python of the test environment, so that the wheel's code sees no more than a user has.

site-packages holds exactly the wheel, and the tests run in a copy of the project. The two guards decide by who is
asking: the tests may use all of the project, and for the wheel's code it does not exist.
"""

import atexit
from _io import FileIO

from .file_guard import FileGuard
from .import_guard import ImportGuard
from .provenance import Provenance
from .view import View


def _report_libraries() -> None:
    """Report the files of machine code that this process has loaded."""
    try:
        with FileIO("/proc/self/maps") as maps:
            rows = [line.split(maxsplit=5) for line in maps.readall().decode(errors="replace").splitlines()]
    except OSError:
        return
    view.report("LoadedLibraries", paths=sorted({row[5] for row in rows if len(row) > 5 and "x" in row[1]}))


view = View()
atexit.register(_report_libraries)
provenance = Provenance(view)
_imports = ImportGuard(view, provenance)
_imports.install()
FileGuard(view, provenance, _imports).install()
