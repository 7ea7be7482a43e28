"""Adds the variants `cpu` and `cuda` to the first configuration of a project that has CUDA sources."""

import re

from wheel_check.cli.first_config.draft import Draft, Key
from wheel_check.config.schema import CHANNELS

_IMAGE = "docker.io/pytorch/manylinux2_28-builder:cuda13.0"
_TORCH_ARCHS, _CMAKE_ARCHS = "8.0;9.0+PTX", "80-real;90"  # the same GPUs, as torch and as CMake spell them
_TORCH_INDEX = ("environment", "torch-index")
_READS_VARIABLE = re.compile(r"""(?:environ\s*(?:\.get\s*\(|\[)|getenv\s*\()\s*["'](\w+)|ENV\{(\w+)""")
_TURNS_CUDA_ON = re.compile(r"(?<!NO_)(FORCE|USE|WITH|BUILD|ENABLE)_CUDA$")
_TURNS_CUDA_OFF = re.compile(r"(NO|DISABLE|WITHOUT|SKIP)_(\w+_)?CUDA$|(FORCE|ONLY)_CPU$|CPU_ONLY$")
_CMAKE_ARCH_LIST = re.compile(r"CUDA_ARCHITECTURES$")


def add_cuda_variants(draft: Draft, scripts: dict[str, str], *, from_cibuildwheel: bool) -> None:
    """Add the two variants. `scripts` has the text of the project's build scripts, by file name.

    cibuildwheel's settings stay as they are, unless they build for the CPU only. Then they become the `cpu` variant,
    which keeps the name that those wheels are published under.
    """
    cpu_only = _cpu_only_settings(draft)
    if from_cibuildwheel and (not cpu_only or any(key[0] == "variants" for key in draft.settings)):
        return
    draft.set("variants.cpu.gpu", "none")
    for key in (*cpu_only, ("build", "image")):
        if key in draft.settings:
            draft.settings["variants", "cpu", *key] = draft.settings.pop(key)
    draft.set("variants.cuda.gpu", "cuda")
    renamed = "cuda" if from_cibuildwheel else "cpu"
    for channel in CHANNELS:
        comment = "Two files cannot have one name." if channel == "nightly" else ""
        draft.set(f"variants.{renamed}.{channel}.name", f"{{name}}-{renamed}", comment)
    draft.set("variants.cuda.audit.gpu-archs", _TORCH_ARCHS)
    for name, value in _build_variables(scripts).items():
        draft.set(f"variants.cuda.build.env.{name}", value)
    draft.suggest("variants.cuda.build.image", _IMAGE, "An image for this variant must have nvcc:")
    draft.suggest("variants.cuda.ci.runner", "gpu", "The label of your GPU runners:")


def _cpu_only_settings(draft: Draft) -> list[Key]:
    """Return the settings that keep CUDA out of the build."""

    def is_cpu_only(key: Key, value: object) -> bool:
        if key == _TORCH_INDEX:
            return str(value).rstrip("/").endswith("/cpu")
        is_off = str(value).lower() in ("", "0", "off", "false", "no")
        return key[1:2] == ("env",) and bool((_TURNS_CUDA_ON if is_off else _TURNS_CUDA_OFF).search(key[-1]))

    return [key for key, value in draft.settings.items() if is_cpu_only(key, value)]


def _build_variables(scripts: dict[str, str]) -> dict[str, str]:
    """Return the variables that turn CUDA on and choose the GPUs, under the names that the build scripts read."""
    names = [
        in_python or in_cmake for text in scripts.values() for in_python, in_cmake in _READS_VARIABLE.findall(text)
    ]
    switches = [name for name in names if _TURNS_CUDA_ON.search(name)] or ["FORCE_CUDA"]
    variables = {"TORCH_CUDA_ARCH_LIST": _TORCH_ARCHS} | dict.fromkeys(switches, "1")
    if "CMakeLists.txt" in scripts:
        variables |= dict.fromkeys(
            [name for name in names if _CMAKE_ARCH_LIST.search(name)] or ["CUDAARCHS"], _CMAKE_ARCHS
        )
    return variables
