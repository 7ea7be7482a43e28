"""Runs one program in a container, and exchanges messages with it."""

import os
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from wheel_check.host.container_engine import Engine, Mount
from wheel_check.host.facts import Image
from wheel_check.util.errors import RunnerError
from wheel_check.util.log import read_tail
from wheel_check.util.text import describe_exit, last_lines

_TIME_TO_END = 10.0  # seconds


class Container:
    """A running container. Its program must exit when its standard input closes.

    That also happens if wheel-check is killed, so no container is left behind. `errors` gets its standard error.
    """

    def __init__(
        self, engine: Engine, image: Image, mounts: Iterable[Mount], program: Sequence[str], errors: Path
    ) -> None:
        self._engine, self._image, self._errors = engine, image, errors
        self._name = f"wheel-check-{os.urandom(6).hex()}"
        with errors.open("wb") as stderr:
            self._client = subprocess.Popen(
                engine.run_command(self._name, image, mounts, program),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,  # Ctrl-C must not stop the engine's client halfway
            )
        assert self._client.stdin and self._client.stdout
        self._input, self._output = self._client.stdin, self._client.stdout

    def send(self, data: bytes) -> None:
        """Write to the program's standard input."""
        with suppress(BrokenPipeError):  # `receive` says why
            self._input.write(data)
            self._input.flush()

    def receive(self) -> bytes:
        """Return the next line of the program's output. Raise an error if the container has ended."""
        line = self._output.readline()
        if line.endswith(b"\n"):
            return line
        self.close()
        message = f"the container of {self._image.name} {describe_exit(self._client.returncode)}"
        hint = f"Check that `{Path(self._engine.program).name} run` works with this image, and has enough memory."
        raise RunnerError(f"{message}:\n{last_lines(read_tail(self._errors))}", hint)

    def end(self) -> None:
        """Tell the program to exit, without waiting for it."""
        with suppress(BrokenPipeError):
            self._input.close()

    def close(self) -> None:
        """Stop the program, and wait until the container is removed."""
        if self._output.closed:
            return
        self.end()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._client.wait(_TIME_TO_END)
        finally:
            self._output.close()
            if self._client.poll() != 0:
                self._engine.remove(self._name)
                self._client.kill()
                self._client.wait()
