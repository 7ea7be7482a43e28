"""The repair stage: grafts the libraries that users will not have, sets the platform tag, and pins torch."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

from wheel_check.config.schema import env_as_text
from wheel_check.formats import libraries
from wheel_check.formats.elf import Elf
from wheel_check.formats.repack import Content, name_with_platforms
from wheel_check.formats.sdist import read_sdist, repack_sdist
from wheel_check.formats.wheel import Wheel
from wheel_check.formats.wheel_file import WheelFile
from wheel_check.run.context import Run
from wheel_check.run.findings import Finding, has_errors, with_wheel
from wheel_check.run.record import Artifact
from wheel_check.stages.common import archive
from wheel_check.stages.common.epoch import source_date_epoch
from wheel_check.stages.repair import rules
from wheel_check.stages.repair.graft import Graft, RepairFailed
from wheel_check.stages.repair.pin_torch import TorchPin
from wheel_check.stages.repair.plan import Planner
from wheel_check.util.errors import Error
from wheel_check.util.files import remove, replace
from wheel_check.util.text import join_truncated


@dataclass
class _Repair:
    """The changes to one wheel, before they are written."""

    wheel: Wheel
    name: str  # the file name that it will have
    binaries: dict[str, Elf]  # with the grafted libraries
    changes: dict[str, Content] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)


def execute(run: Run) -> Iterator[Finding]:
    """Repair the wheels in the run folder."""
    config, record = run.config, run.record
    planner = Planner(config.repair, config.environment.provided_names, config.allow, _library_path(run))
    repairs: dict[int, _Repair] = {}  # by the wheel's place in the record
    for number, artifact in enumerate(record.wheels):
        try:
            repairs[number] = _prepare(run, run.wheel(artifact), planner)
        except RepairFailed as failure:
            findings = failure.findings
            if not has_errors(findings, config.allow):  # a waiver must not let an unrepaired wheel pass
                findings.append(rules.FAILED.at(artifact.name, f"it was not repaired: {findings[0].message}"))
            yield from with_wheel(artifact.name, findings)
    if config.repair.pin_torch:
        yield from _pin_torch(run, list(repairs.values()))
    for number, repair in repairs.items():
        yield from with_wheel(repair.wheel.path.name, repair.findings)
        if repair.changes:
            write = partial(run.repack, repair.wheel, epoch=_epoch(run), changes=repair.changes)
            record.wheels[number] = _replace_file(run, repair.wheel.path, repair.name, write)
    run.stage.summary = "; ".join(dict.fromkeys(", ".join(repair.summary) for repair in repairs.values()))


def _library_path(run: Run) -> list[str]:
    """Return the folders in which to look for libraries to graft, before the system's."""
    folders = [str(run.folder.graft)]
    for variables in (env_as_text(run.config.build.env), os.environ):
        folders += filter(None, variables.get("LD_LIBRARY_PATH", "").split(":"))
    return folders


def _prepare(run: Run, wheel: Wheel, planner: Planner) -> _Repair:
    """Graft a wheel's libraries and choose its tag. Raise `RepairFailed` if that is not possible."""
    faults = list(archive.check_integrity(wheel))
    if has_errors(faults, run.config.allow):
        raise RepairFailed(*faults)  # writing the wheel again would hide them from the audit
    plan = planner.plan(wheel)
    repair = _Repair(wheel, wheel.path.name, dict(wheel.binaries), findings=[*faults, *plan.waived])
    platform = plan.platform
    if not platform:
        repair.summary.append(plan.reason)
        return repair
    if plan.graft:
        run.progress.doing(f"running auditwheel on {wheel.path.name}")
        folder = Path(mkdtemp(dir=run.scratch))
        grafted = Graft(wheel, plan.graft, _epoch(run), folder, run.folder.log("repair")).run()
        repair.changes |= grafted.changes
        repair.binaries |= grafted.libraries
        if not run.config.repair.platform:
            platform = grafted.platform
        for member in grafted.libraries:
            repair.findings.append(rules.GRAFTED.at(member, f"{libraries.stem(member)} was grafted into the wheel"))
        if grafted.libraries:
            repair.summary.append(f"grafted {join_truncated(map(libraries.stem, grafted.libraries))}")
    repair.changes[f"{wheel.dist_info}/WHEEL"] = WheelFile(wheel.texts["WHEEL"]).with_platforms(platform.tags)
    repair.name = name_with_platforms(repair.name, platform.tags)
    repair.summary.insert(0, f"tagged {platform}")
    return repair


def _pin_torch(run: Run, repairs: list[_Repair]) -> Iterator[Finding]:
    """Add the narrower torch requirement to the wheels' changes, and let the sdists allow it."""
    # `record.torch` can come from an earlier smoke stage, and says nothing about the build.
    pin = TorchPin(run.record.tools.get("torch", ""))
    for repair in repairs:
        pin.add(repair.wheel.metadata, repair.binaries)
    for repair in repairs:
        if pinned := pin.for_wheel(repair.wheel):
            repair.findings.append(pinned.finding)
            if pinned.metadata:
                repair.changes[f"{repair.wheel.dist_info}/METADATA"] = pinned.metadata
                repair.summary.append("pinned torch")
    if not pin.is_needed:
        return
    for number, artifact in enumerate(run.record.sdists):
        path = run.path(artifact)
        pinned = pin.for_sdist(path.name, read_sdist(path).pkg_info)
        if pinned and pinned.metadata:
            write = partial(repack_sdist, path, epoch=_epoch(run), changes={"PKG-INFO": pinned.metadata})
            run.record.sdists[number] = _replace_file(run, path, path.name, write)
            yield pinned.finding


def _replace_file(run: Run, old: Path, name: str, write: Callable[[Path], str | None]) -> Artifact:
    """Let `write` make the file that takes the place of `old` under this name, and return its entry for the record.

    `write` returns the file's hash, if it knows that.
    """
    if name != old.name and any(other.name == name for other in run.record.files):
        raise Error(f"{old.name} would become {name}, which is another of these wheels", "Leave one of them out.")
    drafts = run.folder.dist / ".repaired"
    remove(drafts, inside=run.folder.path)
    drafts.mkdir()
    try:
        digest = write(drafts / name)
        target = replace(drafts / name, run.folder.dist / name, inside=run.folder.path)
    finally:
        remove(drafts, inside=run.folder.path)
    if target != old and old not in run.options.arguments:
        remove(old, inside=run.folder.path)
    return run.folder.register(target, digest or "")


def _epoch(run: Run) -> int:
    return source_date_epoch(run.config.build, run.record.source)
