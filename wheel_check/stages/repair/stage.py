"""Repair: graft the libraries that users will not have, and give the wheel the tag that it earns."""

import os
import re
from collections.abc import Container, Iterator
from pathlib import Path
from tempfile import mkdtemp

from wheel_check.config.schema import env_as_text
from wheel_check.formats import libraries
from wheel_check.formats.loader import Unresolved
from wheel_check.formats.needs import Needs
from wheel_check.formats.platforms import best_platform, linux_platforms, native_binaries, needs_beyond
from wheel_check.formats.policy import Platform, known_platforms, libc_family, parse_platform
from wheel_check.formats.repack import Content, name_with_platforms, repack, with_platforms
from wheel_check.formats.wheel import Wheel, read_wheel
from wheel_check.host.system_libraries import is_installed
from wheel_check.run.context import Run
from wheel_check.run.findings import Finding, has_errors, waiver_reason, with_wheel
from wheel_check.run.record import Artifact
from wheel_check.stages.common import archive, binary_rules
from wheel_check.stages.common.epoch import source_date_epoch
from wheel_check.stages.repair import rules
from wheel_check.stages.repair.graft import Graft, RepairFailed
from wheel_check.util.errors import Error, UsageError
from wheel_check.util.files import remove, replace
from wheel_check.util.text import join_truncated

_LARGE = 16 << 20


def execute(run: Run) -> Iterator[Finding]:
    outcomes = []
    for number, artifact in enumerate(run.record.wheels):
        if run.config.repair.strategy == "none":
            outcomes.append("left as built")
            continue
        repair = _Repair(run, read_wheel(run.path(artifact), hashed=False))
        findings = with_wheel(artifact.name, repair.plan())
        yield from findings
        if repair.platforms:
            run.record.wheels[number] = repair.write(artifact)
        outcomes.append(repair.outcome)
    run.stage.summary = "; ".join(dict.fromkeys(filter(None, outcomes)))


def _never_grafted(links_torch: bool) -> list[str]:
    """A second OpenMP runtime beside torch's would have its own threads and ignore torch's settings."""
    return ["driver", "torch", "cuda", "rocm", *(["openmp"] if links_torch else [])]


