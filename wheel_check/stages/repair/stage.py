"""The repair stage: grafts the libraries that users will not have, sets the platform tag, and pins torch."""

import os
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from tempfile import mkdtemp

from wheel_check.config.schema import env_as_text
from wheel_check.formats import libraries
from wheel_check.formats.repack import Content, name_with_platforms, repack
from wheel_check.formats.sdist import read_sdist, repack_sdist
from wheel_check.formats.wheel import Wheel, read_wheel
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


def execute(run: Run) -> Iterator[Finding]:
    """Repair the wheels in the run folder."""
    config, record = run.config, run.record
    if config.repair.strategy == "none" and not config.repair.pin_torch:
        run.stage.summary = "left as built"
        return
    wheels = [read_wheel(run.path(artifact), hashed=False) for artifact in record.wheels]
    planner = Planner(config.repair, config.environment.provided_names, config.allow, _library_path(run))
    # `record.torch` can come from an earlier smoke stage, and says nothing about the build.
    pin = TorchPin(wheels if config.repair.pin_torch else [], record.tools.get("torch", ""))
    summaries = []
    for number, wheel in enumerate(wheels):
        try:
            summary = yield from _repair_wheel(run, number, wheel, planner, pin)
            summaries.append(summary)
        except RepairFailed as failure:
            findings = failure.findings
            if not has_errors(findings, config.allow):  # a waiver must not let an unrepaired wheel pass
                findings.append(rules.FAILED.at(wheel.path.name, f"it was not repaired: {findings[0].message}"))
            yield from with_wheel(wheel.path.name, findings)
    if record.stage("build").status == "passed":
        for number in range(len(record.sdists)):
            yield from _update_sdist(run, number, pin)
    run.stage.summary = "; ".join(dict.fromkeys(summaries))


def _library_path(run: Run) -> list[str]:
    """Return the folders in which to look for libraries to graft, before the system's."""
    folders = [str(run.folder.graft)]
    for variables in (env_as_text(run.config.build.env), os.environ):
        folders += filter(None, variables.get("LD_LIBRARY_PATH", "").split(":"))
    return folders


def _repair_wheel(
    run: Run, number: int, wheel: Wheel, planner: Planner, pin: TorchPin
) -> Generator[Finding, None, str]:
    """Repair the record's wheel with this number, and return a summary of what was done."""
    faults = list(archive.check_integrity(wheel))
    if has_errors(faults, run.config.allow):
        raise RepairFailed(*faults)  # writing the wheel again would hide them from the audit
    plan = planner.plan(wheel)
    findings = [*faults, *plan.waived]
    platform, name = plan.platform, wheel.path.name
    changes: dict[str, Content] = {}
    done = []
    if plan.graft:
        run.progress.doing(f"running auditwheel on {name}")
        folder = Path(mkdtemp(dir=run.scratch))
        grafted = Graft(wheel, plan.graft, _epoch(run), folder, run.folder.log("repair")).run()
        changes |= grafted.changes
        if not run.config.repair.platform:
            platform = grafted.platform
        for member in grafted.libraries:
            findings.append(rules.GRAFTED.at(member, f"{libraries.stem(member)} was grafted into the wheel"))
        if grafted.libraries:
            done.append(f"grafted {join_truncated(map(libraries.stem, grafted.libraries))}")
    if platform:
        changes[f"{wheel.dist_info}/WHEEL"] = WheelFile(wheel.texts["WHEEL"]).with_platforms(platform.tags)
        name = name_with_platforms(name, platform.tags)
        done.insert(0, f"tagged {platform}")
    if pinned := pin.for_wheel(wheel):
        findings.append(pinned.finding)
        if pinned.metadata:
            changes[f"{wheel.dist_info}/METADATA"] = pinned.metadata
            done.append("pinned torch")
    yield from with_wheel(wheel.path.name, findings)
    if changes:
        run.record.wheels[number] = _replace_file(
            run, wheel.path, name, lambda draft: repack(wheel.path, draft, epoch=_epoch(run), changes=changes)
        )
    return ", ".join(done) or plan.reason


def _update_sdist(run: Run, number: int, pin: TorchPin) -> Iterator[Finding]:
    path = run.path(run.record.sdists[number])
    pinned = pin.for_sdist(path.name, read_sdist(path).pkg_info)
    if pinned and pinned.metadata:
        changes = {"PKG-INFO": pinned.metadata}
        run.record.sdists[number] = _replace_file(
            run, path, path.name, lambda draft: repack_sdist(path, draft, epoch=_epoch(run), changes=changes)
        )
        yield pinned.finding


def _replace_file(run: Run, old: Path, name: str, write: Callable[[Path], None]) -> Artifact:
    """Let `write` make the file that takes the place of `old` under this name, and return its entry for the record."""
    if name != old.name and any(other.name == name for other in run.record.files):
        raise Error(f"{old.name} would become {name}, which is another of these wheels", "Leave one of them out.")
    drafts = run.folder.dist / ".repaired"
    remove(drafts, inside=run.folder.path)
    drafts.mkdir()
    try:
        write(drafts / name)
        target = replace(drafts / name, run.folder.dist / name, inside=run.folder.path)
    finally:
        remove(drafts, inside=run.folder.path)
    if target != old and old not in run.options.arguments:
        remove(old, inside=run.folder.path)
    return run.folder.register(target)


def _epoch(run: Run) -> int:
    return source_date_epoch(run.config.build, run.record.source)
