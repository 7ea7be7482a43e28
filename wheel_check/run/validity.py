"""Works out which results in a record still hold under the settings that are in force now."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from wheel_check.config.settings import Settings
from wheel_check.run.findings import waiver_reason
from wheel_check.run.record import Record, Stage, safe_text
from wheel_check.util.errors import UsageError

OTHER_CONFIGURATION = "earlier stages ran under another configuration"
ALREADY_REPAIRED = "the wheel was already repaired under another configuration, so build it again"
_STAGES_THAT_MAKE_THE_FILES = ("build", "repair")


def outdated_stages(record: Record, settings: Settings) -> list[str]:
    """Return the stages that ran under other settings, or whose findings need a waiver that has gone."""
    if record.config == settings.digest:
        return []
    no_longer_waived = {
        finding.stage
        for finding in record.findings
        if finding.waived and not waiver_reason(finding, settings.config.allow)
    }
    return [
        stage.name
        for stage in record.stages
        if stage.status != "not-run"
        and (stage.settings != settings.stage_digest(stage.name) or stage.name in no_longer_waived)
    ]


def values_to_record(settings: Settings) -> dict[str, str]:
    """Return each key that is set, with its value as JSON. `{env:NAME}` stays as it was written."""

    def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
        for key, value in table.items():
            if isinstance(value, dict):
                yield from flatten(value, f"{prefix}{key}.")
            else:
                yield prefix + key, safe_text(json.dumps(value, ensure_ascii=False))

    return dict(sorted([*flatten(msgspec.to_builtins(settings.constant)), *flatten(settings.templates)]))


def apply_settings(record: Record, settings: Settings) -> None:
    """Forget the results that the settings make invalid, and keep all others.

    An outdated build or repair is kept, so that a setting can be tried out on the wheel, but is no longer a full pass.
    """
    for stage in record.stages:
        if record.config == settings.digest:
            _add_missing_digest(stage, settings)
        elif stage.settings == settings.stage_digest(stage.name) and OTHER_CONFIGURATION in stage.gaps:
            stage.gaps.remove(OTHER_CONFIGURATION)  # the setting has been changed back
    for name in outdated_stages(record, settings):
        if name not in _STAGES_THAT_MAKE_THE_FILES:
            record.clear([name])
        elif OTHER_CONFIGURATION not in record.stage(name).gaps:
            record.stage(name).gaps.append(OTHER_CONFIGURATION)
    record.config, record.settings = settings.digest, values_to_record(settings)
    for suite in record.suites:
        suite.allow = [waiver for waiver in suite.allow if waiver in settings.config.allow]


def start_stage(record: Record, name: str, settings: Settings) -> Stage:
    """Return the empty entry for a stage that is about to run under these settings."""
    repair, build = record.stage("repair"), record.stage("build")
    # A repair rewrites the wheel, and a second one cannot undo what the first has grafted or pinned.
    is_repaired_otherwise = repair.status == "passed" and OTHER_CONFIGURATION in repair.gaps
    if name == "repair" and is_repaired_otherwise and ALREADY_REPAIRED not in build.gaps:
        build.gaps.append(ALREADY_REPAIRED)
    stage = record.start_stage(name)
    stage.settings = settings.stage_digest(name)
    return stage


def check_torch_axis(record: Record) -> None:
    """Raise an error if the cell is named after a version of torch, and ran with another."""
    release = r"\d+\.\d+(\.\d+)?"
    named, used = re.fullmatch(release, record.axes.get("torch", "")), re.match(release, record.torch)
    if named and used and not f"{used[0]}.0.".startswith(f"{named[0]}."):
        hint = 'An axis has an effect only through its placeholder: set environment.constraints = ["torch=={torch}.*"].'
        raise UsageError(f"the cell {record.cell_name} got torch {record.torch}", hint)


def _add_missing_digest(stage: Stage, settings: Settings) -> None:
    """Give its digest to a stage from a record that is too old to have one."""
    if stage.status != "not-run" and not stage.settings and OTHER_CONFIGURATION not in stage.gaps:
        stage.settings = settings.stage_digest(stage.name)
