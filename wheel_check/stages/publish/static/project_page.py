"""Works out the next state of a project's page from the old page and the files in the project's folder."""

import hashlib
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from email.parser import BytesHeaderParser
from pathlib import Path
from urllib.parse import quote

from wheel_check.formats.release_files import release_of
from wheel_check.formats.sdist import read_sdist
from wheel_check.stages.publish.destination import Upload
from wheel_check.stages.publish.static.keep import expired
from wheel_check.stages.publish.static.listing import Attributes, Listing
from wheel_check.util.errors import FormatError

CHANNEL = "data-wheel-check-channel"  # on each link that wheel-check wrote
_UNKNOWN = "unknown"


@dataclass
class PageChange:
    """A project's new page, and the files to delete once it has been written."""

    page: bytes = b""
    removing: set[str] = field(default_factory=set)
    lost: set[str] = field(default_factory=set)  # our own files that another job has removed meanwhile


def core_metadata(path: Path) -> bytes:
    """Return a wheel's METADATA, or an sdist's PKG-INFO."""
    if path.name.endswith(".tar.gz"):
        return read_sdist(path).pkg_info
    try:
        with zipfile.ZipFile(path) as archive:
            end = ".dist-info/METADATA" if path.suffix == ".whl" else "/PKG-INFO"
            names = [name for name in archive.namelist() if name.endswith(end) and name.count("/") == 1]
            if len(names) != 1:
                raise FormatError(f"it has {len(names)} metadata files")
            return archive.read(names[0])
    except zipfile.BadZipFile as error:
        raise FormatError(str(error)) from None


def link_for(upload: Upload, metadata: bytes) -> Attributes:
    """Return the attributes of the link to a new file."""
    link: Attributes = {"href": f"{quote(upload.path.name)}#sha256={upload.sha256}"}
    if requires_python := " ".join(str(BytesHeaderParser().parsebytes(metadata).get("Requires-Python", "")).split()):
        link["data-requires-python"] = requires_python
    if upload.path.suffix == ".whl":  # PEP 714 renamed the attribute, and older installers know only the old name
        stated = f"sha256={hashlib.sha256(metadata).hexdigest()}"
        link |= {"data-core-metadata": stated, "data-dist-info-metadata": stated}
    return link | {CHANNEL: upload.channel}


def links_to_found(project: str, names: Collection[str], folder: str = "") -> dict[str, Attributes]:
    """Return links to the project's files among these, from the oldest. They have no hash, as that takes a download."""
    found = sorted((release[1], name) for name in names if (release := release_of(name)) and release[0] == project)
    return {name: {"href": folder + quote(name), CHANNEL: _UNKNOWN} for _, name in found}


def next_page(
    project: str, page: Listing, stored: Collection[str], ours: Mapping[str, Attributes], keep: int | None
) -> PageChange:
    """Return the page with our links, with links to stored files that it lacks, and without old nightlies.

    `stored` must have been listed after `page` was read. A file that is being removed stays noted in the page until it
    is gone, so that no other job finds it and links to it again, and so that any job can finish the removal.
    """
    found = links_to_found(project, stored)
    removing = page.removing & found.keys()
    present = found.keys() - removing
    known = page.links.keys() | ours.keys()
    dead = {name for name, link in page.links.items() if _is_own_link_to(name, link) and name not in present}
    put = {name: link for name, link in found.items() if name in present and name not in known}
    for name, link in ours.items():
        if name in present and (merged := _merged(page.links.get(name), link)) != page.links.get(name):
            put[name] = merged
    if keep:
        channels = {name: link.get(CHANNEL) or "" for name, link in (page.links | put).items() if name in present}
        removing |= expired(channels, keep, ours)
    put = {name: link for name, link in put.items() if name not in removing}
    lost = {name for name in ours if name not in present}
    return PageChange(page.edited(put=put, drop=dead | removing, removing=removing), removing, lost)


def _is_own_link_to(name: str, link: Attributes) -> bool:
    """Return whether wheel-check wrote this link, to a file in the project's folder."""
    return CHANNEL in link and (link["href"] or "").partition("#")[0] == quote(name)


def _merged(old: Attributes | None, new: Attributes) -> Attributes:
    """Return the link for a file that may be listed already. A yank stays, and a release never becomes a nightly."""
    if old is None:
        return new
    if new[CHANNEL] == "nightly" and old.get(CHANNEL) not in ("nightly", _UNKNOWN):
        return old
    return old | new
