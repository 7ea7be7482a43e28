"""Saves the libraries that exist only in the build folder, because the repair stage runs after it is removed."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from wheel_check.formats.elf import read_elf_file
from wheel_check.formats.needs import Needs
from wheel_check.host.system_libraries import system_copies
from wheel_check.stages.build.backend import Builder
from wheel_check.util.errors import Error
from wheel_check.util.files import sha256
from wheel_check.util.text import join_truncated


def save_for_grafting(
    needs: Needs, builder: Builder, package_folders: Sequence[Path], since: float, target: Path
) -> None:
    """Copy the needed libraries that the build made, and what they need in turn, to `target`.

    That includes those outside the build folder that were installed after the time `since`.
    """
    wanted = []  # each library, and the search path of the binary that needs it
    for need in needs.unmet:
        is_in_dependency = needs.likely_supplier(need) and any(any(f.rglob(need.library)) for f in package_folders)
        if not needs.supplier(need) and not is_in_dependency:
            wanted.append((need.library, needs.binaries[need.member].search_path))
    for name, search_path in wanted:  # grows during the loop
        if "/" in name or (target / name).exists():
            continue
        if (file := _locate(builder, name, search_path, since)) and (elf := read_elf_file(file)):
            target.mkdir(exist_ok=True)
            shutil.copyfile(file, target / name)
            own_path = [entry.replace("$ORIGIN", str(file.parent)) for entry in elf.search_path]
            wanted += ((library, own_path + search_path) for library in elf.needed)


def _locate(builder: Builder, name: str, search_path: list[str], since: float) -> Path | None:
    """Find a library in the build folder. Search in the loader's order, so that a mock or an old copy is not taken."""
    folders = [*search_path, *builder.variables.get("LD_LIBRARY_PATH", "").split(":")]
    for file in (*(Path(builder.tree, folder, name) for folder in folders if folder), *system_copies(name)):
        if file.is_file():
            return file if file.is_relative_to(builder.build_dir) or file.stat().st_ctime > since else None
    candidates = {sha256(file): file for file in sorted(builder.build_dir.rglob(name)) if file.is_file()}
    if len(candidates) > 1:
        places = join_truncated(str(file.relative_to(builder.build_dir)) for file in candidates.values())
        raise Error(f"the build has several different {name}: {places}", "Link with an RPATH to the one that is meant.")
    return next(iter(candidates.values()), None)
