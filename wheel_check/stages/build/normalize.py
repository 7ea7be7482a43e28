"""Rewrites the backend's output under its final name, so that it depends only on the commit and the toolchain."""

import posixpath
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from wheel_check.config.identity import Identity, pyproject_for
from wheel_check.formats.elf import Elf
from wheel_check.formats.metadata import with_identity
from wheel_check.formats.repack import Content, extract
from wheel_check.formats.sdist import Sdist, repack_sdist
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.formats.zip import Archive
from wheel_check.host.compilers import Launcher
from wheel_check.host.patching import blank_nvcc_names, set_search_path
from wheel_check.host.pythons import Python
from wheel_check.run.folder import Folder
from wheel_check.run.record import Artifact
from wheel_check.util.errors import FormatError

_LARGEST_SETTINGS = 1 << 20  # a larger file is data or code, and does not record the compiler
_ANY_DEEP_FOLDER = "/a/b/c/d"  # lets `relpath` handle members that install above site-packages


@dataclass(frozen=True)
class Normalizer:
    """Writes the built files into the run folder."""

    folder: Folder
    build_dir: Path
    python: Python
    epoch: int
    launcher: Launcher

    @property
    def package_folders(self) -> tuple[Path, Path]:
        """The two folders in which the build environment has its packages."""
        return self.python.site_packages(self.build_dir / "env"), self.build_dir / "env/host-packages"

    def write_wheel(self, wheel: Wheel, wanted: Identity, repack: Callable[..., str]) -> Artifact:
        """Let `repack` write the wheel under the wanted name and version, and return its entry for the record."""
        changes = self._binaries_without_build_traces(wheel) | self._texts_without_shims(wheel)
        name, stem = wheel.path.name, ""
        if wanted != Identity(wheel.metadata.name, wheel.metadata.version):
            changes[f"{wheel.dist_info}/METADATA"] = with_identity(wheel.texts["METADATA"], wanted.name, wanted.version)
            name, stem = f"{wanted.stem}-{name.split('-', 2)[2]}", wanted.stem
        target = self.folder.new_file(name)
        return self.folder.register(target, repack(wheel, target, epoch=self.epoch, changes=changes, stem=stem))

    def write_sdist(self, sdist: Sdist, own: Identity, wanted: Identity, backend: str) -> Path | None:
        """Write the sdist and return its path. Return None if it cannot be made to build under the wanted identity."""
        changes = {}
        if wanted != own:
            pyproject = pyproject_for(sdist.texts.get(f"{sdist.top}/pyproject.toml", b""), own, wanted)
            # Most backends find the package by the project's name, and would find nothing under another name.
            can_rename = backend.startswith(("setuptools", "mesonpy"))
            if pyproject is None or (wanted.name != own.name and not can_rename):
                return None
            info = with_identity(sdist.pkg_info, wanted.name, wanted.version)
            changes = {"PKG-INFO": info, "pyproject.toml": pyproject}
        target = self.folder.new_file(f"{wanted.stem}.tar.gz")
        repack_sdist(sdist.path, target, epoch=self.epoch, changes=changes)
        return target

    def _binaries_without_build_traces(self, wheel: Wheel) -> dict[str, Content]:
        """Return the binaries that had to be changed, without the build's paths and nvcc's process ids."""
        changes: dict[str, Content] = {}
        with Archive(wheel.path) as source:
            for number, member in enumerate(source.members):
                elf = wheel.binaries.get(member.name)
                if not elf or elf.damage:
                    continue
                search_path = self._portable_search_path(member.name, elf)
                if search_path == elf.search_path and not elf.fatbins:
                    continue
                place = self.build_dir / "tmp" / f"binary-{number}"
                file = wheel.unpacked.get(member.name) or extract(source, member, place)
                if elf.fatbins and blank_nvcc_names(file, elf):
                    changes[member.name] = file
                if search_path != elf.search_path:
                    log = self.folder.log("build")
                    set_search_path([file], search_path, is_runpath=elf.runpath is not None, log=log)
                    changes[member.name] = file
        return changes

    def _texts_without_shims(self, wheel: Wheel) -> dict[str, Content]:
        """Return the text files in which the build recorded a compiler's shim, with the real compiler instead."""
        changes: dict[str, Content] = {}
        with Archive(wheel.path) as source:
            for member in source.members:
                if member.name in wheel.binaries or member.size > _LARGEST_SETTINGS:
                    continue
                with suppress(FormatError):  # the audit reports it
                    text = source.read(member)
                    if b"\0" not in text and (changed := self.launcher.with_real_paths(text)) != text:
                        changes[member.name] = changed
        return changes

    def _portable_search_path(self, member: str, elf: Elf) -> list[str]:
        """Make entries into the build's packages relative to $ORIGIN, and drop other entries into the build folder."""
        # The Pythons of pyenv and GitHub add their own lib folder to every extension, where it is rarely needed.
        python_lib = Path(self.python.stdlib).parent
        needs_python_lib = any((python_lib / library).exists() for library in elf.needed)
        origin = posixpath.join(_ANY_DEEP_FOLDER, posixpath.dirname(installed_path(member)))
        portable = []
        for entry in elf.search_path:
            path = Path(posixpath.normpath(entry))
            if site := next(filter(path.is_relative_to, self.package_folders), None):
                portable.append("$ORIGIN/" + posixpath.relpath(f"{_ANY_DEEP_FOLDER}/{path.relative_to(site)}", origin))
            elif not path.is_relative_to(self.build_dir) and (path != python_lib or needs_python_lib):
                portable.append(entry)
        return portable if portable == elf.search_path else list(dict.fromkeys(portable))
