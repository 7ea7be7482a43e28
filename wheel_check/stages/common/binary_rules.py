"""The rules about binaries that the audit shares with repair or smoke. One waiver then holds in every stage."""

from collections.abc import Sequence

from wheel_check.formats.device_code import Fatbin
from wheel_check.formats.elf import Elf
from wheel_check.formats.libraries import family_of
from wheel_check.formats.loader import Unresolved
from wheel_check.formats.platforms import needs_beyond
from wheel_check.formats.policy import Platform
from wheel_check.run.findings import Finding, Rule

TOO_NEW = Rule(
    "elf-too-new",
    "error",
    "A binary needs a symbol version (GLIBC, GLIBCXX, CXXABI), a symbol or a processor that some "
    "systems with its tag lack.",
    "Build in a manylinux image of the tag's age, or raise `repair.platform`.",
)
DAMAGED = Rule(
    "elf-damaged",
    "error",
    "The loader would refuse a binary or crash on it, as happens after stripping a patched file. Or a file is "
    "named like a shared library and is not one.",
    "Strip before patching, never after, and use a current patchelf.",
)
MISSING_LIBRARY = Rule(
    "link-missing-library",
    "error",
    "A needed library is not in the wheel, not on the platform's list, and not supplied by a dependency or "
    "the GPU driver. That it exists on the build machine does not help users.",
    "Let the repair stage graft it, or depend on the package that ships it.",
)
ARCH_MISSING = Rule(
    "gpu-arch-missing",
    "error",
    "A fatbin has no image for an architecture in `audit.gpu-archs`, or the runner's driver refused it. "
    'Its kernels fail there with "no kernel image is available".',
    "Add the architecture to TORCH_CUDA_ARCH_LIST, PYTORCH_ROCM_ARCH or CMAKE_CUDA_ARCHITECTURES.",
)
GPU_DAMAGED = Rule(
    "gpu-damaged",
    "error",
    "Device code cannot be read, the pointer that registers it misses it, or the driver refuses it as invalid.",
    "Look for a step that strips or patches the library after linking.",
)


def check_not_too_new(binaries: dict[str, Elf], platform: Platform) -> list[Finding]:
    """Return a finding for each binary that needs more than the platform has."""
    return [
        TOO_NEW.at(name, f"it needs {', '.join(needs)}, which {platform} does not guarantee")
        for name, needs in needs_beyond(binaries, platform).items()
    ]


def missing_library(need: Unresolved) -> Finding:
    """Return the finding for a needed library that nothing supplies."""
    hint = ""
    if family_of(need.library) in ("torch", "cuda", "rocm"):
        hint = "Add torch, or the package with this GPU runtime, to the dependencies or to `environment.user-supplied`."
    return MISSING_LIBRARY.at(need.member, f"it needs {need.library}, which nothing supplies", hint=hint)


def arch_missing(library: str, gpu: str, lacking: Sequence[Fatbin], total: int) -> Finding:
    """Return the finding for the fatbins of a library that have no image for this GPU."""
    return ARCH_MISSING.at(
        library,
        f"no kernel image for {gpu} in {len(lacking)} of {total} fatbins",
        detail=f"the first, at offset {lacking[0].offset:#x}, has {', '.join(lacking[0].images)}",
    )
