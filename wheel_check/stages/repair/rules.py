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
