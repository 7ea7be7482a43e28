"""The keys that the configuration can have. docs/configuration.md explains them."""

import datetime
import re
import string
from typing import Annotated, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, field

from wheel_check.config.indexes import is_pypi
from wheel_check.formats.archs import Target, parse_targets
from wheel_check.util.text import suggestion

# An error message says "KEY must be DESCRIPTION", so give each pattern a description.
Seconds = Annotated[float, Meta(gt=0, le=30 * 86400, description='a time of up to 30 days, such as 90, "10m" or "2h"')]
Words = Annotated[str, Meta(pattern=r"\S", description="some text in quotes")]
Variables = dict[Annotated[str, Meta(pattern=r"^[^=\x00]+$", description="a variable's name")], str | int]
Url = Annotated[str, Meta(pattern=r"^https?://[^/\s]\S*$|^$", description="a URL that starts with https:// or http://")]
TorchIndex = Annotated[
    str, Meta(pattern=r"^(https?|file)://\S+$|^$", description="an https://, http:// or file:// URL")
]
PlatformTag = Annotated[
    str,
    Meta(
        pattern=r"^((many|musl)linux_\d+_\d+|manylinux(1|2010|2014))(_\w+)?$|^$",
        description='a platform tag such as "manylinux_2_28"',
    ),
]
StaticLocation = Annotated[
    str,
    Meta(
        pattern=r"^(s3://[\w.-]+(/(?!\.\.?(/|$))[^/\x00]*)*|file:///[^\x00]*|(?![A-Za-z][\w+.-]*:/)[^\x00]*)$",
        description="a folder, or a URL such as s3://bucket/whl",
    ),
]
Operator = Annotated[str, Meta(pattern=r"^\w+(::|\.)\w+(\.\w+)?$", description='an operator such as "mylib::add"')]
CheckName = Annotated[
    str, Meta(pattern=r"^\w[\w .+-]{0,63}$", description="a name of up to 64 letters, digits, spaces and . _ + -")
]
FILE_LINE = re.compile(r"\s*(?P<option>-r|-c|--requirement|--constraint)[\s=]*(?P<file>[^\s=].*?)\s*")
CHANNELS = ("nightly", "rc", "stable")  # each has a table of its name
PLACEHOLDERS = ("name", "version", "base", "run_time", "commit_time", "today", "calver", "sha", "rc", "variant")


class Table(msgspec.Struct, frozen=True, rename="kebab", forbid_unknown_fields=True, omit_defaults=True):
    """The base of all tables: keys have dashes, and unknown keys are errors."""


class Environment(Table, frozen=True):
    """`[environment]`: where the packages for build, smoke and test come from."""

    constraints: tuple[str, ...] = ()
    host_packages: tuple[str, ...] = ()
    torch_index: TorchIndex = ""
    user_supplied: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _check_requirements(self.constraints)
        _check_requirements(self.host_packages + self.user_supplied, allow_files=False)

    @property
    def provided_names(self) -> list[str]:
        """The packages that users have without the wheel declaring them: host packages and user-supplied ones."""
        return [re.split(r"[^\w.-]", line.strip())[0] for line in self.host_packages + self.user_supplied]


class Build(Table, frozen=True):
    """`[build]`: how the wheel is built."""

    env: Variables = {}
    requires: tuple[str, ...] = ()
    isolation: bool = True
    config_settings: dict[str, str | list[str]] = {}
    before: str | tuple[str, ...] = ()
    command: str = ""
    include: tuple[str, ...] = ()
    sdist: bool = False
    root: Annotated[str, Meta(pattern="^/", description="a path that starts with /")] = "/tmp"
    timeout: Seconds | None = None
    image: Annotated[str, Meta(pattern=r"^(\w[\w./:@-]*)?$", description="an image's name, such as HOST/NAME:TAG")] = ""

    def __post_init__(self) -> None:
        _check_requirements(self.requires, allow_files=self.isolation)
        for pattern in self.include:
            if not pattern.strip("./") or re.search(r"^/|(^|/)\.\.(/|$)|[^/]\*\*|\*\*[^/]", pattern):
                raise ValueError(
                    f"include takes patterns below the project's folder, such as data/**/*.bin, not '{pattern}'"
                )


