"""The build stage with `build.image`. The host takes the snapshot, and the container does the rest of `stage.py`."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import mkdtemp

import msgspec

from wheel_check.config.settings import Settings
from wheel_check.host import cache
from wheel_check.host.build_source import BuildSource
from wheel_check.host.container_setup import BUILDS
from wheel_check.host.image_pythons import find_image_python, portable_request
from wheel_check.host.pythons import find_python
from wheel_check.host.runner import Runner
from wheel_check.run.context import Run
from wheel_check.run.findings import Finding
from wheel_check.run.image import ImageStages
from wheel_check.run.image_messages import Expected
from wheel_check.stages.build import stage
from wheel_check.stages.common.runner import new_runner


def execute(run: Run, runner: Runner, image: ImageStages, settings: Settings) -> Iterator[Finding]:
    """Have the wheel built in the image."""
    stage.check_runner(run, runner)
    request = stage.requested_python(run)
    if not request and "{python}" in str(settings.templates):
        request = sys.executable  # its version was filled in, so no other will do
    python = find_python(request) if "smoke" in run.stages else None  # only the later stages need it here

    def prefetch(expected: Expected) -> None:
        run.record.torch = expected.torch
        if python:
            stage.start_prefetch(run, runner, python, expected.metadata)

    with stage.locked_source(run, cache.folder(BUILDS)) as source:
        yield from image.execute(source, portable_request(request), prefetch)


def build_inside(run: Run, source: BuildSource, on_expected: Callable[[bytes], object]) -> Iterator[Finding]:
    """Build the wheel. This runs in the container."""
    image = run.record.image
    assert image
    python = find_image_python(run.options.python, image.name)
    # Another image may have the same Python, but needs environments of its own.
    python = msgspec.structs.replace(python, build=f"{python.build} in {image.id}")
    runner = new_runner(run, lambda: source.copy_to(Path(mkdtemp(dir=run.scratch))))
    return stage.build(run, runner, python, source, on_expected)
