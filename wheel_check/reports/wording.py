"""The words and the order that all reports share."""

from wheel_check.run.findings import Finding
from wheel_check.run.record import STAGES, UPLOAD, Record
from wheel_check.run.rules import BEFORE_SENDING, LEFT_OUT
from wheel_check.util.text import count, join_truncated

_SEVERITIES = ("error", "warning", "note")
GRID_HEAD = ("Cell", "Verdict", *STAGES, "Result")


def by_severity(findings: list[Finding]) -> list[Finding]:
    """Return the findings with the errors first, then the warnings, then the notes."""
    return sorted(findings, key=lambda finding: _SEVERITIES.index(finding.severity))


def label(finding: Finding) -> str:
    """Return the word that is shown before a finding."""
    return "waived" if finding.waived else finding.severity


def place(finding: Finding) -> str:
    """Return where a finding is, with its cell if the report has several."""
    return f"{finding.where} in {finding.cell}" if finding.cell not in ("", finding.where) else finding.where


def log_path(finding: Finding) -> str:
    """Return the path of a finding's log, or "" if it has none."""
    return f"{finding.folder}/{finding.log}" if finding.folder and finding.log else ""


def subject(record: Record) -> str:
    """Return what the report is about: a cell's name, or the number of cells."""
    return count(len(record.cells), "cell") if record.cells else record.cell_name


def grid_rows(record: Record) -> list[list[str]]:
    """Return one row for each cell, with the columns of `GRID_HEAD`."""
    return [
        [cell.name, cell.verdict, *(cell.stages.get(stage, "not-run") for stage in STAGES), cell.summary]
        for cell in record.cells
    ]


def conclusion(record: Record) -> str:
    """Return the sentences that follow the verdict: its reason, and what was uploaded."""
    errors = [finding for finding in record.findings if finding.severity == "error"]
    reason = count(len(errors), "error") if record.verdict == "failed" else "; ".join(record.gaps())
    if record.installed_from:
        wheels = join_truncated(wheel.name for wheel in record.wheels)
        if record.stage("publish").status == "passed":
            upload = f"pip installs {wheels} from {record.installed_from}."
        else:
            upload = f"The release on {record.installed_from} is not verified."
    elif any(map(_broke_off_sending, record.findings)):
        upload = "The upload did not finish."
    elif record.unchanged_since:
        published = join_truncated(record.unchanged_since)
        upload = f"There is nothing new to upload: only the version differs from {published}."
    elif record.would_upload:
        upload = f"Nothing was uploaded. Without --dry-run, it would send {join_truncated(record.would_upload, 20)}."
    elif record.uploaded:
        upload = f"Uploaded {join_truncated(record.uploaded, 20)}."
    else:
        upload = "Nothing was uploaded."
    if record.already_published:
        upload += f" The destination already had {join_truncated(record.already_published, 20)}."
    return f"{reason or 'all six stages'}. {upload}"


def _broke_off_sending(finding: Finding) -> bool:
    return finding.stage == UPLOAD and finding.rule != LEFT_OUT.id and finding.where != BEFORE_SENDING
