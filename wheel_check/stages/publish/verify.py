"""Checks that an installer, given only the project's name, gets the tested wheel from the destination."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from packaging.tags import platform_tags

from wheel_check.config.indexes import is_pypi
from wheel_check.config.schema import Allow, Publish
from wheel_check.formats.release_files import WheelName, release_of, wheel_names
from wheel_check.host.pythons import Python
from wheel_check.run.findings import Finding, Rule, has_errors
from wheel_check.run.record import UPLOAD, Artifact, Record
from wheel_check.stages.publish import pip_download, unchanged
from wheel_check.stages.publish.destination import Destination
from wheel_check.stages.publish.pages import Links
from wheel_check.util.errors import RunnerError
from wheel_check.util.files import sha256
from wheel_check.util.text import matches

NOT_LISTED = Rule(
    "verify-not-listed",
    "error",
    "The index does not offer the tested wheel, or has yanked it.",
    "Upload it first. If the index takes longer to show a new file, raise `publish.verify-wait`.",
    waivable=False,
)
OTHER_CHOICE = Rule(
    "verify-other-choice",
    "error",
    "Given the project's name, pip installs another file than the tested one: a higher version, a variant that no "
    "cell publishes there, or a wheel with a tag that it prefers.",
    "Raise the version, remove the other file, or give each variant an index of its own. If users name the exact "
    "version, waive this, and `verify` does so too.",
)
OTHER_BYTES = Rule(
    "verify-other-bytes",
    "error",
    "The index does not give the tested bytes, even for the exact version.",
    "Find out what replaced the file, and look for a stale cache in front of the index. Then publish a new version.",
    waivable=False,
)
SHARED_INDEX = Rule(
    "verify-shared-index",
    "note",
    "Another cell publishes this version to the same index, with a label that pip prefers. So users of this cell must "
    "name the exact version, and `verify` did.",
    "To let them install by name, give each variant an index of its own.",
)
UNCHANGED = Rule(
    "verify-unchanged",
    "note",
    "The nightly had nothing new, so users get an earlier one. Its files were compared with the tested ones.",
    "No action is needed.",
)
_LONGEST_PAUSE = 15.0  # seconds
_NO_CONNECTION = ("ConnectionError", "Max retries exceeded", "Retrying (Retry", "timed out", "No space left")


@dataclass
class Verified:
    """The findings about one wheel, and the downloaded file if it is the tested one."""

    findings: list[Finding] = field(default_factory=list)
    file: Path | None = None


def time_to_wait(settings: Publish, destination: Destination, record: Record) -> float:
    """Return how many seconds the index may take to show a new file."""
    if settings.verify_wait is not None:
        return settings.verify_wait
    if is_pypi(destination.name):
        return min(600, settings.timeout)  # the time for which its pages are cached
    return min(60 if record.uploaded else 15, settings.timeout)


@dataclass
class Verifier:
    """Verifies the wheels of one record. `say` shows what it is doing."""

    destination: Destination
    record: Record
    waivers: tuple[Allow, ...]
    other_labels: Collection[str]  # patterns for the local labels of the other cells that publish there
    deadline: float  # by `time.monotonic`; until then, the index's pages may be out of date
    scratch: Path
    log: Path
    say: Callable[[str], None]
    _pause: float = 1.0

    def verify(self, tested: Artifact, path: Path, python: Python) -> Verified:
        """Let pip choose a wheel for this Python, and compare it with the tested one at `path`."""
        (name,) = wheel_names([tested.name])
        if not {tag.platform for tag in name.tags} & {"any", *platform_tags()}:
            raise RunnerError(f"this machine cannot install {tested.name}", "Verify it where it was tested.")
        expected, listed = self._wait_for(name, path)
        if expected.file not in listed or listed[expected.file].is_yanked:
            state = "has yanked" if expected.file in listed else "does not list"
            return Verified([NOT_LISTED.at(tested.name, f"{self.destination.name} {state} {expected.file}")])
        findings = []
        chosen = self._download(expected.project, expected, python)
        if other := _other_choice(chosen, expected, listed):
            message = (
                f"`pip install {'--pre ' if expected.version.is_prerelease else ''}{name.project}` chooses {other}"
            )
            rule = SHARED_INDEX if self._is_of_other_cell(other, expected) else OTHER_CHOICE
            findings.append(rule.at(tested.name, message))
            if has_errors(findings, self.waivers):
                return Verified(findings)
            chosen = self._download(f"{expected.project}==={expected.version}", expected, python)
        if fault := _fault_of(chosen, expected, tested, path):
            return Verified([*findings, OTHER_BYTES.at(tested.name, fault, detail=chosen.output)])
        if expected != name:
            findings.append(UNCHANGED.at(tested.name, f"users get {expected.file}, which differs only in its version"))
        return Verified(findings, chosen.file)

    def _is_of_other_cell(self, file: str, expected: WheelName) -> bool:
        """Return whether a file is another cell's wheel of the same release."""
        for name in wheel_names([file]):
            if name.version.public == expected.version.public and name.variant != expected.variant:
                return any(matches(pattern, name.version.local or "") for pattern in self.other_labels)
        return False

    def _wait_for(self, name: WheelName, path: Path) -> tuple[WheelName, Links]:
        """Return the file that users should get, and the index's files once it is among them or the time is up."""
        expected = unchanged.copy_among(name.file, self.record.unchanged_since) or name.file
        while expected not in (listed := self.destination.files(name.project)):
            if not self._wait_a_little(f"waiting for the index to list {expected}"):
                # A run folder that was copied before the upload does not know that there was nothing new.
                if not _shows_upload(self.record):
                    expected = unchanged.find_published_copies({self.destination: [path]}).get(expected, expected)
                break
        return wheel_names([expected])[0], listed

    def _download(self, requirement: str, expected: WheelName, python: Python) -> pip_download.Download:
        """Return what pip downloads. It asks for the page itself, and may get an older one than we did."""
        while True:
            self.say(f"downloading {requirement} with pip")
            with self.destination.install_source(expected.project) as source:
                pre = expected.version.is_prerelease
                result = pip_download.download(requirement, python, source, self.scratch, self.log, pre=pre)
            chosen = wheel_names([result.file.name] if result.file else [])
            may_be_stale = not chosen or chosen[0].version < expected.version
            if not may_be_stale or not self._wait_a_little(f"waiting for pip to see {expected.file}"):
                break
        if not result.file and any(words in result.output for words in _NO_CONNECTION):
            raise RunnerError(f"pip cannot download {requirement}:\n{result.output}", "Check the network and the disk.")
        return result

    def _wait_a_little(self, reason: str) -> bool:
        """Sleep before another try. Return False if the time is up."""
        left = self.deadline - time.monotonic()
        if left > 0:
            self.say(reason)
            time.sleep(min(self._pause, left))
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        return left > 0


