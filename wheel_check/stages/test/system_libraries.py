"""Finds the system's libraries that the wheel opened during the tests.

They cannot be withheld like those on LD_LIBRARY_PATH, and smoke sees only those that an import opens.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from wheel_check.formats.elf import read_elf_file
from wheel_check.formats.libraries import family_of
from wheel_check.formats.modules import module_name
from wheel_check.formats.platforms import linux_platforms
from wheel_check.formats.policy import Platform
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.guest.code_kinds import is_test_code
from wheel_check.host.library_names import base_name, linked_by, named_by
from wheel_check.host.system_libraries import system_copies
from wheel_check.host.venv import Environment
from wheel_check.run.findings import Finding
from wheel_check.stages.test import rules
from wheel_check.stages.test.observations import LoadedLibraries, Observation

_MAY_DO_WITHOUT = re.compile(rb"\bexcept\s*(:|[^:]*\b(OS|Environment|IO)Error|[^:]*Exception)|suppress|find_library")


def check_system_libraries(
    observations: Iterable[Observation], wheel: Wheel, environment: Environment, reported: str, excluded: Sequence[str]
) -> Iterator[Finding]:
    """Report each that the wheel names and no loaded binary links to.

    `reported` is the text of earlier findings. `excluded` are patterns of libraries that users install themselves.
    """
    processes = [set(map(Path, each.paths)) for each in observations if isinstance(each, LoadedLibraries)]
    from_system = _from_system({path for loaded in processes for path in loaded}, wheel, environment)
    if not from_system:
        return
    code = [name for name in wheel.names if name in wheel.binaries or (name.endswith(".py") and not is_test_code(name))]
    site = environment.site_packages
    names = {member: named_by(site / installed_path(member), wheel.binaries.get(member)) for member in code}
    links = cache(linked_by)
    for path, soname in sorted(from_system.items()):
        library = base_name(soname)
        users = [member for member in code if library in names[member]]
        if not users or f"takes {soname} " in reported:
            continue
        if any(path in loaded and not any(library in links(other) for other in loaded) for loaded in processes):
            message = f"it names {soname}, which the tests took from this machine, at {path}"
            is_users_own = family_of(soname) in ("cuda", "rocm") or any(fnmatchcase(soname, each) for each in excluded)
            needs_it = [] if is_users_own else [user for user in users if _cannot_do_without(library, user, code, site)]
            yield rules.HOST_LIBRARY.at([*needs_it, *users][0], message, severity="error" if needs_it else "warning")


def _cannot_do_without(library: str, member: str, code: list[str], site: Path) -> bool:
    """Return whether a Python file loads a library by name, and neither it nor a module that uses it has a fallback."""
    sources = {name: (site / installed_path(name)).read_bytes() for name in code if name.endswith(".py")}
    load = rf"""\b(CDLL|LoadLibrary|dlopen)\(\s*["']{re.escape(library)}\.so""".encode()
    module = re.compile(rf"\b{re.escape(module_name(member).rpartition('.')[2])}\b".encode())
    callers = (source for name, source in sources.items() if name == member or module.search(source))
    return bool(re.search(load, sources.get(member, b""))) and not any(map(_MAY_DO_WITHOUT.search, callers))


def _from_system(paths: set[Path], wheel: Wheel, environment: Environment) -> dict[Path, str]:
    """Return path -> soname, for the libraries in the loader's own folders that a user need not have."""
    platform = next(iter(linux_platforms(wheel)), Platform("linux", (), ""))
    families = ("driver", "python", "cuda", "rocm") if environment.host_packages.exists() else ("driver", "python")
    found = {}
    for path in paths:
        is_candidate = path.name.startswith("lib") and family_of(path.name) not in families
        if is_candidate and not path.is_relative_to(environment.path) and path.is_file():
            elf = read_elf_file(path)
            soname = (elf and elf.soname) or path.name
            if not platform.provides(soname) and path in map(Path.resolve, system_copies(soname)):
                found[path] = soname
    return found
