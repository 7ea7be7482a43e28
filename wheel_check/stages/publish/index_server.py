"""The destination that twine uploads to: PyPI, devpi, Artifactory and their like."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast
from urllib.parse import quote, urlsplit

from wheel_check.config.indexes import is_pypi
from wheel_check.stages.publish import compare_index, twine
from wheel_check.stages.publish.client import Client
from wheel_check.stages.publish.destination import (
    LONG,
    RETRY_HINT,
    Destination,
    InstallSource,
    Result,
    Timeouts,
    Upload,
)
from wheel_check.stages.publish.pages import Link, Links
from wheel_check.stages.publish.remote_file import RemoteFile
from wheel_check.stages.publish.server import Server
from wheel_check.stages.publish.simple_index import Index
from wheel_check.util.errors import Error, RunnerError
from wheel_check.util.secrets import redact
from wheel_check.util.text import join_truncated

_TIME_TO_APPEAR = 30.0  # seconds
_UV_VARIABLES = {"TWINE_CERT": "SSL_CERT_FILE", "TWINE_CLIENT_CERT": "SSL_CLIENT_CERT"}


@dataclass(frozen=True)
class IndexServer(Destination):
    """A server with an upload URL and a simple index."""

    server: Server

    @property
    def name(self) -> str:
        """The upload URL, or the index's if it is only read."""
        return self.server.upload_url or redact(self.server.index_urls[0])

    def files(self, project: str, timeouts: Timeouts = LONG) -> Links:
        """Return the files on the project's page."""
        return Index(self.server, timeouts).links(project)

    def read(self, file: Link, reader: Callable[[IO[bytes]], Result], timeouts: Timeouts = LONG) -> Result:
        """Call `reader` with a file that is fetched by range requests."""
        client = Client(self.server, silence=timeouts.silence)

        def work() -> Result:
            with tempfile.TemporaryFile() as spool:
                return reader(cast("IO[bytes]", RemoteFile(client, file.url, spool)))

        return client.read_within(self.server.timeout, file.url, work)

    def sha256(self, file: Link, timeouts: Timeouts = LONG) -> str:
        """Download a file in one request, and return its hash."""
        return Index(self.server, timeouts).hash(file.url)

    @contextmanager
    def install_source(self, project: str) -> Iterator[InstallSource]:
        """Yield the index URL that answers, with the credentials that belong to it."""
        index = Index(self.server, LONG)
        index.links(project)
        url = urlsplit(index.url)
        if not url.username and (login := Client(self.server, silence=LONG.silence).login_for(index.url)):
            url = url._replace(netloc=f"{quote(login[0], safe='')}:{quote(login[1], safe='')}@{url.netloc}")
        given = self.server.variables
        yield InstallSource(url.geturl(), {uv: given[name] for name, uv in _UV_VARIABLES.items() if name in given})

    def send(self, uploads: Sequence[Upload], log: Path) -> None:
        """Upload with twine, and wait until the index lists the files."""
        if not (new := [upload for upload in uploads if not upload.is_listed]):
            return
        result = twine.send([upload.path for upload in new], self.server, os.environ, log)
        if result.stalled:
            raise RunnerError(f"the upload stalled, and timed out after {self.server.timeout:g} s", RETRY_HINT)
        if result.status:
            failure = twine.explain_failure(result.output)
            error_type = RunnerError if failure.is_runners_fault else Error
            raise error_type(f"the upload failed:\n{failure.text}", RETRY_HINT)
        self.confirm(new)

    def confirm(self, uploads: Sequence[Upload]) -> None:
        """Wait until the index lists the files. Status 200 proves nothing, since a sign-in page gives it too."""
        if is_pypi(self.server.upload_url):
            return  # its answer can be trusted, and its pages are minutes behind
        deadline = time.monotonic() + min(_TIME_TO_APPEAR, self.server.timeout)
        hashes = {upload.path.name: upload.sha256 for upload in uploads}
        while True:
            listed = compare_index.listed_for(self, hashes)
            missing = [name for name, sha256 in hashes.items() if listed[name].get(name) != sha256]
            if not missing:
                return
            if time.monotonic() > deadline:
                raise RunnerError(
                    f"the upload seemed to work, but the index does not list {join_truncated(missing)} as tested",
                    "Check that `publish.index-url` is the index of this destination.",
                )
            time.sleep(1)


def read_only_index(url: str, timeout: float, *, trusts_not_found: bool = False) -> IndexServer:
    """Return an index that twine does not upload to. It is read with the credentials in its URL or in ~/.netrc."""
    return IndexServer(Server("", (url.rstrip("/") + "/",), timeout, {}, trusts_not_found))
