"""The `diff` command: how two wheels differ, or what changed from one run to another."""

import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from wheel_check.formats.compare import Difference, differences
from wheel_check.formats.release_files import wheel_names
from wheel_check.run.builds import Build, builds_in
from wheel_check.run.changes import NOT_COMPARED, record_changes
from wheel_check.run.options import Options
from wheel_check.run.record import Artifact
from wheel_check.util import console
from wheel_check.util.errors import Error, FormatError, UsageError
from wheel_check.util.secrets import redact

_MOST_LINES = 25  # for one topic, in the terminal


def diff(options: Options) -> int:
    """Explain how two wheels or two runs differ. Like diff(1), return 0 if they do not, and otherwise 1."""
    one, other = (path.parent if path.name == "report.json" else path for path in options.arguments)
    for path in (one, other):
        if not path.exists():
            raise UsageError(f"there is no file or run folder {path}")
    if one.is_dir() and other.is_dir():
        found, same = _run_differences(builds_in([one]), builds_in([other]), options.project), "The runs do not differ."
    else:
        try:
            found, same = {"": differences(_only_wheel(one), _only_wheel(other))}, "The files are identical."
        except FormatError as error:
            raise Error(f"cannot compare them: {error}") from None
    is_identical = not any(found.values())
    if options.json:
        listed = [
            {"where": redact(where), "what": redact(what)} | ({"cell": cell} if cell else {})
            for cell, each in found.items()
            for where, what in each
        ]
        print(json.dumps({"identical": is_identical, "differences": listed}, indent=1))
    else:
        console.write([("", same)] if is_identical else _lines(found), sys.stdout)
    return int(not is_identical)


def _only_wheel(path: Path) -> Path:
    if path.is_file():
        return path
    wheels = [(build, wheel) for build in builds_in([path]).values() for wheel in build.record.wheels]
    if len(wheels) != 1:
        raise UsageError(f"{path} has {len(wheels)} wheels", "To compare with a wheel, name the other wheel's file.")
    return wheels[0][0].verified(wheels[0][1])


def _run_differences(old: dict[str, Build], new: dict[str, Build], project: Path) -> dict[str, list[Difference]]:
    """Return the differences for each cell. Two single runs are compared even if they are of different cells."""
    if len(old) == len(new) == 1:
        old, new = ({"": build} for build in (*old.values(), *new.values()))
    found = {}
    for cell in {**old, **new}:
        if cell in old and cell in new:
            found[cell] = [*record_changes(old[cell].record, new[cell].record, project), *_wheels(old[cell], new[cell])]
        else:
            found[cell] = [Difference("cell", f"only the {'first' if cell in old else 'second'} run has it")]
    return found


def _wheels(old: Build, new: Build) -> Iterator[Difference]:
    if bool(old.record.wheels) != bool(new.record.wheels):
        yield Difference("wheel", f"{NOT_COMPARED}the {'second' if old.record.wheels else 'first'} run has no wheel")
        return
    before, after = _by_purpose(old.record.wheels), _by_purpose(new.record.wheels)
    if len(before) == len(after) == 1:
        before, after = ({"": wheel} for wheel in (*before.values(), *after.values()))
    for key in {**before, **after}:
        topic = f"wheel {key}".rstrip()
        if key not in before or key not in after:
            yield Difference(topic, f"only the {'first' if key in before else 'second'} run has it")
        elif before[key].sha256 != after[key].sha256:
            yield from (Difference(topic, text) for text in _contents(old.path(before[key]), new.path(after[key])))


def _by_purpose(wheels: list[Artifact]) -> dict[str, Artifact]:
    """Return the wheels by the parts of their names that stay the same from night to night."""
    keys = {
        name.file: "-".join(filter(None, [name.project, name.variant, *sorted(name.pythons), *sorted(name.systems)]))
        for name in wheel_names(wheel.name for wheel in wheels)
    }
    is_unique = len(set(keys.values())) == len(wheels)
    return {keys[wheel.name] if is_unique else wheel.name: wheel for wheel in wheels}


def _contents(one: Path | None, other: Path | None) -> list[str]:
    if not one or not other:
        return [f"{NOT_COMPARED}the hashes differ, but the {'second' if one else 'first'} wheel is missing or changed"]
    try:
        found = differences(one, other)
    except FormatError as error:
        return [f"{NOT_COMPARED}the hashes differ, but one of the wheels cannot be read: {error}"]
    return [f"{where}: {what}" for where, what in [each for each in found if each.where != "archive"] or found]


def _lines(found: dict[str, list[Difference]]) -> Iterator[console.Line]:
    """Yield the lines for the terminal. In a comparison of runs, a topic with several entries is a list."""
    for cell, cell_differences in found.items():
        if cell:
            yield from (("", ""), (cell, "" if cell_differences else ": no differences"))
        for where, group in itertools.groupby(cell_differences, key=lambda difference: difference.where):
            texts = [difference.what.replace("\n", "\n    ") for difference in group]
            if len(texts) <= 2 and not where.startswith("wheel"):
                yield from (("", f"{where}: {text}") for text in texts)
                continue
            yield "", f"{where}:"
            yield from (("", f"  {text}") for text in texts[:_MOST_LINES])
            if len(texts) > _MOST_LINES:
                yield "", f"  and {len(texts) - _MOST_LINES} more, which --json lists"
