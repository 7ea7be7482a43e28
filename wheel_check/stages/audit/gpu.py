"""Checks that the device code runs on the GPUs that were asked for."""

import re
from collections.abc import Iterator
from typing import get_args

from wheel_check.config.schema import Config
from wheel_check.formats.archs import Target, Vendor, support, worst
from wheel_check.formats.cuda_driver import CudaRelease, describe_driver, driver_need
from wheel_check.formats.device_code import Fatbin
from wheel_check.formats.elf import images_of
from wheel_check.formats.policy import numbers
from wheel_check.formats.wheel import Wheel
from wheel_check.run.findings import Finding, Rule
from wheel_check.stages.common import binary_rules
from wheel_check.util.text import join_truncated

NO_DEVICE_CODE = Rule(
    "gpu-no-device-code",
    "error",
    "A GPU variant holds no kernel for that kind of GPU. Builds fall back to the CPU silently when they see "
    "no GPU or no toolkit.",
    "Force the GPU build (CUDA_HOME, FORCE_CUDA=1 or the like). Waive this if all kernels are compiled at run time.",
)
UNEXPECTED_KERNELS = Rule(
    "gpu-unexpected-kernels",
    "error",
    'A variant with `gpu = "none"` holds GPU kernels, which no stage would run.',
    "Turn the GPU build off for this variant, or set `gpu` to the vendor. On a runner with no GPU, pass --no-gpu.",
)
PTX_ONLY = Rule(
    "gpu-ptx-only",
    "warning",
    "A fatbin runs on an architecture only by compiling PTX or SPIR-V. That is slow at first use, and needs a "
    "driver as new as the toolkit.",
    "Add the architecture to the build.",
)
PTX_MISSING = Rule(
    "gpu-ptx-missing",
    "error",
    "`audit.gpu-archs` asks for +PTX, but a fatbin has none that later GPUs could compile.",
    "Add +PTX to the build's architecture list.",
)
DRIVER = Rule(
    "gpu-driver",
    "note",
    "The oldest NVIDIA driver that can load the device code. A GPU needs a driver that knows it, too.",
    "State it in the project's installation instructions.",
)
COMPRESSION = Rule(
    "gpu-compression",
    "warning",
    "Device code is compressed with zstd, which drivers before 550 cannot read, although its CUDA version would "
    'run on them. There it fails with "device kernel image is invalid".',
    "Use --compress-mode=speed, or require driver 550.",
)
UNCHECKED = Rule(
    "gpu-unchecked",
    "warning",
    "Some cubins or code objects that are files of their own do not run on a GPU in `audit.gpu-archs`. The wheel has "
    "other kernels that may, and only the package knows which it loads there.",
    "Cover that GPU with a test in `test.require-run`.",
)
_KERNELS = (".ptx", ".fatbin", ".cu", ".hip", ".hipfb", ".spv")  # other forms, which the package may load or compile
_GPU_IN_NAME = re.compile(r"sm_?\d+[af]?|gfx[0-9a-f]+", re.IGNORECASE)


def check(wheel: Wheel, config: Config) -> Iterator[Finding]:
    """Check the device code against the variant's `gpu` and `audit.gpu-archs`."""
    targets = config.audit.targets
    present = wheel.vendors | {elf.cpu for elf in wheel.binaries.values()}
    expected = {config.gpu} if config.gpu else {target.vendor for target in targets}
    for vendor in sorted(expected - {"none"} - present):
        yield NO_DEVICE_CODE.at(wheel.path.name, f"this is a {vendor} variant, but it holds no {vendor} device code")
    yield from _drivers(wheel)
    for vendor in get_args(Vendor):
        yield from _code_objects(wheel, vendor, [target.name for target in targets if target.vendor == vendor])
    for name, elf in wheel.binaries.items():
        if config.gpu == "none" and (images_of(elf) or elf.cpu in get_args(Vendor)):
            gpus = join_truncated(sorted(images_of(elf))) or elf.cpu
            message = f'it has kernels for {gpus}, but the variant has gpu = "none"'
            yield UNEXPECTED_KERNELS.at(name, message)
        if elf.device_damage:
            yield binary_rules.GPU_DAMAGED.at(name, elf.device_damage)
        for target in targets:
            yield from _coverage(name, elf.kernels(target.vendor), target)


