"""The rules of the repair stage."""

from wheel_check.run.findings import Rule

FAILED = Rule(
    "repair-failed",
    "error",
    "auditwheel or patchelf could not repair the wheel, or no platform tag fits its binaries.",
    "Install the missing library where the loader finds it, list it in `repair.exclude`, or use an older toolchain.",
    waivable=False,
)
GRAFTED = Rule(
    "repair-grafted",
    "note",
    "A library from the build machine was copied into the wheel.",
    "Make sure that its licence allows this.",
)
PINNED_TORCH = Rule(
    "repair-pinned-torch",
    "note",
    "A binary uses torch's C++ ABI, which changes with every minor release. So the torch requirement was narrowed to "
    "the release that the wheel was built with, or to the exact version if that is a nightly.",
    "To support several releases with one wheel, use torch's stable ABI. `repair.pin-torch = false` turns this off.",
)
TORCH_UNKNOWN = Rule(
    "repair-torch-unknown",
    "note",
    "A binary uses torch's C++ ABI, but the wheel was built elsewhere, or with a torch that is not a Python package. "
    "The torch requirement cannot be narrowed without knowing the version.",
    "Let wheel-check build the wheel, or require the torch that it was built with, such as torch==2.13.*.",
)
