"""Saves libraries that exist only in the workshop, since the repair stage runs after it has gone."""

import shutil
from pathlib import Path

from wheel_check.building.backend import Builder
from wheel_check.errors import Error
from wheel_check.folder import sha256
from wheel_check.formats.elf import read_elf_file
from wheel_check.formats.wheel import Wheel
from wheel_check.host.system_libraries import is_installed
from wheel_check.rules.link import Needs
from wheel_check.text import some


def keep_for_grafting(builder: Builder, wheel: Wheel) -> None:
    needs, kept = Needs(wheel, builder.run.config), builder.run.folder.graft
    wanted = [
        (need.library, wheel.binaries[need.member].search_path)
        for need in needs.unmet
        if not needs.supplier(need)
        and not (needs.likely_supplier(need) and any(any(site.rglob(need.library)) for site in builder.sites))
    ]
    for name, search_path in wanted:
        if "/" in name or (kept / name).exists():
            continue
        if (file := _locate(builder, name, search_path)) and (elf := read_elf_file(file)):
            kept.mkdir(exist_ok=True)
            shutil.copyfile(file, kept / name)
            own_path = [entry.replace("$ORIGIN", str(file.parent)) for entry in elf.search_path]
            wanted += ((library, own_path + search_path) for library in elf.needed)


def _locate(builder: Builder, name: str, search_path: list[str]) -> Path | None:
    """In the loader's order, so that a mock or an old copy of the same name is never taken instead."""
    folders = [*search_path, *builder.variables.get("LD_LIBRARY_PATH", "").split(":")]
    for file in (Path(builder.tree, folder, name) for folder in folders if folder):
        if file.is_file():
            return file if file.is_relative_to(builder.shop) else None
    if is_installed(name, []):
        return None
    candidates = {sha256(file): file for file in sorted(builder.shop.rglob(name)) if file.is_file()}
    if len(candidates) > 1:
        places = some(str(file.relative_to(builder.shop)) for file in candidates.values())
        raise Error(f"the build has several different {name}: {places}", "Link with an RPATH to the one that is meant.")
    return next(iter(candidates.values()), None)
