"""Tells from a wheel's file name which Pythons can install it."""

import re

from packaging import tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename


def installs_on(wheel: str, abi: str) -> bool:
    """Return whether the CPython with this ABI, such as cp312 or cp313t, accepts the wheel on the wheel's platform."""
    try:
        wheel_tags = parse_wheel_filename(wheel)[3]
    except InvalidWheelFilename:
        return False
    version, platforms = (3, int(re.findall(r"\d+", abi)[0][1:])), {tag.platform for tag in wheel_tags}
    accepted = {*tags.cpython_tags(version, [abi], platforms), *tags.compatible_tags(version, None, platforms)}
    return not accepted.isdisjoint(wheel_tags)
