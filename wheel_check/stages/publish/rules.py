"""The rules of the publish stage and of the upload."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheel_check.config.tags import own_tags, parse_tags
from wheel_check.formats.release_files import release_of
from wheel_check.run.findings import Finding, Rule
from wheel_check.run.record import Artifact, Record
from wheel_check.run.tags import release_tags
from wheel_check.util.text import join_truncated

REHEARSAL = Rule(
    "publish-rehearsal",
    "error",
    "A file could not be uploaded to a temporary index, or could not be installed from it by name.",
    "The details say why.",
    waivable=False,
)
FINAL_VERSION = Rule(
    "publish-final-version",
    "error",
    "A nightly or an rc would publish a final version under the project's own name, which every user would install.",
    'Set `nightly.version = "{base}.dev{run_time}"`, `rc.version = "{base}rc{rc}"` or another name, or release with '
    "--channel stable.",
    waivable=False,
)
TAG_MISMATCH = Rule(
    "publish-tag-mismatch",
    "error",
    "A stable or rc release would have another version than its git tag.",
    "Correct the project's version and tag that commit, or correct the tag. Then build again.",
)
FOREIGN_TAG = Rule(
    "publish-foreign-tag",
    "warning",
    "The commit's only version tags have another name in them, and another version than this release.",
    "If the tag is meant for this project, correct it or the project's version.",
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
WOULD_REMOVE = Rule(
    "publish-would-remove",
    "note",
    "An upload would remove these old nightlies from the static index, as `publish.keep` asks.",
    "To keep more, raise `publish.keep`.",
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


def check_identity(record: Record) -> Iterator[Finding]:
    """Report the files of a nightly or an rc that have the project's own name and a final version."""
    if record.channel == "stable":
        return
    for file in record.files:
        if not (release := release_of(file.name)):
            continue
        name, version = release
        if not version.is_prerelease and name == canonicalize_name(record.project or name):
            yield FINAL_VERSION.at(file.name, f"this {record.channel} would publish {name} {version}, a final version")


def check_tags(record: Record, project: Path) -> Iterator[Finding]:
    """Report a stable or rc release whose commit has version tags, but none with the release's version."""
    if record.channel == "nightly" or record.source.dirty:  # with uncommitted edits, it is not the tagged source
        return
    tags = parse_tags(release_tags(project, record.source.commit, record.tags))
    releases = {release: file.name for file in record.files if (release := release_of(file.name))}
    for (name, version), file in releases.items():
        public = Version(version.public)
        # A tag such as v1 moves along with all 1.x releases, so it neither confirms nor contradicts one.
        exact = [tag for tag in tags if len(tag.version.release) > 1 or str(tag.version) != str(public.major)]
        own = own_tags(exact, [name, record.project, project.name])
        relevant, rule = (own, TAG_MISMATCH) if own else (exact, FOREIGN_TAG)
        if relevant and all(tag.version != public for tag in relevant):
            listed = join_truncated(tag.name for tag in relevant)
            yield rule.at(file, f"the commit is tagged {listed}, but the version to publish is {version}")


def conflict(name: str, published: str, ours: str) -> Finding:
    """Return the finding for a file that the destination has with another hash."""
    return CONFLICT.at(name, f"the destination has it with sha256 {published}, not {ours}")


def would_remove(names: Collection[str]) -> Finding:
    """Return the finding for the files that `publish.keep` would remove."""
    return WOULD_REMOVE.at("destination", f"an upload would remove {join_truncated(sorted(names))}")


def check_against_index(file: Artifact, listed: Mapping[str, str], channel: str) -> Iterator[Finding]:
    """Compare a file with `listed`, which has the names and hashes of its project's files on the index."""
    if listed.get(file.name) == file.sha256:
        yield ALREADY_THERE.at(file.name, "the destination has the same bytes already")
    elif file.name in listed:
        yield conflict(file.name, listed[file.name], file.sha256)
    own = release_of(file.name)
    versions = [Version(release[1].public) for name in listed if (release := release_of(name))]
    if channel == "nightly" and own and versions and Version(own[1].public) < max(versions):
        yield SORTS_BELOW.at(file.name, f"{own[1]} sorts below {max(versions)}, which the destination has")
