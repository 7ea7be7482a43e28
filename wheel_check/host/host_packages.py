"""Lends the runner's own packages to an environment: those named, and what they need, and no others."""

from collections.abc import Iterable
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheel_check.host.pythons import Python
from wheel_check.host.requirements import accepts, applies
from wheel_check.util.errors import RunnerError


def installed(python: Python, name: str) -> Distribution | None:
    return next(iter(distributions(name=name, path=python.path)), None)


def with_dependencies(python: Python, names: Iterable[str]) -> dict[str, Distribution]:
    found: dict[str, Distribution] = {}
    asked = [Requirement(name) for name in names]
    queue, followed = list(asked), set[tuple[str, str]]()
    for requirement in queue:
        name = canonicalize_name(requirement.name)
        distribution = found.get(name) or installed(python, name)
        if requirement in asked and not (distribution and accepts(requirement, distribution.version)):
            has = f"{name} {distribution.version}" if distribution else f"no {name}"
            hint = "Install it there, or name the Python that has it with --python."
            raise RunnerError(f"host-packages asks for {requirement}, but {python.executable} has {has}", hint)
        if distribution is None:
            continue  # images drop wheels, such as nvidia-*, whose libraries the system has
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
        listed = {file.parts[0] for file in distribution.files or ()}
        top_level = {name.partition("/")[0] for name in (distribution.read_text("top_level.txt") or "").split()}
        declared = {name + end for name in top_level - {""} for end in ("", ".py")}
        own_metadata = getattr(distribution, "_path", site).name
        for name in sorted({*listed, *declared, own_metadata} - {"..", "/", "__pycache__"}):
            if (site / name).exists() and not (folder / name).is_symlink():
                (folder / name).symlink_to(site / name)
