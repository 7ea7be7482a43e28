"""Works out which requirements apply to a given Python."""

import re
from collections.abc import Iterable

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheel_check.config.schema import FILE_LINE
from wheel_check.formats.metadata import Metadata
from wheel_check.host.pythons import Python
from wheel_check.util.errors import Error


def name_of(line: str) -> str:
    """Return the normalized name of the package in a requirement or a pin."""
    return canonicalize_name(re.split(r"[^\w.-]", line, maxsplit=1)[0])


def parse_requirement(line: str) -> Requirement:
    """Parse a requirement from the project's metadata."""
    try:
        return Requirement(line)
    except InvalidRequirement:
        raise Error(f"'{line}' is not a valid requirement", "Correct it in the project's metadata.") from None


def applies(requirement: Requirement, python: Python, extra: str = "") -> bool:
    """Return whether the requirement's marker is true for this Python and extra."""
    return not requirement.marker or requirement.marker.evaluate(python.markers | {"extra": extra})


def accepts(requirement: Requirement, version: str) -> bool:
    """Return whether the requirement accepts this version, which may be a pre-release."""
    return requirement.specifier.contains(version, prereleases=True)


def exactly(pin: str) -> str:
    """Return a pin that accepts no other local version. `torch==2.13.0` would also accept 2.13.0+cpu."""
    return re.sub(r"^([\w.-]+)==(?!=)", r"\1===", pin)


def torch_constraints(version: str) -> list[str]:
    """Return the constraints that keep an environment on the torch that the run has used so far."""
    is_from_url = " @ " in version
    return [exactly(f"torch=={version}")] if version and not is_from_url else []


def dependencies(metadata: Metadata, python: Python, more: Iterable[str], own_names: Iterable[str]) -> list[str]:
    """Return what the wheel needs on this Python, plus `more`. A requirement on the project adds those extras."""
    own = set(map(canonicalize_name, own_names))
    more = list(more)
    wanted = [line for line in more if FILE_LINE.fullmatch(line)]
    plain = [parse_requirement(line) for line in more if line not in wanted]
    extras = [""]  # grows during the loop
    for extra in extras:
        candidates = list(metadata.requirements)
        if not extra:
            candidates += plain
        for requirement in candidates:
            if not applies(requirement, python, extra):
                continue
            if canonicalize_name(requirement.name) in own:
                extras += sorted(requirement.extras - set(extras))
            else:
                without_marker = Requirement(str(requirement))
                without_marker.marker = None
                wanted.append(str(without_marker))
    return wanted
