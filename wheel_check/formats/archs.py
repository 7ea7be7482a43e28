"""GPU architectures: how people spell them, and which device code runs on which."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Literal, NamedTuple

Vendor = Literal["cuda", "rocm"]
Support = Literal["native", "compatible", "PTX only", "missing"]
BEST_FIRST: tuple[Support, ...] = ("native", "compatible", "PTX only", "missing")

# The names that TORCH_CUDA_ARCH_LIST takes, as the GPUs that they stand for.
_GENERATIONS = {
    "maxwell": "5.0 5.2",
    "pascal": "6.0 6.1",
    "volta": "7.0",
    "turing": "7.5",
    "ampere": "8.0 8.6",
    "ada": "8.9",
    "hopper": "9.0",
    "blackwell": "10.0 10.3 12.0 12.1",
}
# NVIDIA's programming guide: cubins are not compatible among Tegra GPUs, or between those and the others.
_TEGRA = {32, 53, 62, 72, 87, 101, 110}
_RENAMED = {101: 110}  # CUDA 13 gave Thor a new number

SPIRV = "amdgcnspirv"  # the HIP runtime compiles this for the GPU at hand, as the CUDA driver does with PTX
# LLVM's AMDGPU guide, "Generic Processor Versioning": the GPUs that each generic target runs on.
_GENERIC_TARGETS = {
    "gfx9-generic": "gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c",
    "gfx9-4-generic": "gfx942 gfx950",
    "gfx10-1-generic": "gfx1010 gfx1011 gfx1012 gfx1013",
    "gfx10-3-generic": "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036",
    "gfx11-generic": "gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153",
    "gfx11-7-generic": "gfx1170 gfx1171 gfx1172",
    "gfx12-generic": "gfx1200 gfx1201",
    "gfx12-5-generic": "gfx1250 gfx1251",
}
_AMD_TARGET = re.compile(rf"(gfx[0-9a-f]{{3,4}}|gfx\d+(-\d+)?-generic|{SPIRV})(:(sramecc|xnack)[+-])*")
_INSTINCT = re.compile(r"gfx9(08|0a|4.|5.|-4-generic)")


class Target(NamedTuple):
    """A GPU that the wheel must run on."""

    name: str  # "sm_90", "gfx942" or "gfx90a:xnack+"
    needs_ptx: bool = False

    @property
    def vendor(self) -> Vendor:
        """The vendor of this GPU."""
        return "cuda" if self.name.startswith("sm_") else "rocm"


def parse_targets(spellings: Iterable[str]) -> list[Target]:
    """Return the GPUs that a list in any of the usual spellings names."""
    targets: dict[str, bool] = {}
    for word in re.findall(r"[^\s;,]+", " ".join(spellings).lower()):
        plain = word.removesuffix("+ptx")
        for name in map(_gpu_name, _GENERATIONS.get(plain, plain).split() or [word]):
            targets[name] = targets.get(name, False) or plain != word
    return [Target(*pair) for pair in targets.items()]


def _gpu_name(word: str) -> str:
    if found := re.fullmatch(r"(?:sm_?|compute_)?([1-9]\d?)\.?(\d)[af]?(?:-real)?", word):
        return f"sm_{found[1]}{found[2]}"
    if _AMD_TARGET.fullmatch(word):
        processor, *features = word.split(":")
        return ":".join([processor, *sorted(features)])
    raise ValueError(f"'{word}' is not a GPU architecture; write sm_90, 9.0, 9.0+PTX, gfx942 or gfx90a:xnack+")


def support(images: Iterable[str], gpu: str) -> Support:
    """Return how the best of a fatbin's images (sm_90a, compute_80, gfx942) runs on a GPU.

    An AMD GPU's name may have its features, as in gfx90a:sramecc+:xnack-. A generic target stands for all its GPUs.
    """
    images = list(images)
    if gpu in images:
        return "native"
    runs = _runs_on_nvidia if gpu.startswith("sm_") else _runs_on_amd
    best: Support = min((runs(image, gpu) for image in images), key=BEST_FIRST.index, default="missing")
    processor = gpu.partition(":")[0]
    if best == "native" or processor not in _GENERIC_TARGETS:
        return best
    members = [gpu.replace(processor, member) for member in _GENERIC_TARGETS[processor].split()]
    return worst(support(images, member) for member in members)


def worst(levels: Iterable[Support]) -> Support:
    """Return the lowest of some levels of support."""
    return max(levels, key=BEST_FIRST.index)


@cache
def _runs_on_nvidia(image: str, gpu: str) -> Support:
    found = re.fullmatch(r"(sm|compute)_(\d+)([af]?)", image)
    if not found:
        return "missing"
    is_ptx, built, suffix, wanted = found[1] == "compute", int(found[2]), found[3], int(gpu[3:])
    if _RENAMED.get(built, built) == _RENAMED.get(wanted, wanted):
        return "PTX only" if is_ptx else "native"
    if is_ptx and not suffix:
        return "PTX only" if wanted > built else "missing"
    is_later_in_family = wanted > built and wanted // 10 == built // 10
    if suffix == "a" or not is_later_in_family or {built, wanted} & _TEGRA:
        return "missing"
    return "PTX only" if is_ptx else "compatible"


@cache
def _runs_on_amd(image: str, gpu: str) -> Support:
    built_for, built_features = _split_features(image)
    processor, features = _split_features(gpu)
    # A feature that the image does not name may be on or off. One that the GPU's name leaves out has its default.
    features.setdefault("xnack", "-")
    if _INSTINCT.fullmatch(processor):
        features.setdefault("sramecc", "+")
    if any(features.get(name, state) != state for name, state in built_features.items()):
        return "missing"
    if built_for == processor:
        return "native"
    if built_for == SPIRV:
        return "PTX only"
    return "compatible" if processor in _GENERIC_TARGETS.get(built_for, "").split() else "missing"


def _split_features(target: str) -> tuple[str, dict[str, str]]:
    """Return ("gfx90a", {"xnack": "-"}) for gfx90a:xnack-."""
    processor, *features = target.split(":")
    return processor, {feature[:-1]: feature[-1:] for feature in features}