def _code_objects(wheel: Wheel, vendor: Vendor, gpus: list[str]) -> Iterator[Finding]:
    """Check the cubins or code objects that are files of their own. The package chooses among them at run time."""
    files = {name: elf.gpu for name, elf in wheel.binaries.items() if elf.cpu == vendor}
    if not files:
        return
    images = set(files.values())
    has_other_kernels = vendor in wheel.vendors or "" in images or any(name.endswith(_KERNELS) for name in wheel.names)
    first, known = min(files), join_truncated(sorted(images - {""})) or "an unknown GPU"
    for gpu in gpus:
        if support(images, gpu) == "missing":
            message = f"no file of device code runs on {gpu}; they are for {known}"
            if has_other_kernels:
                yield UNCHECKED.at(first, message)
            else:
                hint = "Add the architecture to the build. Waive this if its kernels are compiled at run time."
                yield binary_rules.ARCH_MISSING.at(first, f"{message}, and the wheel has no other kernels", hint=hint)
        elif lacking := _lacking_counterpart(files, gpu):
            yield UNCHECKED.at(lacking[0], f"no file with a similar name runs on {gpu}: {join_truncated(lacking, 3)}")


def _lacking_counterpart(files: dict[str, str], gpu: str) -> list[str]:
    """Return the files that do not run on a GPU, and for which no file does that differs only in the GPU's name."""
    kernels = {name: _GPU_IN_NAME.sub("", name) for name in files}
    covered = {kernels[name] for name, image in files.items() if support([image], gpu) != "missing"}
    return sorted(name for name in files if kernels[name] not in covered)


def _drivers(wheel: Wheel) -> Iterator[Finding]:
    """State the oldest driver. A wheel can have libraries for several CUDA versions, and choose among them."""
    by_release: dict[CudaRelease, list[str]] = {}
    for name, elf in wheel.binaries.items():
        if not elf.kernels("cuda"):
            continue
        need = driver_need(elf)
        if need.toolkit == (0, 0):
            continue  # a guess could only be too low
        by_release.setdefault(need.oldest, []).append(name)
        if need.compression > need.toolkit:
            yield COMPRESSION.at(
                name,
                f"its zstd compression needs {describe_driver(need.compression)}, "
                f"but CUDA {need.toolkit[0]} itself needs only {describe_driver(need.toolkit)}",
            )
    for release, names in sorted(by_release.items()):
        yield DRIVER.at(names[0], f"{describe_driver(release)} or newer is needed for {join_truncated(names, 3)}")


def _coverage(name: str, fatbins: list[Fatbin], target: Target) -> Iterator[Finding]:
    levels = [support(fatbin.images, target.name) for fatbin in fatbins]
    if lacking := [fatbin for fatbin, level in zip(fatbins, levels, strict=True) if level == "missing"]:
        yield binary_rules.arch_missing(name, target.name, lacking, len(fatbins))
    if number := levels.count("PTX only"):
        portable = "PTX" if target.vendor == "cuda" else "SPIR-V"
        yield PTX_ONLY.at(name, f"only {portable} for {target.name} in {number} of {len(fatbins)} fatbins")
    if target.needs_ptx and (number := sum(not _has_portable_ptx(fatbin, target) for fatbin in fatbins)):
        yield PTX_MISSING.at(name, f"no PTX for GPUs after {target.name} in {number} of {len(fatbins)} fatbins")


def _has_portable_ptx(fatbin: Fatbin, target: Target) -> bool:
    portable = [image for image in fatbin.images if image.startswith("compute_") and image[-1].isdigit()]
    return support(portable, target.name) != "missing"


def grid(wheel: Wheel, targets: list[Target]) -> dict[str, dict[str, str]]:
    """Return, for each library and architecture, how well its worst fatbin runs there.

    With no targets, the architectures are those that the wheel was built for.
    """
    rows: dict[str, dict[str, str]] = {}
    for target in targets or _built_for(wheel):
        for name, elf in wheel.binaries.items():
            distinct = {fatbin.images for fatbin in elf.kernels(target.vendor)}
            if distinct:
                rows.setdefault(name, {})[target.name] = worst(support(images, target.name) for images in distinct)
    return rows


def _built_for(wheel: Wheel) -> list[Target]:
    images = images_of(*wheel.binaries.values())
    names = {f"sm_{numbers(image)[0]}" if image.startswith(("sm_", "compute_")) else image for image in images}
    return [Target(name) for name in sorted(names, key=lambda name: (name[0], len(name), name))]
