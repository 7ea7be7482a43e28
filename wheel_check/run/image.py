"""Has stages of a run done in a container. The run folder is mounted there, and the record travels as a message.

cli/image_worker.py is the other end.
"""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Literal

import msgspec

from wheel_check.config.schema import Config
from wheel_check.host import cache, container_setup, container_tools
from wheel_check.host.build_source import BuildSource
from wheel_check.host.container import Container
from wheel_check.host.container_engine import find_image
from wheel_check.host.container_variables import with_netrc_login
from wheel_check.host.facts import Image
from wheel_check.host.snapshot import enclosing_repository
from wheel_check.run.context import Run
from wheel_check.run.findings import Finding
from wheel_check.run.options import Options
from wheel_check.run.record import Record
from wheel_check.util.errors import Error, FormatError, LimitError, RunnerError, UsageError

_WORKER = [str(container_tools.PYTHON), "-P", "-m", "wheel_check.cli.image_worker"]
_ERRORS = {kind.__name__: kind for kind in (Error, UsageError, RunnerError, FormatError, LimitError)}


@dataclass(frozen=True)
class Request:
    """One stage to run. It is sent as a pickle: both ends are the same program, on the same Python."""

    stage: str
    options: Options
    config: Config
    folder: Path
    record: Record
    replay: Record | None
    source: BuildSource | None  # for the build


class Shown(msgspec.Struct, tag=True):
    """A call of a method of `Progress`."""

    method: Literal["doing", "say", "set_counts"]
    text: str


class Found(msgspec.Struct, tag=True):
    """A finding of the stage."""

    finding: Finding


class Expected(msgspec.Struct, tag=True):
    """The metadata that the wheel will probably have, and the build's torch."""

    metadata: bytes
    torch: str


class Ended(msgspec.Struct, tag=True):
    """The record after the stage, and the class and texts of the error that ended it, if one did."""

    record: Record
    error: str = ""
    texts: list[str] = []


Reply = Shown | Found | Expected | Ended  # each is a line of JSON


class ImageStages:
    """Runs build and repair in one container, which starts with the first of them. Call `close` at the end."""

    def __init__(self, run: Run, recorded: Image | None) -> None:
        self._run = run
        self._container: Container | None = None
        name = recorded.name if recorded else run.config.build.image
        self._engine, self._image = find_image(name, recorded, run.folder.log("image"), run.progress.doing)

    def execute(
        self,
        source: BuildSource | None = None,
        python: str | None = None,
        on_expected: Callable[[Expected], object] = lambda _: None,
    ) -> Iterator[Finding]:
        """Run the current stage, and yield its findings.

        The build needs a `source` that is inside the cache, and takes the version of its `python`.
        """
        run = self._run
        run.record.image = self._image
        self._container = container = self._container or self._start(source)
        if source:
            source = source.seen_at(container_setup.CACHE / source.folder.relative_to(cache.root()))
        options = replace(run.options, session=None, python=python)
        request = Request(
            run.stage.name, options, _portable(run.config), run.folder.path, run.record, run.replay, source
        )
        decoder = msgspec.json.Decoder(Reply)
        try:
            container.send(pickle.dumps(request))
            while not isinstance(reply := decoder.decode(container.receive()), Ended):
                if isinstance(reply, Found):
                    yield reply.finding
                elif isinstance(reply, Expected):
                    on_expected(reply)
                else:
                    getattr(run.progress, reply.method)(reply.text)
        except BaseException:
            self.close()
            raise
        if run.stage.name == "repair":
            container.end()  # the engine removes it while the next stages run
        self._take_over(reply.record)
        if reply.error:
            raise _ERRORS[reply.error](*reply.texts)

    def close(self) -> None:
        """Wait until the container is removed."""
        if self._container:
            self._container.close()

    def _start(self, source: BuildSource | None) -> Container:
        run = self._run
        run.progress.doing(f"starting {self._image.name}")
        folder = Path(mkdtemp(dir=run.scratch))
        readable = {enclosing_repository(run.project.path) or run.project.path}
        settings = repr((_portable(run.config), run.project.setting("build-system")))
        mounts, setup = container_setup.prepare(
            self._image,
            folder / "tools",
            settings,
            readable=readable | (source.outside_paths() if source else set()),
            writable=run.folder.path,
        )
        container = Container(self._engine, self._image, mounts, _WORKER, folder / "errors")
        container.send(pickle.dumps(setup))
        return container

    def _take_over(self, changed: Record) -> None:
        """Copy what the stage has learned. Findings came one by one, and the pipeline sets the stage's status."""
        run = self._run
        for field in set(Record.__struct_fields__) - {"stages", "findings"}:
            setattr(run.record, field, getattr(changed, field))
        stage = changed.stage(run.stage.name)
        run.stage.summary, run.stage.gaps = stage.summary, stage.gaps


def _portable(config: Config) -> Config:
    """Return the settings that build and repair need. The others stay here, since they may hold credentials."""
    environment = msgspec.structs.replace(
        config.environment, torch_index=with_netrc_login(config.environment.torch_index)
    )
    kept = {name: getattr(config, name) for name in ("build", "repair", "allow", "nightly", "rc", "stable")}
    return Config(environment=environment, **kept)
