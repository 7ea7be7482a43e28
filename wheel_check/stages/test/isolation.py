"""Installs the guards of guest/isolation_hook.py, and gives them the layout of the wheel and the project."""

import marshal
import os
from collections.abc import Iterable
from pathlib import Path

from packaging.utils import canonicalize_name

from wheel_check.config.schema import Allow
from wheel_check.formats.modules import module_name, with_packages
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.guest.channel import Layout
from wheel_check.guest.view import LAYOUT_FILE
from wheel_check.host.venv import GUEST_PACKAGE, Environment
from wheel_check.stages.test import rules
from wheel_check.stages.test.observations import uses_file
from wheel_check.stages.test.tree import Tree, package_roots
from wheel_check.util.text import matches

_MARSHAL_VERSION = 4  # every supported Python reads it


def install_guards(
    environment: Environment, wheel: Wheel, tree: Tree, scratch: Path, names: Iterable[str], waivers: Iterable[Allow]
) -> Path:
    """Make every Python of the environment load the guards. Return the file that they report to.

    `names` are those of the project.
    """
    site = environment.site_packages
    observations, empty_folder = scratch / "observations", scratch / "empty"
    observations.touch()
    uses_file(observations).touch()
    empty_folder.mkdir()
    roots = package_roots(wheel)
    paths = [path for path in map(installed_path, wheel.names) if path not in tree.shipped_tests]
    tops = {root.partition("/")[0] for root in roots}
    modules = {module_name(path) for path in paths if path.partition("/")[0].partition(".")[0] in tops} - {""}
    layout: Layout = {
        "environment": str(environment.path),
        "site": str(site),
        "copy": str(tree.copy),
        "project": str(tree.project),
        "start": str(tree.start),
        "files": _by_inode(paths, site),
        "shipped_tests": tree.shipped_tests,
        "sources": {installed: str(source) for installed, source in tree.sources.items()},
        "packages": roots,
        "modules": modules,
        "packages_and_namespaces": {package for module in modules for package in with_packages(module)},
        # In a monorepo, a dependency's source may lie beside the project's. Users get the installed one.
        "top_names": tops | set(map(_as_module, wheel.metadata.required)),
        "project_names": set(map(_as_module, names)),
        "waived_files": _waived_files(tree, waivers),
        "observations": str(observations),
        "empty_folder": str(empty_folder),
    }
    (site / GUEST_PACKAGE / LAYOUT_FILE).write_bytes(marshal.dumps(dict(layout), _MARSHAL_VERSION))
    # Python runs .pth files in the order of their names, and the wheel may have one of its own.
    (site / "!wheel-check-isolation.pth").write_text(f"import {GUEST_PACKAGE}.isolation_hook\n")
    return observations


def _by_inode(paths: list[str], site: Path) -> dict[tuple[int, int], str]:
    """Return the files by device and inode, so that a guard recognises them under any name with one system call."""
    files = {}
    for path in paths:
        if (site / path).is_file():
            status = (site / path).stat()
            files[status.st_dev, status.st_ino] = path
    return files


def _as_module(project: str) -> str:
    return canonicalize_name(project).replace("-", "_")


def _waived_files(tree: Tree, waivers: Iterable[Allow]) -> set[str]:
    """Return the files and folders that a waiver makes visible to the wheel's code."""
    patterns = [waiver.where for waiver in waivers if waiver.rule == rules.FILE_HIDDEN.id]
    if not patterns:
        return set()
    names = (os.path.relpath(path, tree.project) for path in tree.copy.rglob("*"))
    return {name for name in names if any(matches(pattern, name) for pattern in patterns)}
