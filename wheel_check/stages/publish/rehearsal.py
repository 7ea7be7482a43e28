"""Rehearses an upload with the destination's own code, on a temporary index, and installs from that index by name."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp

from wheel_check.formats.release_files import release_of
from wheel_check.run.findings import Finding
from wheel_check.stages.publish import rules, twine
from wheel_check.stages.publish.destination import SHORT, Upload
from wheel_check.stages.publish.loopback import serve
from wheel_check.stages.publish.loopback_index import LoopbackIndex
from wheel_check.stages.publish.server import Server
from wheel_check.stages.publish.static.index import StaticIndex
from wheel_check.util import process
from wheel_check.util.errors import Error, RunnerError
from wheel_check.util.files import scratch_folder

_FOR_ANOTHER_MACHINE = re.compile(r"no wheels with a matching|does not satisfy Python|free-threading compatible")


@dataclass
class Rehearsal:
    """One rehearsal. `python` is the executable to install for.

    `are_known_to_install` means that uv has unpacked these very wheels before. It then only has to choose them.
    """

    uploads: Sequence[Upload]
    python: str
    scratch: Path
    log: Path
    install_log: Path
    timeout: float
    are_known_to_install: bool
    not_installed: list[str] = field(default_factory=list)  # the wheels that are for another Python or platform

    def with_twine(self) -> Iterator[Finding]:
        """Upload with twine to an index server on loopback."""
        index = LoopbackIndex(self.uploads)
        user, password = index.login
        with serve(index) as loopback:
            login = {"TWINE_USERNAME": user, "TWINE_PASSWORD": password}
            server = Server(loopback.url, (f"{loopback.url}simple/",), self.timeout, login)
            result = twine.send([upload.path for upload in self.uploads], server, _isolated_variables(), self.log)
            if result.status:
                detail = twine.explain_failure(result.output).text
                message = "twine could not upload to the loopback index"
                yield rules.REHEARSAL.at(self.uploads[0].path.name, message, detail=detail)
            elif missing := [upload.path.name for upload in self.uploads if upload.path.name not in index.listed]:
                for name in missing:
                    yield rules.REHEARSAL.at(name, "the loopback index did not get the bytes that were tested")
            else:
                yield from self._install_from(server.index_urls[0].replace("//", f"//{user}:{password}@", 1))

    def with_static_index(self, real: StaticIndex | None) -> Iterator[Finding]:
        """Publish to a folder. It starts as a copy of the real index, if that is given and can be read."""
        folder = Path(mkdtemp(dir=self.scratch))
        if real:
            with suppress(RunnerError):
                real.copy_to(folder, self.uploads, SHORT)
        try:
            removed = StaticIndex(str(folder), self.timeout, real.keep if real else None).publish(self.uploads)
        except RunnerError:
            raise
        except Error as error:
            yield rules.REHEARSAL.at(self.uploads[0].path.name, str(error))
            return
        if removed:
            yield rules.would_remove(removed)
        yield from self._install_from(f"{folder.as_uri()}/")

    def _install_from(self, url: str) -> Iterator[Finding]:
        for upload in self.uploads:
            name = upload.path.name
            if not name.endswith(".whl") or not (release := release_of(name)):
                continue
            result = self._install(f"{release[0]}==={release[1]} --hash=sha256:{upload.sha256}", url)
            if result.status and _FOR_ANOTHER_MACHINE.search(" ".join(result.output.split())):
                self.not_installed.append(name)
            elif result.status:
                yield rules.REHEARSAL.at(name, "uv could not install it by name", detail=result.tail)

    def _install(self, requirement: str, url: str) -> process.Result:
        with scratch_folder(self.scratch) as folder:
            (folder / "wanted.txt").write_text(requirement, encoding="utf-8")
            command = [
                *(process.tool("uv"), "pip", "install", "--no-config", "--no-deps", "--no-build", "--require-hashes"),
                *("--python", self.python, "--cache-dir=cache", "--target=target", "-r", "wanted.txt"),
                *(["--dry-run"] if self.are_known_to_install else []),
            ]
            variables = _isolated_variables() | {"UV_DEFAULT_INDEX": url, "NO_COLOR": "1"}
            return process.run(command, self.install_log, variables=variables, cwd=folder, timeout=self.timeout)


def _isolated_variables() -> dict[str, str]:
    """Return variables with which twine and uv reach only our index: no proxy, no other index, no credentials."""
    variables = {
        name: value
        for name, value in process.tool_env().items()
        if not name.lower().endswith("_proxy") and not name.startswith("UV_")
    }
    return variables | {"no_proxy": "*", "NETRC": os.devnull, "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring"}
