"""What PyPI refuses in a file's name, size and archive. `pypi_metadata` has the rest.

The rules follow Warehouse as of RULES_DATE, and refuse no more than it does.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from packaging.utils import (
    InvalidSdistFilename,
    InvalidWheelFilename,
    canonicalize_name,
    canonicalize_version,
    parse_sdist_filename,
    parse_wheel_filename,
)

from wheel_check.formats.metadata import Metadata, scripts_of
from wheel_check.formats.sdist import Sdist
from wheel_check.formats.wheel import Wheel
from wheel_check.formats.zip import DEFLATED, STORED
from wheel_check.run.findings import Finding, Rule
from wheel_check.stages.audit import pypi_metadata
from wheel_check.stages.audit.archive import largest
from wheel_check.util.errors import FormatError
from wheel_check.util.text import size

RULES_DATE = "2026-08-21"

FILE_NAME = Rule(
    "pypi-file-name",
    "error",
    "The file name does not parse, is not normalised, is too long, or names another project or version.",
    "Use a current build backend, and do not rename its output.",
)
PLATFORM = Rule(
    "pypi-platform",
    "error",
    "PyPI does not take this platform tag. It takes manylinux and musllinux, but no plain linux_x86_64.",
    'Repair the wheel, or set `publish.rules = "none"` for another index.',
)
TOO_LARGE = Rule(
    "pypi-too-large",
    "error",
    "The file is over PyPI's limit: 100 MiB unless it was raised for the project, and never more than 1 GiB.",
    "Make it smaller, or set `publish.size-limit` to the limit that PyPI granted.",
)
ZIP = Rule(
    "pypi-zip",
    "error",
    "PyPI's strict ZIP reader refuses the archive: a data descriptor, a repeated name, stray bytes, another "
    "compression method, records that disagree, or 50-fold expansion past 64 MiB.",
    "Write the wheel with a standard ZIP library to a seekable file, as `wheel pack` does.",
)
CONTENTS = Rule(
    "pypi-contents",
    "error",
    "A file that PyPI reads is missing or malformed: WHEEL, METADATA, RECORD, entry_points.txt, PKG-INFO "
    "or a License-File. An sdist must also have one top folder and no sparse member.",
    "Let a current build backend write these.",
)
SECOND_SDIST = Rule("pypi-second-sdist", "error", "A release can have one sdist.", "Upload one of them.")

_HARD_CAP = 1 << 30
_LINUX_CPUS = "x86_64|i686|aarch64|armv7l|ppc64le|s390x"
_PLATFORMS = re.compile(
    rf"any|win32|win_(amd64|arm64|ia64)|linux_armv[67]l|manylinux(1|2010)_(x86_64|i686)"
    rf"|manylinux2014_({_LINUX_CPUS}|ppc64)|musllinux_\d+_\d+_({_LINUX_CPUS}|riscv64)"
    rf"|manylinux_\d+_\d+_({_LINUX_CPUS}|riscv64|ppc64)"
    r"|macosx_(10_\d+|(1[1-5]|26)_0)_(ppc|ppc64|i386|x86_64|arm64|intel|fat|fat3|fat64|universal|universal2)"
    r"|ios_\d+_\d+_(arm64|x86_64)_(iphoneos|iphonesimulator)|android_\d+_(armeabi_v7a|arm64_v8a|x86|x86_64)"
    r"|pyemscripten_\d+_\d+_wasm32"
)


def check_wheel(wheel: Wheel, limit: int) -> Iterator[Finding]:
    """Report what PyPI would refuse in a wheel. `limit` is the project's size limit."""
    file = wheel.path.name
    yield from _any_file(file, wheel.size, limit, largest(wheel))
    yield from _zip(wheel)
    for platform in wheel.platforms:
        if platform and not _PLATFORMS.fullmatch(platform):
            yield PLATFORM.at(file, f"PyPI refuses the platform tag {platform}")
    dist_info = "-".join(file.split("-")[:2]) + ".dist-info"
    names = set(wheel.names)
    for name in ("WHEEL", "METADATA", "RECORD"):
        if f"{dist_info}/{name}" not in names:
            yield CONTENTS.at(
                f"{dist_info}/{name}", "it is missing; PyPI spells the folder exactly as the file name does"
            )
    if "RECORD" in wheel.texts and (wheel.record is None or [] in wheel.record):
        yield CONTENTS.at(f"{dist_info}/RECORD", "it is not UTF-8 CSV, or has a blank line")
    yield from _entry_points(wheel)
    if "METADATA" in wheel.texts:
        yield from pypi_metadata.check(wheel.metadata, f"{wheel.dist_info}/METADATA")
        yield from _licences(wheel.metadata, f"{dist_info}/licenses", names)
        yield from _wheel_name(file, wheel.metadata)


