"""Runs in the container of `build.image`, and does the stages that run/image.py asks for."""

import io
import os
import pickle
import queue
import signal
import sys
import threading
from collections.abc import Iterable
from contextlib import redirect_stderr, suppress
from typing import Any

from wheel_check.cli.process_setup import command_context
from wheel_check.config.project import Project
from wheel_check.config.schema import env_as_text
from wheel_check.host.container_tools import HOST
from wheel_check.run.context import Run
from wheel_check.run.findings import Finding
from wheel_check.run.folder import Folder
from wheel_check.run.image_messages import Ended, Expected, Found, Reply, Request, Shown, encode
from wheel_check.stages.build import in_image
from wheel_check.stages.repair import stage as repair
from wheel_check.util import secrets
from wheel_check.util.errors import Error, FormatError, Interrupted, as_own_error
from wheel_check.util.files import scratch_folder
from wheel_check.util.progress import Progress
from wheel_check.util.threads import pool

_sending = threading.Lock()


def _send(reply: Reply) -> None:
    with _sending:
        sys.stdout.buffer.write(encode(reply))
        sys.stdout.buffer.flush()


class _SentProgress(Progress):
    """Sends the progress to the host, which shows it."""

    def doing(self, activity: str) -> None:
        _send(Shown("doing", activity))

    def set_counts(self, counts: str) -> None:
        _send(Shown("set_counts", counts))


class _SentLines(io.StringIO):
    """Stands in for standard error, and sends its lines to the host."""

    def flush(self) -> None:
        text = self.getvalue()
        self.seek(0)
        self.truncate()
        for line in text.splitlines():
            _send(Shown("say", line))


def _run_stage(request: Request) -> None:
    """Run one stage, and send its findings and then its record."""
    record = request.record
    secrets.learn_variables(env_as_text(request.config.build.env))
    secrets.learn_urls(request.config.environment.torch_index)
    try:
        with scratch_folder() as scratch, redirect_stderr(_SentLines()), pool(1) as background:
            run = Run(
                options=request.options,
                config=request.config,
                project=Project(request.options.project),
                folder=Folder(request.folder),  # the host has locked it
                record=record,
                replay=request.replay,
                stages=(request.stage,),
                progress=_SentProgress(),
                scratch=scratch,
                background=background,
                stage=record.stage(request.stage),
            )
            for finding in _findings(run, request):
                _send(Found(finding))
    except (Error, FormatError, OSError) as problem:
        _send(Ended.by(as_own_error(problem), record))
    else:
        _send(Ended(record))


def _findings(run: Run, request: Request) -> Iterable[Finding]:
    if not request.source:
        return repair.execute(run)
    return in_image.build_inside(run, request.source, lambda metadata: _send(Expected(metadata, run.record.torch)))


def _read_messages(messages: queue.Queue[Any]) -> None:
    """Pass on the host's messages. When the host closes the pipe, or dies, stop whatever is running."""
    try:
        with suppress(EOFError), open(0, "rb", closefd=False) as pipe:
            while True:
                messages.put(pickle.load(pipe))
    finally:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def main() -> None:
    """Take the set-up, and then requests until the host has no more."""
    os.chdir(HOST)  # messages then have absolute paths, which the host has too
    messages: queue.Queue[Any] = queue.Queue()
    with suppress(Interrupted), command_context():
        threading.Thread(target=_read_messages, args=[messages], daemon=True).start()
        messages.get().apply()
        while True:
            _run_stage(messages.get())


if __name__ == "__main__":
    main()
