"""The destination that a command of the user's sends to, such as `gh release upload`."""

import os
import shlex
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from wheel_check.stages.publish.destination import (
    LONG,
    RETRY_HINT,
    Destination,
    InstallSource,
    Result,
    Timeouts,
    Upload,
)
from wheel_check.stages.publish.index_server import IndexServer
from wheel_check.stages.publish.pages import Link, Links
from wheel_check.util import process
from wheel_check.util.errors import RunnerError, UsageError
from wheel_check.util.secrets import redact
from wheel_check.util.shell import shell_command
from wheel_check.util.text import describe_exit


@dataclass(frozen=True)
class Command(Destination):
    """A shell command with `{files}` in it. `index` is where the files then appear, if that is known."""

    command: str = field(repr=False)
    folder: Path
    timeout: float
    index: IndexServer | None = None

    @property
    def name(self) -> str:
        """The setting's name, since the command may have a token in it."""
        return "`publish.command`"

    @property
    def can_be_read(self) -> bool:
        """Whether `publish.index-url` is set."""
        return self.index is not None

    def files(self, project: str, timeouts: Timeouts = LONG) -> Links:
        """Return the files on the index, if there is one."""
        return self.index.files(project, timeouts) if self.index else {}

    def read(self, file: Link, reader: Callable[[IO[bytes]], Result], timeouts: Timeouts = LONG) -> Result:
        """Call `reader` with a file on the index."""
        return self._required_index().read(file, reader, timeouts)

    def install_source(self, project: str) -> AbstractContextManager[InstallSource]:
        """Return a context with the index's URL."""
        return self._required_index().install_source(project)

    def send(self, uploads: Sequence[Upload], log: Path) -> None:
        """Run the command once, with the new files and with all our variables, which hold its credentials."""
        if not (new := [upload for upload in uploads if not upload.is_listed]):
            return
        line = self.command.replace("{files}", shlex.join(str(upload.path) for upload in new))
        result = process.run(shell_command(line), log, variables=os.environ, cwd=self.folder, timeout=self.timeout)
        if result.stalled:
            raise RunnerError(f"{self.name} printed nothing for {self.timeout:g} s, and was stopped", RETRY_HINT)
        if result.status:
            raise RunnerError(f"{self.name} {describe_exit(result.status)}:\n{redact(result.tail)}", RETRY_HINT)
        if self.index:
            self.index.confirm(new)

    def _required_index(self) -> IndexServer:
        if not self.index:
            raise UsageError(f"{self.name} has no index to read", "Set `publish.index-url`.")
        return self.index
