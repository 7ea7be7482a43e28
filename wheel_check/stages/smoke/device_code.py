"""Checks that the wheel's device code runs on the runner's GPUs."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from wheel_check.formats.archs import Vendor, support
from wheel_check.formats.device_code import Fatbin
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.host.facts import Gpu
from wheel_check.host.gpus import NO_IMAGE, OUT_OF_MEMORY, PTX_TOO_NEW, FatbinLocation, Gpus
from wheel_check.run.findings import Finding
from wheel_check.stages.common import binary_rules
from wheel_check.util.errors import RunnerError


class ShippedFatbin(NamedTuple):
    """A fatbin, and the member of the wheel that holds it."""

    member: str
    fatbin: Fatbin


def fatbins_of(wheel: Wheel, vendor: Vendor) -> list[ShippedFatbin]:
    """Return the wheel's fatbins that have kernels for this vendor."""
    return [ShippedFatbin(name, fatbin) for name, elf in wheel.binaries.items() for fatbin in elf.kernels(vendor)]


def load_on_gpus(fatbins: list[ShippedFatbin], gpus: Gpus, site_packages: Path) -> list[Finding]:
    """Have the CUDA driver load each installed fatbin, and return findings for those that it refuses."""
    if not fatbins:
        return []
    locations = [
        FatbinLocation(str(site_packages / installed_path(member)), fatbin.offset, fatbin.size)
        for member, fatbin in fatbins
    ]
    damaged = []
    without_image: dict[tuple[str, str], list[Fatbin]] = defaultdict(list)
    for failure in gpus.load(locations):
        member, fatbin = fatbins[failure.index]
        if failure.code == PTX_TOO_NEW:
            raise RunnerError(f"the driver is too old for the PTX in {member}: {failure.text}", "Upgrade the driver.")
        if failure.code == OUT_OF_MEMORY:
            raise RunnerError(f"the GPU has no memory left to load {member}", "Use a card that is not shared.")
        if failure.code == NO_IMAGE:
            without_image[member, failure.architecture].append(fatbin)
        else:
            message = f"the driver refuses the fatbin at {fatbin.offset:#x}: {failure.text}"
            damaged.append(binary_rules.GPU_DAMAGED.at(member, message))
    return damaged + _report_missing(without_image, fatbins)


def compare_with_gpus(fatbins: list[ShippedFatbin], devices: Iterable[Gpu]) -> list[Finding]:
    """Return findings for the ROCm bundles that have no target for one of the devices. Nothing is loaded."""
    without_image: dict[tuple[str, str], list[Fatbin]] = defaultdict(list)
    for architecture in sorted({device.architecture for device in devices}):
        for member, fatbin in fatbins:
            if support(fatbin.images, architecture) == "missing":
                without_image[member, architecture].append(fatbin)
    return _report_missing(without_image, fatbins)


def _report_missing(without_image: dict[tuple[str, str], list[Fatbin]], fatbins: list[ShippedFatbin]) -> list[Finding]:
    """Use the audit's rule, so that a waiver for one library and architecture applies here too."""
    findings = []
    for (member, architecture), refused in without_image.items():
        total = sum(shipped.member == member for shipped in fatbins)
        findings.append(binary_rules.arch_missing(member, architecture, refused, total))
    return findings
