"""Works out which results in a record still hold under the settings that are in force now."""

from wheel_check.config.settings import Settings
from wheel_check.run.findings import waiver_reason
from wheel_check.run.record import Record, Stage

OTHER_CONFIGURATION = "earlier stages ran under another configuration"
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


def apply_settings(record: Record, settings: Settings) -> None:
    """Forget the results that the settings make invalid, and keep all others.

    An outdated build or repair is kept, so that a setting can be tried out on the wheel, but is no longer a full pass.
    """
    for stage in record.stages:
        if record.config == settings.digest:
            _adopt(stage, settings)
        elif stage.settings == settings.stage_digest(stage.name) and OTHER_CONFIGURATION in stage.gaps:
            stage.gaps.remove(OTHER_CONFIGURATION)  # the setting has been changed back
    for name in outdated_stages(record, settings):
        if name not in _STAGES_THAT_MAKE_THE_FILES:
            record.clear([name])
        elif OTHER_CONFIGURATION not in record.stage(name).gaps:
            record.stage(name).gaps.append(OTHER_CONFIGURATION)
    record.config = settings.digest
    for suite in record.suites:
        suite.allow = [waiver for waiver in suite.allow if waiver in settings.config.allow]


def _adopt(stage: Stage, settings: Settings) -> None:
    """Give its digest to a stage from a record that is too old to have one."""
    if stage.status != "not-run" and not stage.settings and OTHER_CONFIGURATION not in stage.gaps:
        stage.settings = settings.stage_digest(stage.name)