def _shows_upload(record: Record) -> bool:
    """Return whether a record has the outcome of an upload, which may be a failure."""
    return bool(record.uploaded or record.already_published or record.unchanged_since) or record.has_errors_in(UPLOAD)


def _other_choice(chosen: pip_download.Download, expected: WheelName, listed: Links) -> str:
    """Return the file that pip installs in place of the expected one, or "".

    pip was not offered sdists, since it would run their code. It takes one if that has a higher version.
    """
    if chosen.file and chosen.file.name != expected.file:
        return chosen.file.name
    for file, link in listed.items():
        if not file.endswith(".whl") and not link.is_yanked and (release := release_of(file)):
            is_allowed = expected.version.is_prerelease or not release[1].is_prerelease
            if is_allowed and release[1] > expected.version:
                return file
    return ""


def _fault_of(chosen: pip_download.Download, expected: WheelName, tested: Artifact, path: Path) -> str:
    """Return why the download is not the tested wheel, or "" if it is."""
    if not chosen.file:
        return f"the index lists {expected.file}, but pip cannot install it"
    if chosen.file.name != expected.file:
        return f"for the exact version, pip chooses {chosen.file.name}"
    if expected.file != tested.name:
        is_same = unchanged.is_copy(path, chosen.file)
        return "" if is_same else f"{expected.file} differs from the tested wheel in more than its version"
    found = sha256(chosen.file)
    return "" if found == tested.sha256 else f"pip got it with sha256 {found}, not {tested.sha256}"