class Repair(Table, frozen=True):
    """`[repair]`: what is grafted, and which platform tag the wheel gets."""

    strategy: Literal["auditwheel", "retag", "none"] = "auditwheel"
    platform: PlatformTag = ""
    exclude: tuple[str, ...] = ()
    pin_torch: bool = True


class Audit(Table, frozen=True):
    """`[audit]`: the project's own demands on the wheel's contents."""

    max_size: str | int = 0
    gpu_archs: str | tuple[str | int | float, ...] = ()
    require_files: tuple[str, ...] = ()
    require_symbols: tuple[str, ...] | dict[str, tuple[str, ...]] = ()
    forbid_symbols: tuple[str, ...] | dict[str, tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        _ = self.max_bytes, self.targets

    @property
    def max_bytes(self) -> int:
        """`max-size` in bytes, or 0 for no limit."""
        return parse_size(self.max_size)

    @property
    def checks_symbols(self) -> bool:
        """Whether it has symbol patterns, which need every export of each binary."""
        return bool(self.require_symbols or self.forbid_symbols)

    @property
    def targets(self) -> list[Target]:
        """The parsed `gpu-archs`."""
        return parse_targets([self.gpu_archs] if isinstance(self.gpu_archs, str) else map(str, self.gpu_archs))


class Smoke(Table, frozen=True):
    """`[smoke]`: what is imported and loaded."""

    timeout: Seconds = 120
    imports: tuple[str, ...] = ()
    ops: tuple[Operator, ...] = ()
    script: str = ""
    check_bounds: bool = True
    skip_imports: tuple[str, ...] = ()


class Override(Table, frozen=True):
    """A `[[test.override]]`: special treatment for some tests, with its reason."""

    match: Words
    reason: Words
    retries: Annotated[int, Meta(ge=0, le=100)] = 0
    env: Variables = {}
    timeout: Seconds | None = None
    skip: bool = False
    variants: tuple[str, ...] = ()
    until: datetime.date | None = None


class Test(Table, frozen=True):
    """`[test]`: how pytest runs, and what counts as a pass."""

    paths: tuple[str, ...] = ()
    args: str | tuple[str, ...] = ()
    requires: tuple[str, ...] | None = None
    isolation: Literal["session", "file", "test"] = "session"
    jobs: Annotated[int, Meta(ge=1, le=1024)] | Literal["auto"] = 1
    timeout: Seconds = 600
    session_timeout: Seconds = 6 * 3600
    min_passed: Annotated[int, Meta(ge=0)] = 0
    require_run: tuple[str, ...] = ()
    protect_env: tuple[str, ...] = ()
    override: tuple[Override, ...] = ()
    directory: str = ""
    env: Variables = {}
    before: str | tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _check_requirements(self.requires or ())


class Check(Table, frozen=True):
    """A `[[check]]`: a command of the user's that must pass, with the wheel installed."""

    name: CheckName
    command: Words
    timeout: Seconds | None = None


class Allow(Table, frozen=True):
    """An `[[allow]]`: a waiver for the findings of one rule."""

    rule: str
    reason: Words
    where: str = "*"
    match: str = ""


class Channel(Table, frozen=True):
    """`[nightly]`, `[rc]` or `[stable]`: the templates for the name and version in that channel."""

    name: str = ""
    version: str = ""

    def __post_init__(self) -> None:
        try:
            parts = [part for text in (self.name, self.version) for part in string.Formatter().parse(text)]
        except ValueError:
            raise ValueError("the braces do not match; write a placeholder as {base}") from None
        for _, key, spec, conversion in parts:
            if key is not None and (key not in PLACEHOLDERS or spec or conversion):
                hint = suggestion(key, PLACEHOLDERS)
                raise ValueError(
                    f"unknown placeholder {{{key}}}{hint}; there are {', '.join(PLACEHOLDERS)} and the axes"
                )

    @property
    def renames(self) -> bool:
        """Whether any template is set."""
        return bool(self.name or self.version)

    def uses(self, *placeholders: str) -> bool:
        """Return whether the name or the version has one of these placeholders."""
        return any(f"{{{placeholder}}}" in self.name + self.version for placeholder in placeholders)


class Publish(Table, frozen=True):
    """`[publish]`: where uploads go."""

    repository: Literal["pypi", "testpypi", ""] = ""
    repository_url: Url = ""
    static_index: StaticLocation = ""
    keep: Annotated[int, Meta(ge=1)] | None = None
    command: str = ""
    index_url: Url = ""
    first_upload: bool = False
    rules: Literal["pypi", "none"] | None = None
    size_limit: str | int = "100 MiB"
    project_size_limit: str | int = "10 GiB"
    compare_limit: str | int | None = None
    verify_wait: Seconds | None = None
    timeout: Seconds = 900

    def __post_init__(self) -> None:
        for size in (self.size_limit, self.project_size_limit, self.compare_limit or 0):
            parse_size(size)
        for url in (self.repository_url, self.index_url):
            try:
                _ = urlsplit(url).port
            except ValueError:
                raise ValueError("a URL has a malformed host or port; write / in a password as %2F") from None
        if self.repository and self.repository_url:
            raise ValueError("set repository or repository-url, not both")
        if sum(map(bool, (self.repository, self.repository_url, self.static_index, self.command))) > 1:
            raise ValueError('set only one of repository, repository-url, static-index and command; "" unsets one')
        if self.command and "{files}" not in self.command:
            raise ValueError("command must have {files} in it, which stands for the tested files")

    @property
    def destination(self) -> str:
        """The value of the key that names the destination, or ""."""
        return self.repository or self.repository_url or self.static_index or self.command

    @property
    def follows_pypi(self) -> bool:
        """Whether PyPI's rules apply. They do for PyPI, and while no destination is set."""
        if self.rules or self.repository or not self.has_destination:
            return self.rules != "none"
        return is_pypi(self.repository_url or self.index_url)

    @property
    def has_destination(self) -> bool:
        """Whether any destination is set."""
        return bool(self.destination)


class Ci(Table, frozen=True):
    """`[ci]`: what `matrix --json` tells a CI system about a cell."""

    runner: Words | tuple[Words, ...] = "ubuntu-latest"
    build_runner: Words | tuple[Words, ...] = "ubuntu-latest"
    shards: Annotated[int, Meta(ge=1, le=256)] = 1


class Config(Table, frozen=True):
    """The settings of one cell."""

    environment: Environment = field(default_factory=Environment)
    build: Build = field(default_factory=Build)
    repair: Repair = field(default_factory=Repair)
    audit: Audit = field(default_factory=Audit)
    smoke: Smoke = field(default_factory=Smoke)
    test: Test = field(default_factory=Test)
    check: tuple[Check, ...] = ()
    allow: tuple[Allow, ...] = ()
    nightly: Channel = field(default_factory=Channel)
    rc: Channel = field(default_factory=Channel)
    stable: Channel = field(default_factory=Channel)
    publish: Publish = field(default_factory=Publish)
    ci: Ci = field(default_factory=Ci)
    gpu: Literal["cuda", "rocm", "none"] | None = None
    min_gpus: Annotated[int, Meta(ge=1)] = 1

    def __post_init__(self) -> None:
        names = [check.name for check in self.check]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two checks are both named '{repeated[0]}'")

    def channel(self, name: str) -> Channel:
        """Return the table of the channel with this name."""
        return {"nightly": self.nightly, "rc": self.rc, "stable": self.stable}[name]


def parse_size(value: str | int) -> int:
    """Return the bytes in a size such as 100MB or 1.5 GiB."""
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)\s*(?:([kmg])(i?))?b?", str(value).strip().lower())
    if not found:
        raise ValueError(f"'{value}' is not a size; write it as 100 MiB, 100MB or 1.5 GiB")
    power = " kmg".index(found[2] or " ")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)


def env_as_text(variables: Variables) -> dict[str, str]:
    """Return an `env` table with its numbers as text."""
    return {name: str(value) for name, value in variables.items()}


def _check_requirements(lines: tuple[str, ...], *, allow_files: bool = True) -> None:
    for line in lines:
        if FILE_LINE.fullmatch(line):
            if allow_files:
                continue
            raise ValueError(f"'{line}' names a file, which works only for packages that wheel-check installs")
        from packaging.requirements import InvalidRequirement, Requirement  # too slow to import for `nox -l`

        try:
            Requirement(line)
        except InvalidRequirement:
            raise ValueError(f"'{line}' is not a requirement; write it as torch or torch==2.13.0") from None
