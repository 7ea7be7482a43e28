"""Compares the records of two runs: what they were made from, what they ran on, and how their tests went."""

import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from wheel_check.formats.compare import Difference
from wheel_check.host.git import git
from wheel_check.host.requirements import name_of
from wheel_check.run.findings import Finding
from wheel_check.run.record import FAILURES, STAGES, Record, TestResult
from wheel_check.run.rules import CELL_MISSING
from wheel_check.util.text import count, join_truncated, scopes_of

NOT_COMPARED = "not compared: "  # starts the text of a difference that says what is unknown
_SLOWER_FACTOR, _SLOWER_SECONDS = 2.0, 1.0
_MOST_COMMITS = 30


def record_changes(old: Record, new: Record, project: Path) -> list[Difference]:
    """Return the differences, first the results and then their possible causes. `project` may have the commits."""
    return [
        *_results(old, new),
        *_findings(old, new),
        *_tests(old, new),
        *_source(old, new, project),
        *_packages(old, new),
        *_machine(old, new),
        *_configuration(old, new),
    ]


def _values(prefix: str, old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[Difference]:
    for name in {**old, **new}:
        if old.get(name, "") != new.get(name, ""):
            yield Difference(prefix + name, f"{old.get(name) or 'none'} -> {new.get(name) or 'none'}")


def _known_to_both(topic: str, reason: str, old: object, new: object) -> Iterator[Difference]:
    """Say so if only one of the runs knows something. `reason` follows "the first run" or "the second run"."""
    if bool(old) != bool(new):
        yield Difference(topic, f"{NOT_COMPARED}the {'second' if old else 'first'} run {reason}")


def _results(old: Record, new: Record) -> Iterator[Difference]:
    def results(record: Record) -> dict[str, str]:
        stages: dict[str, str] = {f"{stage.name} stage": stage.status for stage in record.stages}
        if part := _part_of_tests(record):
            stages["test stage"] += f" ({part})"
        return {"cell": record.cell_name, "channel": record.channel, "verdict": record.compute_verdict(), **stages}

    return _values("", results(old), results(new))


def _findings(old: Record, new: Record) -> Iterator[Difference]:
    """Yield the errors and warnings that came or went. One has not gone just because its stage did not run in full.

    Failed tests are left to `_tests`, if it can compare them.
    """

    def by_key(record: Record) -> dict[tuple[str, ...], Finding]:
        versions = "|".join(re.escape(file.name.split("-")[1]) for file in record.wheels if "-" in file.name)
        failed = {test.id for test in record.tests if test.outcome in FAILURES and old.tests and new.tests}
        shown = (each for each in record.findings if each.severity != "note" and each.where not in failed)
        return {(each.cell, each.severity, each.rule, re.sub(versions, "", each.where)): each for each in shown}

    before, after = by_key(old), by_key(new)
    for key, finding in sorted(after.items()):
        if key not in before:
            yield Difference(f"new {finding.severity}s", _describe(finding))
    for key, finding in sorted(before.items()):
        has_run = finding.stage in STAGES and new.stage(finding.stage).status != "not-run"
        if key not in after and has_run and not (finding.stage == "test" and _part_of_tests(new)):
            yield Difference(f"{finding.severity}s that are gone", _describe(finding))


def _describe(finding: Finding) -> str:
    cell = f" in {finding.cell}" if finding.cell else ""
    return f"[{finding.rule}] {finding.where}{cell}: {finding.message}"


def _tests(old: Record, new: Record) -> Iterator[Difference]:
    yield from _known_to_both("tests", "has no test results", old.tests, new.tests)
    if not old.tests or not new.tests:
        return
    before, after = _tests_by_name(old, new), _tests_by_name(new, old)
    found = [
        Difference(f"tests that {change[0]}", name + change[1])
        for name, test in after.items()
        if (change := _test_change(before.get(name), test, was_whole=not _part_of_tests(old)))
    ]
    if gone := [name for name in before if name not in after]:
        if part := _part_of_tests(new):
            what = f"{NOT_COMPARED}the second run has no result for {count(len(gone), 'test')} ({part})"
            found.append(Difference("tests", what))
        else:
            found += (Difference("tests that vanished", name) for name in gone)
    yield from sorted(found, key=lambda difference: ("fail" not in difference.where, difference.where))


def _part_of_tests(record: Record) -> str:
    """Return why the record has results for only some of the tests, or "" if it has all."""
    if record.tests and record.stage("test").status == "not-run":
        return "interrupted"
    if any(finding.rule == CELL_MISSING.id for finding in record.findings):
        return "a shard is missing"
    return "; ".join(gap for gap in record.gaps() if re.search(r"\b(shards?|narrowed)\b", gap))


def _tests_by_name(record: Record, other: Record) -> dict[str, TestResult]:
    """Return the results by the tests' names.

    A file that was skipped or could not be collected has one result. The tests that `other` has in it get that one.
    """
    tests = {_name_of(test, test.id): test for test in record.tests}
    files = {name: test for name, test in tests.items() if "::" not in test.id}
    for test in other.tests if files else []:
        file = next((name for scope in scopes_of(test.id) if (name := _name_of(test, scope)) in files), None)
        if file and "::" in test.id and not test.is_check and _name_of(test, test.id) not in tests:
            tests.pop(file, None)
            tests[_name_of(test, test.id)] = files[file]
    return tests


def _name_of(test: TestResult, scope: str) -> str:
    """Return the id of a test or its file. With several cells or wheels, the cell or the Python tag follows."""
    place = " ".join(filter(None, [test.cell, *test.wheel.split("-")[-3:-2]]))
    return f"{scope} in {place}" if place else scope


def _test_change(old: TestResult | None, new: TestResult, *, was_whole: bool) -> tuple[str, str] | None:
    """Return the words that follow "tests that", and what to add to the test's name. None stands for no change."""
    message = new.message.partition("\n")[0][:200]
    outcome = f": {old.outcome if old else 'absent'} -> {new.outcome}" + (f" ({message})" if message else "")
    if new.outcome in FAILURES and not (old and old.outcome in FAILURES):
        return "newly fail", outcome
    if not old:
        return ("are new", "" if new.was_executed else outcome) if was_whole else None
    if new.outcome != old.outcome:
        if not new.was_executed:
            return "newly skip" if new.outcome == "skipped" else "did not run", outcome
        return "pass again" if new.outcome == "passed" else "have another outcome", outcome
    if new.seconds > max(_SLOWER_FACTOR * old.seconds, old.seconds + _SLOWER_SECONDS):
        return "got much slower", f": {old.seconds:.1f} s -> {new.seconds:.1f} s"
    return None


def _source(old: Record, new: Record, project: Path) -> Iterator[Difference]:
    one, other = old.source.commit, new.source.commit
    yield from _known_to_both("commits", "was not built from a git commit", one, other)
    if one and other and one != other:
        yield Difference("commits", "\n".join([f"{one[:12]} -> {other[:12]}", *_commits(one, other, project)]))
    if old.source.dirty or new.source.dirty:
        edited = [join_truncated(record.source.dirty, 10) or "none" for record in (old, new)]
        if edited[0] != edited[1]:
            yield Difference("uncommitted files", " -> ".join(edited))
        elif old.started != new.started:
            yield Difference("uncommitted files", f"{NOT_COMPARED}both runs had edits in {edited[0]}")


def _commits(one: str, other: str, project: Path) -> list[str]:
    """Return a line for each commit that only one of the two has, with + for the second and - for the first."""
    log = ""
    if shutil.which("git") and all(re.fullmatch(r"[0-9a-f]{7,64}", commit) for commit in (one, other)):
        log = git(project, "log", "--format=%m %h %s (%an)", "--left-right", f"{one}...{other}", "--", may_fail=True)
    if not log:
        return ["to list the commits between them, run this in a checkout that has both, or name one with --project"]
    lines = [("+" if line[0] == ">" else "-") + line[1:] for line in log.split("\n") if line]
    rest = [f"and {len(lines) - _MOST_COMMITS} more"] if len(lines) > _MOST_COMMITS else []
    return lines[:_MOST_COMMITS] + rest


def _packages(old: Record, new: Record) -> Iterator[Difference]:
    """Yield each changed package once, with the environments in which it changed. torch comes first."""
    places: dict[Difference, list[str]] = {}
    for purpose in {**old.environments, **new.environments}:
        pins = [record.environments.get(purpose) for record in (old, new)]
        if pins[0] is not None and pins[1] is not None:
            before, after = ({name_of(pin): pin.partition("==")[2] or pin for pin in each or ()} for each in pins)
            for difference in _values("", before, after):
                places.setdefault(difference, []).append(purpose)
        elif purpose in STAGES:
            yield from _known_to_both("packages", f"made no {purpose} environment", *(pin is not None for pin in pins))
    if old.torch and new.torch and all(name != "torch" for name, _ in places):
        yield from _values("", {"torch": old.torch}, {"torch": new.torch})
    for (name, what), purposes in sorted(places.items()):
        if name == "torch":
            yield Difference("torch", f"{what} ({', '.join(purposes)})")
    for (name, what), purposes in sorted(places.items()):
        if name != "torch":
            yield Difference("packages", f"{name} {what} ({', '.join(purposes)})")


def _machine(old: Record, new: Record) -> Iterator[Difference]:
    if old.python and new.python:
        yield from _values("", {"Python": old.python}, {"Python": new.python})
    built = [record.stage("build").status != "not-run" for record in (old, new)]
    yield from _known_to_both("compiler and image", "has no build", *built)
    if built[0] == built[1]:
        tools = [{name: value for name, value in each.tools.items() if name != "torch"} for each in (old, new)]
        yield from _values("tool ", *tools)
        if (old.image and old.image.id) != (new.image and new.image.id):
            yield Difference("image", f"{old.image or 'none'} -> {new.image or 'none'}")
    yield from _known_to_both("GPU and driver", "used no GPU", old.gpus, new.gpus)
    if old.gpus and new.gpus:
        yield from _values("", _gpus(old), _gpus(new))


def _gpus(record: Record) -> dict[str, str]:
    return {
        "GPU": ", ".join(sorted({f"{gpu.model} ({gpu.architecture})" for gpu in record.gpus})),
        "driver": ", ".join(sorted({gpu.driver for gpu in record.gpus})),
    }


def _configuration(old: Record, new: Record) -> Iterator[Difference]:
    if old.settings is not None and new.settings is not None and old.settings != new.settings:
        for key, what in _values("", old.settings, new.settings):
            yield Difference("configuration", f"{key}: {what}")
    elif old.config != new.config:
        pairs = zip(old.stages, new.stages, strict=True)
        stages = [one.name for one, other in pairs if one.settings and other.settings not in ("", one.settings)]
        where = f" for {', '.join(stages)}" if stages else ""
        yield Difference("configuration", f"changed{where}, but the records do not show which keys")
