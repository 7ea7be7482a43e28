"""Decides which platform tag a wheel gets, and which libraries are grafted into it. It changes no file."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from wheel_check.config.schema import Allow, Repair
from wheel_check.formats import libraries
from wheel_check.formats.elf import Elf
from wheel_check.formats.loader import Unresolved
from wheel_check.formats.needs import Needs
from wheel_check.formats.platforms import best_platform, linux_platforms, native_binaries, needs_beyond
from wheel_check.formats.policy import Platform, known_platforms, libc_family, parse_platform
from wheel_check.formats.wheel import Wheel
from wheel_check.host.system_libraries import is_installed
from wheel_check.run.findings import Finding, has_errors, waiver_reason
from wheel_check.stages.common import binary_rules
from wheel_check.stages.repair import rules
from wheel_check.stages.repair.graft import GraftRequest, RepairFailed
from wheel_check.util.errors import UsageError
from wheel_check.util.text import join_truncated


@dataclass(frozen=True)
class Plan:
    """What to do with one wheel. With no `platform` it keeps its tag, and `reason` says why."""

    platform: Platform | None = None
    graft: GraftRequest | None = None
    reason: str = ""
    waived: list[Finding] = field(default_factory=list)  # what would have stopped the repair without a waiver


@dataclass(frozen=True)
class Planner:
    """Makes plans from the configuration. `library_path` has the folders to search for libraries to graft."""

    settings: Repair
    host_packages: Sequence[str]
    waivers: tuple[Allow, ...]
    library_path: list[str]

    def plan(self, wheel: Wheel) -> Plan:
        """Return the plan for a wheel. Raise `RepairFailed` if it needs a repair that cannot be made."""
        if self.settings.strategy == "none":
            return Plan(reason="left as built")
        claimed, binaries = linux_platforms(wheel), native_binaries(wheel)
        is_for_another_machine = wheel.binaries and not binaries
        if not claimed or is_for_another_machine or not {"WHEEL", "METADATA"} <= wheel.texts.keys():
            return Plan(reason="nothing to repair")  # it is pure, or it has a fault that the audit reports

        cpu = next((binary.cpu for binary in binaries.values()), claimed[0].cpu)
        floor = self._configured_platform(cpu)
        too_new = binary_rules.check_not_too_new(binaries, floor) if floor else []
        if has_errors(too_new, self.waivers):
            raise RepairFailed(*too_new)

        needs = Needs(wheel, self.host_packages, self.settings.exclude)
        unmet = [need for need in needs.linkage.unresolved if not (floor or claimed[0]).provides(need.library)]
        left_out = {need.library for need in unmet if self._is_left_out(needs, need)}
        to_graft = [need for need in unmet if need.library not in left_out]
        if not to_graft and floor in (None, claimed[0]) and _has_correct_tags(claimed, binaries, cpu):
            return Plan(reason=f"already {claimed[0]}")

        families = _libc_families(binaries)
        family = claimed[0].family if claimed[0].family in families else min(families)
        platform = floor or best_platform(binaries, family, cpu)
        if not platform:
            message = "its binaries are too new for every known platform tag"
            raise RepairFailed(rules.FAILED.at(wheel.path.name, message))
        if not to_graft:
            return Plan(platform, waived=too_new)
        if self.settings.strategy == "retag":
            raise RepairFailed(*map(binary_rules.missing_library, to_graft))

        members = sorted({need.member for need in to_graft})
        library_path = [*self.library_path, *_inherited_folders(needs, members)]
        exclude = self._exclusions(needs, members, left_out, library_path)
        request = GraftRequest(members, platform, bool(floor) and not too_new, exclude, library_path)
        return Plan(platform, request, waived=too_new)

    def _configured_platform(self, cpu: str) -> Platform | None:
        if not self.settings.platform:
            return None
        floor = parse_platform(self.settings.platform, cpu)
        known = known_platforms(floor.family, cpu) if floor else []
        if floor not in known:
            hint = f"Choose from {join_truncated(map(str, known), 30)}."
            raise UsageError(f"repair.platform: there is no {self.settings.platform} for {cpu}", hint)
        return floor

    def _is_left_out(self, needs: Needs, need: Unresolved) -> bool:
        """Return whether a needed library must not be grafted. The audit reports it if users will not have it."""
        family, supplier = libraries.family_of(need.library), needs.supplier(need)
        if family == "openmp" and supplier == "torch" and not needs.links_torch:
            supplier = ""  # nothing makes sure that torch's copy is loaded first
        if supplier or need.library in needs.shipped or family in _never_grafted(needs):
            return True
        own_path = needs.binaries[need.member].search_path
        searched = [*self.library_path, *own_path, *_inherited_folders(needs, [need.member])]
        if needs.likely_supplier(need) and not is_installed(need.library, searched):
            return True
        return bool(waiver_reason(binary_rules.missing_library(need), self.waivers))

    def _exclusions(self, needs: Needs, members: list[str], left_out: set[str], library_path: list[str]) -> list[str]:
        """Return the libraries that auditwheel must not look for, also among the needs of those that it grafts."""
        exclude = {*left_out, *self.settings.exclude}
        for family in _never_grafted(needs):
            exclude.update(libraries.patterns(family))
        # auditwheel sees only `members`, so it cannot find the wheel's other libraries.
        needed = {library for member in members for library in needs.binaries[member].needed}
        exclude.update(name for name in needs.shipped if name in needed or not is_installed(name, library_path))
        exclude.update(name for name in needed if name.startswith("$"))
        return sorted(exclude - {""})


def _never_grafted(needs: Needs) -> list[str]:
    """Return the families of libraries that must come from torch, a GPU runtime or the driver."""
    families = ["driver", "torch", "cuda", "rocm"]
    if needs.links_torch:  # a second OpenMP runtime would have its own threads, and ignore torch's settings
        families.append("openmp")
    return families


def _libc_families(binaries: dict[str, Elf]) -> set[str]:
    """Return the tag families that fit the binaries. Both fit if no binary needs a C library."""
    return set(map(libc_family, binaries.values())) - {""} or {"manylinux", "musllinux"}


def _has_correct_tags(claimed: list[Platform], binaries: dict[str, Elf], cpu: str) -> bool:
    families = _libc_families(binaries)
    if any(platform.family not in families or platform.cpu != cpu for platform in claimed):
        return False
    return not needs_beyond(binaries, claimed[0])


def _inherited_folders(needs: Needs, members: list[str]) -> list[str]:
    """Return the absolute RPATH entries of the binaries that load `members`, which the loader also searches."""
    loaders = list(members)  # grows during the loop
    folders = []
    for member in loaders:
        for parent, children in needs.linkage.found.items():
            if member in children and parent not in loaders:
                loaders.append(parent)
                if needs.binaries[parent].runpath is None:
                    folders += [entry for entry in needs.binaries[parent].rpath if entry.startswith("/")]
    return folders
