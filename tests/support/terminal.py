"""A real pseudo-terminal with a program in it."""

import os
import select
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

_LOGIN = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"
WITH_OUR_PATH = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


class Terminal:
    def __init__(self, descriptor, process):
        self._descriptor, self.process = descriptor, process
        self.text, self._seen = "", 0

    def type(self, text):
        os.write(self._descriptor, text.encode())

    def expect(self, wanted, seconds=120):
        """Wait for a text, and return all that was printed since the last one."""
        deadline = time.monotonic() + seconds
        while (at := self.text.find(wanted, self._seen)) < 0:
            data = b""
            if select.select([self._descriptor], [], [], max(0, deadline - time.monotonic()))[0]:
                with suppress(OSError):  # the program has gone
                    data = os.read(self._descriptor, 1 << 16)
            assert data, f"no {wanted!r} in:\n{self.text}"
            self.text += data.decode(errors="replace")
        start, self._seen = self._seen, at + len(wanted)
        return self.text[start : self._seen]


@contextmanager
def terminal(*words, env=None, cwd=None):
    ours, theirs = os.openpty()
    variables = os.environ | WITH_OUR_PATH | {"TERM": "xterm", "COLUMNS": "200"} | (env or {})
    with subprocess.Popen(
        [sys.executable, "-c", _LOGIN, *map(str, words)], stdin=theirs, env=variables, cwd=cwd
    ) as process:
        os.close(theirs)
        try:
            yield Terminal(ours, process)
        finally:
            process.terminate()
            os.close(ours)
