"""GPU architectures: how people spell them, and which device code runs on which."""

import re
from collections.abc import Iterable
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
_GENERIC_TARGETS = {
    "gfx9-generic": r"gfx90[02469c]",
    "gfx9-4-generic": r"gfx9(42|50)",
    "gfx10-1-generic": r"gfx101.",
    "gfx10-3-generic": r"gfx103.",
    "gfx11-generic": r"gfx11[05].",
    "gfx12-generic": r"gfx120.",
}


class Target(NamedTuple):
    """A GPU that the wheel must run on."""

    name: str  # "sm_90" or "gfx942"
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
    if found := re.fullmatch(r"(gfx[0-9a-f]{3,4})(?::\w+[+-])*", word):
        return found[1]
    raise ValueError(f"'{word}' is not a GPU architecture; write sm_90, 9.0, 9.0+PTX or gfx942")


def support(images: Iterable[str], gpu: str) -> Support:
    """Return how the best of a fatbin's images (sm_90a, compute_80, gfx942) runs on a GPU."""
    return min((_runs(image, gpu) for image in images), key=BEST_FIRST.index, default="missing")


def _runs(image: str, gpu: str) -> Support:
    cuda = re.fullmatch(r"(sm|compute)_(\d+)([af]?)", image)
    if not cuda or not gpu.startswith("sm_"):
        if image == gpu:
            return "native"
        return "compatible" if re.fullmatch(_GENERIC_TARGETS.get(image, ""), gpu) else "missing"
    is_ptx, built, suffix, wanted = cuda[1] == "compute", int(cuda[2]), cuda[3], int(gpu[3:])
    if suffix == "a":  # this architecture alone
        runs = wanted == built
    elif suffix == "f" or not is_ptx:  # later members of the same family
        runs = wanted >= built and wanted // 10 == built // 10
    else:
        runs = wanted >= built
    if not runs:
        return "missing"
    if is_ptx:
        return "PTX only"
    return "native" if wanted == built else "compatible"