class _Repair:
    def __init__(self, run: Run, wheel: Wheel) -> None:
        self.run, self.wheel = run, wheel
        self.platforms: list[str] = []  # stays empty where the wheel is not to be rewritten
        self.changes: dict[str, Content] = {}
        self.outcome = ""
        stated = (variables.get("LD_LIBRARY_PATH", "") for variables in (env_as_text(run.config.build.env), os.environ))
        self.library_path = [str(run.folder.graft), *filter(None, ":".join(stated).split(":"))]

    def plan(self) -> Iterator[Finding]:
        wheel, config = self.wheel, self.run.config
        if faults := list(archive.check_integrity(wheel)):
            yield from faults  # writing it again would hide these from the audit
            return
        claimed = linux_platforms(wheel)
        binaries = native_binaries(wheel)
        if not claimed or (wheel.binaries and not binaries) or not {"WHEEL", "METADATA"} <= wheel.texts.keys():
            self.outcome = "nothing to repair"  # pure, or so wrong that the audit says it best
            return
        cpu = next((binary.cpu for binary in binaries.values()), claimed[0].cpu)
        families = set(map(libc_family, binaries.values())) - {""} or {"manylinux", "musllinux"}  # static fits both
        family = claimed[0].family if claimed[0].family in families else min(families)
        floor = self._floor(cpu)
        if floor and has_errors(too_new := binary_rules.check_not_too_new(binaries, floor), config.allow):
            yield from too_new
            return
        needs = Needs(wheel, config.environment.host_packages, config.repair.exclude)
        left_out = [need.library for need in needs.unmet if self._is_left_out(needs, need)]
        must_graft = [need for need in needs.unmet if need.library not in left_out]
        is_true = all(p.family in families and p.cpu == cpu for p in claimed) and not any(
            needs_beyond(binaries, claimed[0])
        )
        if is_true and not must_graft and floor in (None, claimed[0]):
            self.outcome = f"already {claimed[0]}"
        elif not (earned := floor or best_platform(binaries, family, cpu)):
            yield rules.FAILED.at(wheel.path.name, "its binaries are too new for every known platform tag")
        elif config.repair.strategy == "auditwheel" and (chosen := self._for_auditwheel(binaries, must_graft)):
            kept_back = [name for name, member in needs.shipped.items() if member not in chosen]
            yield from self._graft(chosen, earned, floor, left_out + kept_back, needs.links_torch)
        elif must_graft:
            yield from map(binary_rules.missing_library, must_graft)
        else:
            self.platforms, self.outcome = earned.tags, f"tagged {earned}"

    def _for_auditwheel(self, binaries: Container[str], must_graft: list[Unresolved]) -> list[str]:
        """It would unpack a large binary twice and pack it again, only to find the tag that is known by now."""
        needy = {need.member for need in must_graft}
        return [m.name for m in self.wheel.members if m.name in binaries and (m.size < _LARGE or m.name in needy)]

    def write(self, artifact: Artifact) -> Artifact:
        run, wheel = self.run, self.wheel
        self.changes[f"{wheel.dist_info}/WHEEL"] = with_platforms(wheel.texts["WHEEL"], self.platforms)
        draft, name = run.folder.dist / ".repaired", name_with_platforms(artifact.name, self.platforms)
        if any(other.name == name for other in run.record.wheels if other is not artifact):
            raise Error(
                f"{artifact.name} would become {name}, which is another of these wheels", "Leave one of them out."
            )
        remove(draft, inside=run.folder.path)
        try:
            repack(
                wheel.path, draft, epoch=source_date_epoch(run.config.build, run.record.source), changes=self.changes
            )
            target = replace(draft, draft.with_name(name), inside=run.folder.path)
        finally:
            remove(draft, inside=run.folder.path)
        if target != wheel.path and wheel.path not in run.options.arguments:
            remove(wheel.path, inside=run.folder.path)
        return run.folder.register(target)

    def _floor(self, cpu: str) -> Platform | None:
        if not (stated := self.run.config.repair.platform):
            return None
        floor = parse_platform(stated, cpu)
        known = known_platforms(floor.family, cpu) if floor else []
        if floor not in known:
            raise UsageError(
                f"repair.platform: there is no {stated} for {cpu}",
                f"Choose from {join_truncated(map(str, known), 30)}.",
            )
        return floor

    def _is_left_out(self, needs: Needs, need: Unresolved) -> bool:
        """Also what is in the wheel already, or is torch's though undeclared: the audit judges those."""
        family, supplier = libraries.family_of(need.library), needs.supplier(need)
        if family == "openmp" and supplier == "torch" and not needs.links_torch:
            supplier = ""  # nothing makes sure that torch's copy is loaded first
        searched = [*self.library_path, *self.wheel.binaries[need.member].search_path]
        return bool(
            supplier
            or need.library in needs.shipped
            or (needs.likely_supplier(need) and not is_installed(need.library, searched))
            or family in _never_grafted(needs.links_torch)
            or waiver_reason(binary_rules.missing_library(need), self.run.config.allow)
        )

    def _graft(
        self, binaries: list[str], earned: Platform, floor: Platform | None, left_out: list[str], links_torch: bool
    ) -> Iterator[Finding]:
        run = self.run
        # The patterns are for what the grafted libraries need in turn.
        families = _never_grafted(links_torch)
        exclude = sorted({*left_out, *run.config.repair.exclude, *(p for f in families for p in libraries.patterns(f))})
        folder = Path(mkdtemp(dir=run.scratch))
        run.progress.doing(f"running auditwheel on {self.wheel.path.name}")
        try:
            graft = Graft(
                self.wheel,
                binaries,
                earned.cpu,
                floor,
                exclude,
                self.library_path,
                source_date_epoch(run.config.build, run.record.source),
                folder,
                run.folder.log("repair"),
            )
            tags, self.changes = graft.run()
        except RepairFailed as failure:
            cause, output = failure.args
            absent = re.search(r'library "(.*)" could not be located', cause)
            users = [name for name in binaries if absent and absent[1] in self.wheel.binaries[name].needed]
            if absent and users:
                yield binary_rules.MISSING_LIBRARY.at(
                    users[0],
                    f"it needs {absent[1]}, which is not on this machine to be grafted",
                    hint=rules.FAILED.remedy,
                )
            else:
                yield rules.FAILED.at(self.wheel.path.name, cause, detail=output)
            return
        grafted = [name for name in self.changes if ".libs/" in name and name not in self.wheel.binaries]
        yield from (rules.GRAFTED.at(name, f"{libraries.stem(name)} was grafted into the wheel") for name in grafted)
        platform = max([earned, *filter(None, map(parse_platform, tags))], key=lambda each: each.version)
        self.platforms, self.outcome = platform.tags, f"tagged {platform}"
        self.outcome += f", grafted {join_truncated(map(libraries.stem, grafted))}" if grafted else ""
