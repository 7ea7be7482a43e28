"""Makes the `Runner` of a run."""

from collections.abc import Callable
from pathlib import Path

from wheel_check.host.environments import Environments
from wheel_check.host.gpus import Gpus
from wheel_check.host.runner import Runner
from wheel_check.host.uv import Uv
from wheel_check.run.context import Run


def new_runner(run: Run, copy_project: Callable[[], Path]) -> Runner:
    """Return this machine's environments and GPUs. `copy_project` returns a new copy of the project's folder."""
    replayed_pins = run.replay.environments if run.replay else {}
    uv = Uv(run.scratch, run.folder.log("install"), run.at_end)
    return Runner(
        Environments(run.config.environment, replayed_pins, run.project.path, copy_project, uv),
        Gpus(run.config.min_gpus, run.config.smoke.timeout, run.scratch, run.folder.log("gpu")),
    )
