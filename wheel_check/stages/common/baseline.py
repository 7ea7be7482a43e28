"""Warns about what a wheel has lost since an earlier one: the last published one, or the one that --baseline names."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from wheel_check.formats import wheel_changes
from wheel_check.formats.release_files import predecessor, wheel_names
from wheel_check.formats.wheel_facts import WheelFacts, read_local_facts
from wheel_check.run.builds import builds_in
from wheel_check.run.findings import Finding, Rule, with_wheel
from wheel_check.run.folder import Folder, find_run_folders
from wheel_check.util.console import short_path
from wheel_check.util.errors import FormatError
from wheel_check.util.text import count, join_truncated

_IF_MEANT = "If that is meant, say so in the release notes."
SIZE = Rule(
    "baseline-size",
    "warning",
    "The wheel is over 20% and over 100 KiB larger than the earlier one.",
    "`wheel-check diff` shows which files have grown. Look for debug information and for grafted libraries.",
)
MODULES = Rule(
    "baseline-modules",
    "warning",
    "The earlier wheel has modules that this one lacks.",
    f"Check the build's list of packages, and its optional extensions. {_IF_MEANT}",
)
OPERATORS = Rule(
    "baseline-operators",
    "warning",
    "The earlier wheel defines torch operators that this one does not.",
    f"Check that the build compiled all sources. {_IF_MEANT}",
)
ARCHITECTURES = Rule(
    "baseline-gpu-archs",
    "warning",
    "The earlier wheel has device code for a GPU that has none of its own now.",
    f"Check the build's architecture list. A new toolkit may have dropped it. {_IF_MEANT}",
)
PLATFORM = Rule(
    "baseline-platform-floor",
    "warning",
    "The wheel needs a newer C library than the earlier one. Users of older systems get an old release or the sdist.",
    f"Build in an older image. `repair.platform` makes this an error. {_IF_MEANT}",
)
DRIVER = Rule(
    "baseline-driver-floor",
    "warning",
    "The device code needs a newer NVIDIA driver than that of the earlier wheel.",
    f"Check the toolkit's version and nvcc's --compress-mode. {_IF_MEANT}",
)
REQUIREMENTS = Rule(
    "baseline-requirements",
    "warning",
    "The requirements, or the Python versions that the wheel accepts, differ from those of the earlier wheel.",
    f"Check the project's metadata, and the torch that it was built with. {_IF_MEANT}",
)
COMPARED = Rule("baseline-compared", "note", "Names the earlier wheel that this one was compared with.", "None needed.")
NOT_COMPARED = Rule(
    "baseline-not-compared",
    "warning",
    "The comparison could not be made, or only in part. It is a note if there is no earlier wheel, or if a published "
    "one has more changed code than `publish.compare-limit` lets a dry run read.",
    "Name an earlier wheel or run folder with --baseline.",
)
_RULES = {
    wheel_changes.SIZE: SIZE,
    wheel_changes.MODULES: MODULES,
    wheel_changes.OPERATORS: OPERATORS,
    wheel_changes.ARCHITECTURES: ARCHITECTURES,
    wheel_changes.PLATFORM: PLATFORM,
    wheel_changes.DRIVER: DRIVER,
    wheel_changes.REQUIREMENTS: REQUIREMENTS,
}


def check_changes(old: WheelFacts, new: WheelFacts, earlier: str, fault: str = "") -> list[Finding]:
    """Report the changes for the worse, and how far the comparison went.

    `earlier` names the old wheel in messages. `fault` says why it could not be read.
    """
    findings = []
    worse = (change for change in wheel_changes.changes(old, new) if change.needs_attention)
    for (topic, member), group in itertools.groupby(worse, key=lambda change: (change.topic, change.member)):
        message = f"since {earlier}: {'; '.join(change.what for change in group)}"
        findings.append(_RULES[topic].at(member or topic, message))
    if fault:
        known = "name and size" if old.size else "name"
        findings.append(NOT_COMPARED.at("baseline", f"only the {known} of {earlier} could be compared: {fault}"))
    elif old.unread:
        message = (
            f"compared with {earlier}, but GPU architectures, the driver floor and operators only in part: "
            f"{count(len(old.unread), 'changed file')} not read to the end: {join_truncated(old.unread, 3)}"
        )
        hint = "Raise `publish.compare-limit`, or name the earlier wheel with --baseline."
        findings.append(NOT_COMPARED.at("baseline", message, hint=hint, severity="note"))
    else:
        findings.append(COMPARED.at("baseline", f"compared with {earlier}: {count(len(findings), 'warning')}"))
    return with_wheel(new.name, findings)


def check_against_baseline(wheels: list[Path], baseline: Path, cell: str) -> Iterator[Finding]:
    """Compare each wheel with the one that --baseline names, or with its counterpart in that folder."""
    candidates = _baseline_wheels(baseline, cell)
    for wheel in wheels:
        earlier = _counterpart(wheel, candidates)
        if not earlier:
            message = f"{short_path(baseline)} has no wheel of {cell} for the same Python and platform"
            yield from with_wheel(wheel.name, [NOT_COMPARED.at("baseline", message)])
            continue
        new = read_local_facts(wheel)
        label = "the baseline " + " ".join(earlier.name.split("-")[:2])
        try:
            yield from check_changes(read_local_facts(earlier, known=new), new, label)
        except (FormatError, OSError) as error:
            yield from check_changes(WheelFacts(earlier.name), new, label, fault=str(error))


def _baseline_wheels(baseline: Path, cell: str) -> list[Path]:
    """Return the wheels that --baseline offers for a cell. It is a wheel, or a folder of wheels or of run folders."""
    if baseline.is_file():
        return [baseline]
    if not Folder(find_run_folders([baseline])[0]).has_record:
        return sorted(baseline.glob("*.whl"))
    builds = list(builds_in([baseline]).values())
    own = [build for build in builds if build.record.cell_name == cell or Folder(baseline).has_record]
    return [build.path(wheel) or build.folders[0].path / wheel.path for build in own for wheel in build.record.wheels]


def _counterpart(wheel: Path, candidates: list[Path]) -> Path | None:
    if len(candidates) == 1:
        return candidates[0]
    paths = {path.name: path for path in candidates}
    for name in wheel_names([wheel.name]):
        if found := predecessor(name, (other for other in wheel_names(paths) if other.project == name.project)):
            return paths[found.file]
    return None
