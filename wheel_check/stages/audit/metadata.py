"""Checks that the file name, METADATA and WHEEL agree, and that wheels of one version agree with each other."""

import re
from collections.abc import Iterator, Sequence

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import parse_tag
from packaging.utils import InvalidWheelFilename, canonicalize_name, canonicalize_version, parse_wheel_filename

from wheel_check.formats import torch_abi
from wheel_check.formats.policy import parse_platform
from wheel_check.formats.wheel import Wheel
from wheel_check.formats.wheel_file import WheelFile
from wheel_check.run.findings import Finding, Rule
from wheel_check.util.text import join_truncated

MALFORMED = Rule(
    "metadata-malformed",
    "error",
    "The file name does not parse, METADATA or WHEEL is missing or lacks a required field, a requirement "
    "does not parse, or there is not exactly one .dist-info folder.",
    "Let the build backend name and write these.",
)
MISMATCH = Rule(
    "metadata-mismatch",
    "error",
    "The file name, the .dist-info folder and METADATA disagree on the name or version.",
    "Do not rename wheels; set name and version under [nightly] instead.",
)
TAGS = Rule(
    "metadata-tags",
    "error",
    "The tags in WHEEL are not those in the file name, so nothing has checked what the name claims. "
    "Where the name only adds Python versions, it is a warning.",
    'Do not rename wheels; use `repair.strategy = "retag"`, which checks the binaries and rewrites both.',
)
PYTHON = Rule(
    "metadata-requires-python",
    "error",
    "Requires-Python excludes the one Python that the wheel is tagged for.",
    "Correct `requires-python`, or do not build for this Python.",
)
SIBLINGS = Rule(
    "metadata-siblings",
    "error",
    "Wheels of one version have different requirements. PyPI and uv read one wheel's and apply them to all.",
    "Give every wheel the same list, with environment markers for the differences.",
)
LOOSE_TORCH = Rule(
    "metadata-loose-torch",
    "error",
    "A binary uses torch's C++ ABI, which changes with every minor release, but the wheel accepts several. "
    "Under any other the import fails with an undefined symbol. It is a warning with `repair.pin-torch = false`, "
    "if only an extra asks for torch, or if the wheel has that binary for several versions.",
    "Require the torch that it was built with, such as torch==2.13.*, or move to torch's stable ABI. "
    "`repair.pin-torch` does the first for the wheels that wheel-check builds.",
)

_LONGEST_TAG = 300  # no file name is longer, and a longer line could expand to millions of tags


def check(wheel: Wheel) -> Iterator[Finding]:
    """Check that the file name, the .dist-info folder, METADATA and WHEEL are well formed and agree."""
    file = wheel.path.name
    try:
        name, version, _, tags = parse_wheel_filename(file)
    except InvalidWheelFilename as error:
        yield MALFORMED.at(file, str(error))
        return
    folders = {top for member in wheel.names if (top := member.partition("/")[0]).endswith(".dist-info")}
    if len(folders) != 1:
        yield MALFORMED.at(file, f"it has {len(folders)} .dist-info folders: {join_truncated(sorted(folders))}")
    if absent := [text for text in ("METADATA", "WHEEL") if text not in wheel.texts]:
        yield MALFORMED.at(file, f"it has no {' and no '.join(absent)}")
        return
    metadata, where = wheel.metadata, f"{wheel.dist_info}/METADATA"
    if len(metadata.requirements) < len(metadata.raw.get("requires_dist", ())):
        yield MALFORMED.at(where, "a Requires-Dist line does not parse, and installers refuse that")
    folder_name, _, folder_version = wheel.dist_info.removesuffix(".dist-info").rpartition("-")
    for place, stated_name, stated_version in (
        (where, metadata.name, metadata.version),
        (wheel.dist_info, folder_name, folder_version),
    ):
        if canonicalize_name(stated_name) != name:
            yield MISMATCH.at(place, f"it has the name '{stated_name}', but the file name has '{name}'")
        if canonicalize_version(stated_version) != canonicalize_version(version):
            yield MISMATCH.at(place, f"it has the version '{stated_version}', but the file name has '{version}'")
    yield from _wheel_file(wheel, {str(tag) for tag in tags})
    yield from _requires_python(wheel)


