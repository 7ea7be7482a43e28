"""The static index as a destination. Files are written first and pages last, so that no link is ever broken."""

import os
import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import IO
from urllib.parse import quote, unquote, urlsplit

from wheel_check.formats.release_files import release_of
from wheel_check.stages.publish.client import within
from wheel_check.stages.publish.destination import (
    LONG,
    RETRY_HINT,
    Destination,
    InstallSource,
    Result,
    Timeouts,
    Upload,
)
from wheel_check.stages.publish.index_server import read_only_index
from wheel_check.stages.publish.pages import Link, Links, link_of
from wheel_check.stages.publish.rules import conflict
from wheel_check.stages.publish.static.folder import FolderStore
from wheel_check.stages.publish.static.listing import Attributes, Listing
from wheel_check.stages.publish.static.project_page import (
    CHANNEL,
    PageChange,
    core_metadata,
    link_for,
    links_to_found,
    next_page,
)
from wheel_check.stages.publish.static.serving import serve_store
from wheel_check.stages.publish.static.store import PAGE, Store
from wheel_check.util import console
from wheel_check.util.errors import Error, FormatError, RunnerError, as_own_error
from wheel_check.util.text import join_truncated

_METADATA = ".metadata"


@dataclass(frozen=True)
class StaticIndex(Destination):
    """An index at `location`, which is an absolute path or an s3:// URL, with no slash at its end."""

    location: str
    timeout: float
    keep: int | None = None
    public_url: str = field(default="", repr=False)  # where a web server serves it, if that is known

    @property
    def name(self) -> str:
        """The folder or the s3:// URL."""
        return self.location

    def files(self, project: str, timeouts: Timeouts = LONG) -> Links:
        """Return the files on the project's page and on its copy. One that is only stored is not published yet."""

        def read(store: Store) -> Links:
            base = f"file://{quote(posixpath.join(store.root, project))}/"
            page, copy = store.read_page(f"{project}/"), store.read_page_copy(f"{project}/")
            links = self._project_page(store, project, page).links
            seen = links if copy in (None, page) else self._project_page(store, project, copy).links
            return {name: link_of(base, links[name]) for name in links_to_found(project, links) if name in seen}

        return self._read(read, timeouts)

    def unlisted_hash(self, project: str, name: str, timeouts: Timeouts = LONG) -> str:
        """Return the hash of the stored file with this name, or ""."""
        return self._read(lambda store: store.sha256(f"{project}/{name}"), timeouts._replace(deadline=self.timeout))

    def read(self, file: Link, reader: Callable[[IO[bytes]], Result], timeouts: Timeouts = LONG) -> Result:
        """Call `reader` with a stored file, or with one on another server that the page links to."""
        url = urlsplit(file.url)
        if url.scheme != "file":
            return read_only_index(file.url, self.timeout).read(file, reader, timeouts)

        def read(store: Store) -> Result:
            with store.open(posixpath.relpath(unquote(url.path), store.root)) as stream:
                return reader(stream)

        return self._read(read, timeouts._replace(deadline=self.timeout))

    @contextmanager
    def install_source(self, project: str) -> Iterator[InstallSource]:
        """Yield the public URL, or the folder's URL, or one on loopback that reads the bucket with our credentials."""
        if self.public_url:
            yield InstallSource(self.public_url)
        elif self._is_s3:
            with serve_store(self._store(LONG)) as url:
                direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
                yield InstallSource(url, {"no_proxy": direct if direct == "*" else f"127.0.0.1,{direct}"})
        else:
            yield InstallSource(f"{Path(self.location).as_uri()}/")

    def check_ready(self) -> None:
        """Raise an error if there are no credentials, the folder cannot be written, or the root page is unusable."""

        def check(store: Store) -> None:
            store.check_writable()
            self._parse("", store.read_page("") or b"")

        self._read(check, LONG)

    def send(self, uploads: Sequence[Upload], log: Path) -> None:
        """Publish the files. Those that are listed are taken too, since an earlier upload may have left work undone."""
        if removed := self.publish(uploads):
            console.print_status(f"[upload] removed the old nightlies {join_truncated(sorted(removed))}")

    def publish(self, uploads: Sequence[Upload]) -> set[str]:
        """Store the files, list them, and delete old nightlies. Return the names of those."""
        try:
            store = self._store(LONG)
            links: dict[str, dict[str, Attributes]] = {_project_of(upload.path.name): {} for upload in uploads}
            for upload in uploads:
                project = _project_of(upload.path.name)
                if not upload.is_listed or self._belongs_in_folder(store, project, upload.path.name):
                    links[project][upload.path.name] = _store_file(store, project, upload)
            changes = {project: self._update_page(store, project, ours) for project, ours in links.items()}
            store.update_page("", partial(self._next_root_page, store, links.keys()))
            for project, change in changes.items():
                self._delete(store, project, change)
                _report_lost(change.lost, links[project])
        except OSError as error:
            raise RunnerError(f"cannot write to {self.location}: {as_own_error(error)}", RETRY_HINT) from None
        return {name for change in changes.values() for name in change.removing}

    def copy_to(self, folder: Path, uploads: Sequence[Upload], timeouts: Timeouts) -> None:
        """Copy what these uploads would meet into an empty folder. Empty files stand for the published ones.

        Files with the names of the uploads are left out, since a conflict is reported by the comparison.
        """
        names = {upload.path.name for upload in uploads}

        def read(store: Store) -> dict[str, bytes]:
            copies = {PAGE: self._next_root_page(store, (), store.read_page(""))}
            for project in set(map(_project_of, names)):
                page = self._project_page(store, project, store.read_page(f"{project}/"))
                copies[f"{project}/{PAGE}"] = page.edited(put={}, drop=names)
                stored = links_to_found(project, store.entries(f"{project}/").files.keys() - names)
                copies |= {f"{project}/{name}": b"" for name in stored}
            return copies

        for key, data in self._read(read, timeouts).items():
            (folder / key).parent.mkdir(exist_ok=True)
            (folder / key).write_bytes(data)

    @property
    def _is_s3(self) -> bool:
        return self.location.startswith("s3://")

    def _store(self, timeouts: Timeouts) -> Store:
        if not self._is_s3:
            return FolderStore(Path(self.location), self.timeout)
        if not find_spec("boto3"):
            raise RunnerError(f"{self.location} needs boto3", "Install wheel-check with its `s3` extra.")
        from wheel_check.stages.publish.static.s3 import S3Store

        return S3Store(self.location, silence=min(timeouts.silence, self.timeout), timeout=self.timeout)

    def _read(self, read: Callable[[Store], Result], timeouts: Timeouts) -> Result:
        try:
            return within(min(timeouts.deadline, self.timeout), lambda: read(self._store(timeouts)))
        except OSError as error:
            raise RunnerError(f"cannot read {self.location}: {error}", "Check `publish.static-index`.") from None

    def _parse(self, folder: str, page: bytes) -> Listing:
        try:
            return Listing(page)
        except FormatError as error:
            message = f"cannot add links to {self.location}/{folder}{PAGE}: {error}"
            raise RunnerError(message, "Correct or delete that page. A missing page is written anew.") from None

    def _project_page(self, store: Store, project: str, page: bytes | None) -> Listing:
        """Parse a project's page. Without one, start with the project's files in the index's top folder."""
        if page is None:
            page = Listing.new(f"Links for {project}").edited(
                put=links_to_found(project, store.entries("").files, "../")
            )
        return self._parse(f"{project}/", page)

    def _belongs_in_folder(self, store: Store, project: str, name: str) -> bool:
        """Return False for a listed file that another tool has stored in another place."""
        link = self._project_page(store, project, store.read_page(f"{project}/")).links.get(name, {})
        return unquote((link.get("href") or name).partition("#")[0]).removeprefix("./") == name

    def _update_page(self, store: Store, project: str, ours: Mapping[str, Attributes]) -> PageChange:
        folder, change = f"{project}/", PageChange()

        def edit(old: bytes | None) -> bytes:
            nonlocal change
            page = self._project_page(store, project, old)
            change = next_page(project, page, store.entries(folder).files, ours, self.keep)
            return change.page

        store.update_page(folder, edit)
        return change

    def _delete(self, store: Store, project: str, change: PageChange) -> None:
        """Delete files that the page no longer links to, and then its notes about them."""
        names = [*(name + _METADATA for name in change.removing | change.lost), *change.removing]
        if names:
            store.delete([f"{project}/{name}" for name in names])
        if change.removing:
            replace(self, keep=None)._update_page(store, project, {})

    def _next_root_page(self, store: Store, projects: Iterable[str], old: bytes | None) -> bytes:
        """Return the root page with links to these projects. A new one lists all that a web server would have."""
        links: dict[str, Attributes] = {}
        if old is None:
            page, entries = Listing.new("Simple index"), store.entries("")
            projects = {*projects, *(name for name in entries.folders if not name.startswith("."))}
            links = {name: {"href": quote(name)} for name in sorted(entries.files) if release_of(name)}
        else:
            page = self._parse("", old)
        links |= {name: {"href": f"{quote(name)}/"} for name in sorted(projects) if name not in page.links}
        return page.edited(put=links)