def check_sdist(sdist: Sdist, limit: int, *, is_also_zip: bool) -> Iterator[Finding]:
    """Report what PyPI would refuse in an sdist. `limit` is the project's size limit."""
    file = sdist.path.name
    yield from _any_file(file, sdist.size, limit, "")
    if is_also_zip:
        yield ZIP.at(file, "it reads as both a tar and a ZIP")
    for name in sdist.sparse:
        yield CONTENTS.at(name, "it is a sparse member")
    where = f"{sdist.top}/PKG-INFO"
    if where not in sdist.texts:
        yield CONTENTS.at(file, "it has no PKG-INFO" if sdist.top else "its members share no top folder")
        return
    metadata = Metadata(sdist.texts[where])
    yield from pypi_metadata.check(metadata, where)
    yield from _licences(metadata, sdist.top, set(sdist.names))
    expected = f"{_normal_name(metadata.name)}-{canonicalize_version(metadata.version, strip_trailing_zero=False)}"
    if file != f"{expected}.tar.gz":
        yield FILE_NAME.at(file, f"PyPI takes this sdist only as {expected}.tar.gz")


def check_set(files: Sequence[str]) -> Iterator[Finding]:
    """Report each sdist that is not the first of its release."""
    releases = set()
    for file in files:
        try:
            release = parse_sdist_filename(file)
        except InvalidSdistFilename:
            continue
        if release in releases:
            yield SECOND_SDIST.at(file, f"there is another sdist of {release[0]} {release[1]}")
        releases.add(release)


def _normal_name(name: str) -> str:
    """Return a project's name as it is written in file names."""
    return canonicalize_name(name).replace("-", "_")


def _any_file(file: str, length: int, limit: int, remark: str) -> Iterator[Finding]:
    if re.search(r"[\x00-\x1f\x7f\\]", file) or len(file.encode(errors="replace")) > 246:
        yield FILE_NAME.at(file, "it has a control character or a backslash, or is over 246 bytes long")
    if length > (limit := min(limit, _HARD_CAP)):
        yield TOO_LARGE.at(file, f"it is {size(length)}, over the limit of {size(limit)}; {remark}".rstrip("; "))


def _zip(wheel: Wheel) -> Iterator[Finding]:
    file = wheel.path.name
    faults: dict[str, list[str]] = {}
    for irregularity in wheel.irregular:
        faults.setdefault(irregularity.description, []).append(irregularity.member or file)
    for member in wheel.members:
        if member.method not in (STORED, DEFLATED):
            faults.setdefault("it is neither stored nor deflated", []).append(member.name)
    if repeated := [name for name, times in Counter(m.name for m in wheel.members).items() if times > 1]:
        faults["its name repeats"] = repeated
    for fault, (first, *others) in faults.items():
        yield ZIP.at(first, fault + (f" ({len(others)} more members too)" if others else ""))
    unpacked = sum(member.size for member in wheel.members)
    if unpacked > max(64 << 20, 50 * wheel.size):
        yield ZIP.at(file, f"it unpacks from {size(wheel.size)} to {size(unpacked)}, more than 50 times as much")


def _wheel_name(file: str, metadata: Metadata) -> Iterator[Finding]:
    try:
        _, version, _, _ = parse_wheel_filename(file)
    except InvalidWheelFilename as error:
        yield FILE_NAME.at(file, str(error))
        return
    if file.partition("-")[0] != _normal_name(metadata.name):
        yield FILE_NAME.at(file, f"for the project '{metadata.name}' it must start with {_normal_name(metadata.name)}-")
    if canonicalize_version(version) != canonicalize_version(metadata.version):
        yield FILE_NAME.at(file, f"its version is {version}, but METADATA has {metadata.version}")


def _entry_points(wheel: Wheel) -> Iterator[Finding]:
    where = f"{wheel.dist_info}/entry_points.txt"
    try:
        for name in scripts_of(wheel.texts.get("entry_points.txt", b"")):
            if not re.fullmatch(r"[\w.-]+", name):
                yield CONTENTS.at(where, f"'{name}' is not a valid script name")
    except FormatError as error:
        yield CONTENTS.at(where, str(error))


def _licences(metadata: Metadata, folder: str, names: set[str]) -> Iterator[Finding]:
    for licence in pypi_metadata.as_sent(metadata).get("license_files", ()):
        if (path := posixpath.join(folder, licence)) not in names:
            yield CONTENTS.at(path, f"the License-File {licence} is missing")
