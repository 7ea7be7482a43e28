"""Proves that an sdist from `build.command` works, by building a wheel from it."""

from collections.abc import Sequence
from pathlib import Path

from wheel_check.formats.wheel import Wheel, installed_path, read_wheel
from wheel_check.run.findings import Finding
from wheel_check.stages.build import rules
from wheel_check.stages.build.backend import Builder, BuildFailed
from wheel_check.stages.build.diagnose import BuildLog
from wheel_check.stages.build.environment import BuildEnvironment
from wheel_check.util.errors import Error, RunnerError
from wheel_check.util.text import join_truncated


def check(
    sdist: Path, built: Sequence[Wheel], builder: Builder, environment: BuildEnvironment, log: Path
) -> Finding | None:
    """Build a wheel from the sdist, and return a finding if that fails or gives less than the `built` wheels have."""
    start = log.stat().st_size
    try:
        trials = builder.try_sdist(sdist, environment.provide_missing)
    except BuildFailed as failure:
        cause = BuildLog(log, builder.tree, builder.variables["PATH"], start).explain_failure(failure)
        return rules.SDIST_BROKEN.at(sdist.name, f"it does not build: {cause.message}", detail=cause.detail)
    except RunnerError:
        raise
    except Error as error:
        return rules.SDIST_BROKEN.at(sdist.name, f"it does not build: {error}")
    difference = _difference([read_wheel(trial, hashed=False) for trial in trials], built)
    return rules.SDIST_BROKEN.at(sdist.name, difference) if difference else None


def _difference(trials: Sequence[Wheel], built: Sequence[Wheel]) -> str:
    """Return what a user who installs from the sdist would not get, or "" if nothing is missing."""
    if not trials:
        return "its backend wrote no wheel"
    trial = trials[0]
    siblings = [wheel for wheel in built if wheel.metadata.release == trial.metadata.release]
    if not siblings:
        return f"it builds {trial.path.name}, and no wheel of the run has that name and version"
    in_every_wheel = set.intersection(*map(_modules, siblings))
    if missing := in_every_wheel - _modules(trial):
        return f"the wheel that it builds lacks {join_truncated(sorted(missing))}"
    return ""


def _modules(wheel: Wheel) -> set[str]:
    """Return the names of the wheel's Python and extension modules."""
    members = [*wheel.extensions, *(name for name in wheel.names if name.endswith(".py"))]
    paths = (installed_path(member).rpartition("/") for member in members)
    return {(folder + slash + file.partition(".")[0]).replace("/", ".") for folder, slash, file in paths}