def _project_of(name: str) -> str:
    if not (release := release_of(name)):
        raise Error(f"{name} is not the name of a wheel or an sdist")
    return release[0]


def _store_file(store: Store, project: str, upload: Upload) -> Attributes:
    """Store a file and its metadata, and return its link. The metadata follows, as another file may win the name."""
    name = upload.path.name
    try:
        metadata = core_metadata(upload.path)
    except FormatError as error:
        raise Error(f"cannot read the metadata of {name}: {error}") from None
    if (stored := store.add(f"{project}/{name}", upload.path, upload.sha256)) != upload.sha256:
        finding = conflict(name, stored, upload.sha256)
        raise Error(f"refusing to upload {name}: {finding.message}", finding.hint)
    if name.endswith(".whl"):
        store.write(f"{project}/{name}{_METADATA}", metadata)
    return link_for(upload, metadata)


def _report_lost(names: Collection[str], links: Mapping[str, Attributes]) -> None:
    """Tell of files that went again before they were listed. For a nightly, a newer one's `keep` has done that."""
    listed = join_truncated(sorted(names))
    if any(links[name][CHANNEL] != "nightly" for name in names):
        raise RunnerError(f"another job has removed {listed} during the upload", RETRY_HINT)
    if names:
        console.print_status(f"[upload] another job has removed {listed} already, as older than those to keep")