def _wheel_file(wheel: Wheel, named: set[str]) -> Iterator[Finding]:
    where, fields = f"{wheel.dist_info}/WHEEL", WheelFile(wheel.texts["WHEEL"])
    if not re.match(r"1\.\d", fields.version):
        yield MALFORMED.at(where, "its Wheel-Version is missing or is not 1.x")
    stated = {tag for line in fields.tags for tag in _expand(line)}
    if set(map(_modern, stated)) == set(map(_modern, named)):
        return
    only_adds_pythons = stated < named and _platforms(stated) == _platforms(named)
    yield TAGS.at(
        where,
        f"it has {join_truncated(sorted(stated)) or 'no tag'}; the file name has {join_truncated(sorted(named))}",
        severity="warning" if only_adds_pythons else "error",
    )


def _platforms(tags: set[str]) -> set[str]:
    return {_modern(tag).rpartition("-")[2] for tag in tags}


def _expand(line: str) -> set[str]:
    """Return the tags that a line such as py2.py3-none-any stands for. A malformed line stands for itself."""
    if len(line) > _LONGEST_TAG:
        return {line[:_LONGEST_TAG]}
    try:
        return {str(tag) for tag in parse_tag(line)}
    except ValueError:
        return {line}


def _modern(tag: str) -> str:
    """Return a tag in today's spelling: manylinux2014 becomes manylinux_2_17."""
    start, _, platform = tag.rpartition("-")
    return f"{start}-{parse_platform(platform) or platform}"


def _requires_python(wheel: Wheel) -> Iterator[Finding]:
    only = re.fullmatch(r"cp3(\d+)", wheel.name_parts[2])
    try:
        wanted = SpecifierSet(wheel.metadata.raw.get("requires_python", ""))
    except InvalidSpecifier:
        return  # installers ignore it, and the PyPI rules report it
    if not only or not wheel.abis[0].startswith("cp"):
        return
    if not any(f"3.{only[1]}.{patch}" in wanted for patch in range(40)):
        yield PYTHON.at(f"{wheel.dist_info}/METADATA", f"Requires-Python is {wanted}, but the tag is {only[0]}")


def check_torch(wheel: Wheel, *, must_pin: bool) -> Iterator[Finding]:
    """Check that the wheel accepts only one minor release of torch, if a binary can load on only one."""
    declared = [r for r in wheel.metadata.requirements if canonicalize_name(r.name) == "torch"]
    always = [r for r in declared if torch_abi.can_apply_on_linux(r, ())]
    declared = always or [r for r in declared if torch_abi.can_apply_on_linux(r, wheel.metadata.extras)]
    if any(not r.marker and not torch_abi.accepts_several_minors(r) for r in declared):
        return
    if not (loose := next(filter(torch_abi.accepts_several_minors, declared), None)):
        return
    symbols = {member: symbol for member, elf in wheel.binaries.items() if (symbol := torch_abi.unstable_symbol(elf))}
    if not symbols:
        return
    # A package may choose among builds such as _C_torch212.so and _C_torch213.so at run time.
    has_several_builds = len({re.sub(r"(?<!\d)2[._]?\d[\d._]*", "", member) for member in symbols}) < len(symbols)
    member, symbol = next(iter(symbols.items()))
    message = f"it needs {symbol} from torch's unstable ABI, under '{loose}'"
    is_error = must_pin and always and not has_several_builds
    yield LOOSE_TORCH.at(member, message, severity="error" if is_error else "warning")


def check_siblings(wheels: Sequence[Wheel]) -> Iterator[Finding]:
    """Check that the wheels of one version have the same requirements."""
    first: dict[tuple[str, str], Wheel] = {}
    for wheel in wheels:
        release = canonicalize_name(wheel.name_parts[0]), canonicalize_version(wheel.name_parts[1])
        other = first.setdefault(release, wheel)
        if differing := _requirements(wheel) ^ _requirements(other):
            yield SIBLINGS.at(
                wheel.path.name, f"it differs from {other.path.name} in {join_truncated(sorted(differing))}"
            )


def _requirements(wheel: Wheel) -> set[str]:
    python = "".join(sorted(wheel.metadata.raw.get("requires_python", "").replace(" ", "").split(",")))
    requirements = (str(r).replace(r.name, canonicalize_name(r.name), 1) for r in wheel.metadata.requirements)
    return {*requirements, f"Python{python}"}
