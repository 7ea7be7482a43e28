"""Warns if a wheel needs a newer glibc than the torch that it is used with."""

from collections.abc import Iterator
from importlib.metadata import distributions

from wheel_check.formats.platforms import linux_platforms
from wheel_check.formats.policy import parse_platform
from wheel_check.formats.wheel import Wheel
from wheel_check.formats.wheel_file import WheelFile
from wheel_check.host.venv import Environment
from wheel_check.run.findings import Finding, Rule

ABOVE_TORCH = Rule(
    "smoke-glibc-above-torch",
    "warning",
    "The wheel's manylinux tag is newer than that of its torch. Users on older systems can install torch, but not "
    "this wheel.",
    'Build in an image as old as torch\'s, for example with build.image = "quay.io/pypa/manylinux_2_28_x86_64".',
)


def check_glibc_floor(wheel: Wheel, environment: Environment) -> Iterator[Finding]:
    """Compare the oldest manylinux tag of the wheel with that of the environment's torch."""
    own = [platform for platform in linux_platforms(wheel) if platform.family == "manylinux"]
    for torch in distributions(name="torch", path=[str(environment.site_packages), str(environment.host_packages)]):
        tags = WheelFile((torch.read_text("WHEEL") or "").encode()).tags
        platforms = (parse_platform(name) for tag in tags for name in tag.rpartition("-")[2].split("."))
        floor = min((platform for platform in platforms if platform and platform.family == "manylinux"), default=None)
        if own and floor and own[0].version > floor.version:
            yield ABOVE_TORCH.at(wheel.path.name, f"it is tagged {own[0]}, but torch {torch.version} is tagged {floor}")
