"""Makes the runner's own packages available in an environment: the named ones and their dependencies, no others."""

from collections.abc import Iterable
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheel_check.host.pythons import Python
from wheel_check.host.requirements import accepts, applies
from wheel_check.util.errors import RunnerError


def installed(python: Python, name: str) -> Distribution | None:
    """Return the package with this name that is installed for `python`, if there is one."""
    return next(iter(distributions(name=name, path=python.path)), None)


def with_dependencies(python: Python, names: Iterable[str]) -> dict[str, Distribution]:
    """Return the installed packages for these requirements, and all that they depend on, by name."""
    queue = [Requirement(name) for name in names]  # grows during the second loop
    for requirement in queue:
        _require_installed(python, requirement)
    found: dict[str, Distribution] = {}
    followed: set[tuple[str, str]] = set()
    for requirement in queue:
        name = canonicalize_name(requirement.name)
        distribution = found.get(name) or installed(python, name)
        if distribution is None:
            continue  # images leave out wheels, such as nvidia-*, whose libraries the system has
        found[name] = distribution
        for extra in {"", *requirement.extras}:
            if (name, extra) not in followed:
                followed.add((name, extra))
                needs = map(Requirement, distribution.requires or ())
                queue += (need for need in needs if applies(need, python, extra))
    return found


def link(packages: Iterable[Distribution], folder: Path) -> None:
    """Fill `folder` with links to the packages' top-level files and folders.

    The folder must lie outside site-packages: there an installer would write through the links.
    """
    for distribution in packages:
        site = Path(str(distribution.locate_file("")))
        for name in sorted(_top_level_names(distribution)):
            if (site / name).exists() and not (folder / name).is_symlink():
                (folder / name).symlink_to(site / name)


def _require_installed(python: Python, requirement: Requirement) -> None:
    name = canonicalize_name(requirement.name)
    distribution = installed(python, name)
    if distribution and accepts(requirement, distribution.version):
        return
    has = f"{name} {distribution.version}" if distribution else f"no {name}"
    hint = "Install it there, or name the Python that has it with --python."
    raise RunnerError(f"host-packages asks for {requirement}, but {python.executable} has {has}", hint)


def _top_level_names(distribution: Distribution) -> set[str]:
    """Return the names that a package may have in site-packages. System packages often have no RECORD."""
    names = {file.parts[0] for file in distribution.files or ()}
    for line in (distribution.read_text("top_level.txt") or "").split():
        if module := line.partition("/")[0]:
            names |= {module, f"{module}.py"}
    if metadata_folder := getattr(distribution, "_path", None):
        names.add(metadata_folder.name)
    return names - {"..", "/", "__pycache__"}
