"""Selects the modules and binaries of a wheel that are meant to be imported or loaded on this Python."""

import re
from collections.abc import Iterable
from pathlib import Path

from packaging.utils import canonicalize_name

from wheel_check.formats.elf import Elf
from wheel_check.formats.modules import module_name, roots_among, with_packages
from wheel_check.formats.platforms import native_binaries
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.guest.code_kinds import is_test_code
from wheel_check.stages.smoke.sources import Sources, is_by_product
from wheel_check.util.text import matches

_TEMPLATE_FOLDER = re.compile(r"(.*_)?templates?_*|cookiecutter.*|skeleton")
_TEMPLATE_FILE = re.compile(r"(.*_)?(template|tmpl)(_.*)?\.py")
_EXAMPLE_FOLDER = re.compile(r"_*(examples?|demos|benchmarks|docs|Tests)")


def binaries_for_this_python(wheel: Wheel, site: Path) -> dict[str, Elf]:
    """Return the binaries for this machine, without the builds of an extension module for other Pythons."""
    version = site.parent.name.removeprefix("python").replace(".", "")  # such as 313t
    tags = {member: tag for member, tag in wheel.extensions.items() if tag.startswith("cpython-")}
    own = {member for member, tag in tags.items() if tag.startswith(f"cpython-{version}-")}
    have_own_build = set(map(module_name, own))
    others = {member for member in tags.keys() - own if module_name(member) in have_own_build}
    return {member: elf for member, elf in native_binaries(wheel).items() if member not in others}


def extension_modules(sources: Sources, binaries: dict[str, Elf]) -> dict[str, str]:
    """Return module -> member. Those among the tests are left out: their package may need the tests' dependencies."""
    members = [member for member in sources.wheel.extensions if member in binaries and not is_test_code(member)]
    return {module: member for member in members if (module := sources.module_of(member))}


def is_named_like_project(root: str, wheel: Wheel) -> bool:
    """Return whether the project's name starts with the name of this top-level package."""
    return canonicalize_name(wheel.metadata.name).startswith(canonicalize_name(root))


def is_template_or_example(path: str) -> bool:
    """Return whether a file's path shows that it need not be valid code."""
    *folders, name = path.split("/")
    in_folder = any(_TEMPLATE_FOLDER.fullmatch(folder) or _EXAMPLE_FOLDER.fullmatch(folder) for folder in folders[1:])
    return in_folder or bool(_TEMPLATE_FILE.fullmatch(name))


def ordered_roots(sources: Sources, extensions: dict[str, str]) -> list[str]:
    """Return the top-level packages and modules. The one that is named like the project comes first."""
    wheel, binaries = sources.wheel, {*sources.wheel.extensions, *extensions.values()}
    files = [sources.import_path(name) for name in wheel.names if name.endswith(".py") or name in binaries]
    roots = [root.replace("/", ".") for root in roots_among(files)]
    own = {root for root in roots if is_named_like_project(root, wheel)}
    kept = [root for root in roots if root in own or not is_by_product(root)]
    return sorted(kept, key=lambda root: (root in extensions, root not in own))


def python_modules(sources: Sources, roots: list[str], skipped: Iterable[str]) -> list[str]:
    """Return the Python modules in these packages, without templates, examples and those that match `skipped`."""
    packages, found = set(roots), []
    for module in sorted(sources.files):
        names = with_packages(module)  # importing a module imports all of these
        if packages.isdisjoint(names) or any(matches(pattern, name) for pattern in skipped for name in names):
            continue
        folders = [name for name in names[1:] if name != module or sources.is_package(name)]
        is_build_script = module.rpartition(".")[2] == "setup"
        if not is_build_script and not any(_holds_no_library_code(folder, sources) for folder in folders):
            found.append(module)
    return found


def python_scripts(wheel: Wheel, site: Path) -> list[str]:
    """Return the members that are installed as commands, and are written in Python."""
    commands = [member for member in wheel.names if installed_path(member).startswith("../../../bin/")]
    return [member for member in commands if _is_python(site / installed_path(member))]


def _is_python(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        first, second = file.readline(1000), file.readline(1000)
    # Installers write "#!/bin/sh" and an `exec` line where the path of Python is too long for a shebang.
    return path.suffix == ".py" or bool(re.match(rb"#!.*python", first)) or second.startswith(b"'''exec' ")


def _holds_no_library_code(folder: str, sources: Sources) -> bool:
    name = folder.rpartition(".")[2]
    is_template_engine = name.endswith("template") and sources.is_package(folder)
    return bool(_EXAMPLE_FOLDER.fullmatch(name) or _TEMPLATE_FOLDER.fullmatch(name)) and not is_template_engine
