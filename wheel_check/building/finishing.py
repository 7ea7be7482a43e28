"""Turns the backend's output into files that depend on the commit and the toolchain alone."""

import posixpath
from collections.abc import Iterator
from pathlib import Path

from wheel_check.building.backend import Builder
from wheel_check.building.binaries import blank_nvcc_names, set_search_path
from wheel_check.building.epoch import epoch_of
from wheel_check.building.leftovers import keep_for_grafting
from wheel_check.files import remove
from wheel_check.findings import Finding
from wheel_check.formats.elf import Elf
from wheel_check.formats.metadata import Metadata, with_identity
from wheel_check.formats.repack import Content, extract, repack
from wheel_check.formats.sdist import read_sdist, repack_sdist
from wheel_check.formats.wheel import Wheel, installed_path, read_wheel
from wheel_check.formats.zip import Archive
from wheel_check.identity import Identity, nightly, pyproject_for
from wheel_check.rules import archive
from wheel_check.rules import build as rules
from wheel_check.rules.elf import linux_platforms
from wheel_check.run import Run


def finish(run: Run, builder: Builder, built: list[Path]) -> Iterator[Finding]:
    run.folder.dist.mkdir(exist_ok=True)
    for file in built:
        yield from (_wheel if file.suffix == ".whl" else _sdist)(run, builder, file)


def _identities(run: Run, builder: Builder, metadata: Metadata) -> tuple[Identity, Identity]:
    """As built, and as wanted."""
    built, settings = Identity(metadata.name, metadata.version), run.config.nightly
    run.record.project = (builder.own or built).name
    if not run.has_nightly_identity:
        return built, built
    return built, builder.wanted or nightly(settings, built, run.record)


def _wheel(run: Run, builder: Builder, file: Path) -> Iterator[Finding]:
    wheel = read_wheel(file, hashed=False)
    if faults := archive.check_safety(wheel):
        yield from faults
        return
    built, wanted = _identities(run, builder, wheel.metadata)
    builder.made_binaries |= bool(wheel.binaries)
    changes = _without_build_traces(run, builder, wheel)
    name, stem = file.name, ""
    if wanted != built:
        changes[f"{wheel.dist_info}/METADATA"] = with_identity(wheel.texts["METADATA"], wanted.name, wanted.version)
        name, stem = f"{wanted.stem}-{file.name.split('-', 2)[2]}", wanted.stem
    remove(run.folder.dist / name, inside=run.folder.path)
    repack(file, run.folder.dist / name, epoch=epoch_of(run), changes=changes, stem=stem)
    run.record.wheels.append(run.folder.admit(run.folder.dist / name))
    if linux_platforms(wheel) and wheel.binaries:
        keep_for_grafting(builder, wheel)


def _without_build_traces(run: Run, builder: Builder, wheel: Wheel) -> dict[str, Content]:
    changes: dict[str, Content] = {}
    with Archive(wheel.path) as source:
        for number, member in enumerate(source.members):
            if not (elf := wheel.binaries.get(member.name)) or elf.damage:
                continue
            entries = _portable_entries(builder, member.name, elf)
            if entries != elf.search_path or elf.fatbins:
                file = extract(source, member, builder.shop / "tmp" / f"binary-{number}")
                if (elf.fatbins and blank_nvcc_names(file, elf)) or entries != elf.search_path:
                    changes[member.name] = file
                if entries != elf.search_path:
                    set_search_path(file, entries, is_runpath=elf.runpath is not None, log=run.log("build"))
    return changes


def _portable_entries(builder: Builder, member: str, elf: Elf) -> list[str]:
    """An entry into the build's site-packages becomes relative; any other into the workshop goes."""
    # pyenv's and GitHub's Pythons add their own lib folder to every extension, where it is rarely needed.
    pythons_own = Path(builder.python.stdlib).parent
    is_superfluous = not any((pythons_own / library).exists() for library in elf.needed)
    portable, entries = [], elf.search_path
    for entry in entries:
        path = Path(posixpath.normpath(entry))
        if site := next(filter(path.is_relative_to, builder.sites), None):
            origin = posixpath.dirname(installed_path(member))
            portable.append("$ORIGIN/" + posixpath.relpath(f"/a/b/c/d/{path.relative_to(site)}", f"/a/b/c/d/{origin}"))
        elif not path.is_relative_to(builder.shop) and not (path == pythons_own and is_superfluous):
            portable.append(entry)
    return entries if portable == entries else list(dict.fromkeys(portable))


def _sdist(run: Run, builder: Builder, file: Path) -> Iterator[Finding]:
    sdist = read_sdist(file)
    info = sdist.texts.get(f"{sdist.top}/PKG-INFO", b"")
    built, wanted = _identities(run, builder, Metadata(info))
    changes = {}
    if wanted != builder.own and (builder.own or wanted != built):
        pyproject = pyproject_for(sdist.texts.get(f"{sdist.top}/pyproject.toml", b""), builder.own or built, wanted)
        # Most backends find the package by the project's name, and would find nothing under another.
        backend = run.project.setting("build-system", "build-backend") or "setuptools"
        is_renamed = wanted.name != (builder.own or built).name
        if pyproject is None or (is_renamed and not backend.startswith(("setuptools", "mesonpy"))):
            yield rules.SDIST_LEFT_OUT.at(file.name, f"it cannot be made to build as {wanted.name} {wanted.version}")
            return
        changes = {"PKG-INFO": with_identity(info, wanted.name, wanted.version), "pyproject.toml": pyproject}
    target = run.folder.dist / f"{wanted.stem}.tar.gz"
    remove(target, inside=run.folder.path)
    repack_sdist(file, target, epoch=epoch_of(run), changes=changes)
    run.record.sdists.append(run.folder.admit(target))
