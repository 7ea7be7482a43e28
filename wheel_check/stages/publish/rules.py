"""The rules of the publish stage and of the upload."""

from collections.abc import Iterator, Mapping

from packaging.utils import (
    InvalidSdistFilename,
    InvalidWheelFilename,
    canonicalize_name,
    parse_sdist_filename,
    parse_wheel_filename,
)
from packaging.version import Version

from wheel_check.run.findings import Finding, Rule
from wheel_check.run.record import Artifact, Record

REHEARSAL = Rule(
    "publish-rehearsal",
    "error",
    "twine could not upload a file to the loopback index, or that index served back other bytes.",
    "twine's output says why.",
    waivable=False,
)
FINAL_VERSION = Rule(
    "publish-final-version",
    "error",
    "A nightly would publish a final version under the project's own name, which every user would install.",
    'Set `nightly.version = "{base}.dev{commit_time}"` or `nightly.name`, or release with --channel stable.',
    waivable=False,
)
CONFLICT = Rule(
    "publish-conflict",
    "error",
    "The destination has a file of this name with other bytes. Indexes never replace a file.",
    "Use a new version.",
    waivable=False,
)
ALREADY_THERE = Rule(
    "publish-already-there",
    "note",
    "The destination has this exact file, so an upload skips it.",
    "No action is needed.",
)
SORTS_BELOW = Rule(
    "publish-sorts-below",
    "warning",
    "The destination has a higher version, so installers would ignore this nightly. 1.0.dev1 sorts below 1.0.",
    "Raise the project's version right after each release.",
)
UNREACHABLE = Rule(
    "publish-index-unreachable",
    "warning",
    "A dry run could not find or read the index, so conflicts are unchecked. In an upload this is exit 3.",
    "Check the network, the credentials and `publish.index-url`.",
)


def release_of(file: str) -> tuple[str, Version] | None:
    """Return the project and version in a file name, or None if it does not parse."""
    try:
        return (parse_wheel_filename if file.endswith(".whl") else parse_sdist_filename)(file)[:2]
    except (InvalidWheelFilename, InvalidSdistFilename):
        return None


def check_identity(record: Record) -> Iterator[Finding]:
    """Report the files of a nightly that have the project's own name and a final version."""
    if record.channel != "nightly":
        return
    for file in record.files:
        if not (release := release_of(file.name)):
            continue
        name, version = release
        if not version.is_prerelease and name == canonicalize_name(record.project or name):
            yield FINAL_VERSION.at(file.name, f"this nightly would publish {name} {version}, a final version")


def check_against_index(file: Artifact, listed: Mapping[str, str], channel: str) -> Iterator[Finding]:
    """Compare a file with `listed`, which has the names and hashes of its project's files on the index."""
    if listed.get(file.name) == file.sha256:
        yield ALREADY_THERE.at(file.name, "the destination has the same bytes already")
    elif file.name in listed:
        yield CONFLICT.at(file.name, f"the destination has it with sha256 {listed[file.name]}, not {file.sha256}")
    own = release_of(file.name)
    versions = [Version(release[1].public) for name in listed if (release := release_of(name))]
    if channel == "nightly" and own and versions and Version(own[1].public) < max(versions):
        yield SORTS_BELOW.at(file.name, f"{own[1]} sorts below {max(versions)}, which the destination has")
