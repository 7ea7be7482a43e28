"""Loaded into every Python of the test environment, so that the wheel's code sees no more than a user has.

site-packages holds exactly the wheel, and the tests run in a copy of the project. The two guards decide by who is
asking: the tests may use all of the project, and for the wheel's code it does not exist.
"""

from .file_guard import FileGuard
from .import_guard import ImportGuard
from .provenance import Provenance
from .view import View

view = View()
provenance = Provenance(view)
_imports = ImportGuard(view, provenance)
_imports.install()
FileGuard(view, provenance, _imports).install()
