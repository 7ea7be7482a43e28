"""Runs stages in a container. The run folder is mounted there, and the record travels as a message.

cli/image_worker.py is the other end.
"""

import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace

import msgspec

from wheel_check.config.schema import Config
from wheel_check.host import cache, container_setup, container_tools
from wheel_check.host.build_source import BuildSource
from wheel_check.host.container import Container
from wheel_check.host.container_engine import find_image
from wheel_check.host.container_variables import with_login
from wheel_check.host.facts import Image
from wheel_check.host.snapshot import enclosing_repository
from wheel_check.run.context import Run
from wheel_check.run.findings import Finding
from wheel_check.run.image_messages import Ended, Expected, Found, Request, decode
from wheel_check.run.record import Record
from wheel_check.util.errors import UsageError
from wheel_check.util.files import scratch_folder

_WORKER = [str(container_tools.PYTHON), "-P", "-m", "wheel_check.cli.image_worker"]


class ImageStages:
    """Runs build and repair in one container, which starts with the first of them. Call `close` at the end."""

    def __init__(self, run: Run, recorded: Image | None) -> None:
        self._run = run
        self._container: Container | None = None
        self._at_end = ExitStack()
        if run.project.path.is_relative_to(run.folder.path):
            message = f"the container may write to the run folder {run.folder.path}, and the source is in it"
            raise UsageError(message, "Choose another --out.")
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
        try:
            container.send(pickle.dumps(request))
            while not isinstance(reply := decode(container.receive()), Ended):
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
        reply.raise_error()

    def close(self) -> None:
        """Wait until the container is removed."""
        self._at_end.close()

    def _start(self, source: BuildSource | None) -> Container:
        run = self._run
        run.progress.doing(f"starting {self._image.name}")
        # In the cache, since a packaged engine may have its own /tmp, and ours may forbid running programs.
        folder = self._at_end.enter_context(scratch_folder(cache.folder(container_setup.BUILDS)))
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
        self._at_end.callback(container.close)
        container.send(pickle.dumps(setup))
        self._engine.remove_abandoned()  # while this one starts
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
    environment = msgspec.structs.replace(config.environment, torch_index=with_login(config.environment.torch_index))
    kept = {name: getattr(config, name) for name in ("build", "repair", "allow", "nightly", "rc", "stable")}
    return Config(environment=environment, **kept)
