"""Decides which of the runner's libraries the wheel may use, and names those that it asked for and did not get."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from wheel_check.config.schema import Allow
from wheel_check.formats.libraries import family_of
from wheel_check.formats.modules import module_name, with_packages
from wheel_check.formats.platforms import linux_platforms
from wheel_check.formats.policy import Platform
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.guest.code_kinds import is_test_code
from wheel_check.host.library_names import base_name, files_in, named_by
from wheel_check.host.loader_variables import LoaderVariables, RunnerLibrary
from wheel_check.host.system_libraries import system_copies
from wheel_check.host.venv import Environment
from wheel_check.run.findings import Finding, Rule, waiver_reason
from wheel_check.stages.common import binary_rules
from wheel_check.util.process import clean_env
from wheel_check.util.text import join_truncated

RUNNER_LIBRARY = Rule(
    "link-runner-library",
    "warning",
    "The wheel or a failure names a library that the runner has only through LD_LIBRARY_PATH or LD_PRELOAD. Users do "
    "not have it, so smoke and test ran without it. It is a note if `repair.exclude` or a waiver lets it through.",
    "Graft it, or depend on the package that ships it. If users install it themselves, add an [[allow]] with "
    'rule = "smoke-host-library" and its name as `match`.',
)
# A waiver of one of these rules says that users bring the library themselves.
_WAIVERS_FOR_LOADING = ("smoke-host-library", "smoke-optional-library")


class RunnerLibraries:
    """The runner's LD_LIBRARY_PATH and LD_PRELOAD, as one installed wheel gets them."""

    def __init__(
        self, wheel: Wheel, environment: Environment, excluded: Sequence[str], waivers: Sequence[Allow]
    ) -> None:
        self._wheel, self._environment, self._excluded, self._waivers = wheel, environment, excluded, waivers
        self._loader = loader = LoaderVariables(clean_env())
        loader.allow_driver()
        loader.allow_host_packages(environment)
        before = set(loader.withheld)
        loader.allow_python(environment)
        self._for_python = {each for each in before - loader.withheld if family_of(each.name) != "python"}
        # Every user has the platform's libraries, but on some systems only LD_LIBRARY_PATH leads to them.
        platform = next(iter(linux_platforms(wheel)), Platform("linux", (), ""))
        loader.allow([each for each in self._withheld() if platform.provides(each.name) and self._is_only_copy(each)])
        self._allowed = {library: reason for library in self._withheld() if (reason := self._reason_to_allow(library))}
        loader.allow(self._allowed)

    def variables(self, scratch: Path) -> dict[str, str]:
        """Return LD_LIBRARY_PATH and LD_PRELOAD, with only the allowed libraries."""
        return self._loader.reduced(scratch)

    def findings(self, output: str, *, has_failed: bool) -> Iterator[Finding]:
        """Name the libraries that matter to this wheel. `output` is the text of the stage's failures and skips."""
        for library in _one_per_name(self._allowed):
            if self._users_of(library) or library.variable == "LD_PRELOAD":
                message = f"{_origin(library)}, and was let through because of {self._allowed[library]}"
                yield RUNNER_LIBRARY.at(library.name, message, severity="note", hint="Users must install it too.")
        for library in _one_per_name(self._for_python):
            if (users := self._users_of(library)) and self._is_only_copy(library):
                message = f"{_origin(library)} for Python's own use, but {join_truncated(users, 3)} may take it too"
                yield RUNNER_LIBRARY.at(library.name, message)
        withheld = self._withheld()
        causes = _one_per_name(library for library in withheld if _is_named_in(output, library))
        for library in causes:
            yield _withheld_finding(library, "a failure or a skip points to it")
        explained = {base_name(library.name) for library in causes}
        for library in _one_per_name(withheld):
            users = self._users_of(library)
            if users and base_name(library.name) not in explained and self._is_only_copy(library):
                yield _withheld_finding(library, f"it is named in {join_truncated(users, 3)}")
        if has_failed and withheld and not causes:
            yield from _list_withheld(withheld)

    def _withheld(self) -> list[RunnerLibrary]:
        return sorted(self._loader.withheld)

    def _is_only_copy(self, library: RunnerLibrary) -> bool:
        """Return whether the loader has no other file with this name, in the system or in the environment."""
        return not system_copies(library.name) and base_name(library.name) not in self._in_environment

    def _reason_to_allow(self, library: RunnerLibrary) -> str:
        is_excluded = any(fnmatchcase(library.name, pattern) for pattern in self._excluded)
        if is_excluded and base_name(library.name) not in self._in_environment:  # a dependency's copy comes first
            return "repair.exclude"
        waivers = [w for w in self._waivers if w.rule in (*_WAIVERS_FOR_LOADING, binary_rules.MISSING_LIBRARY.id)]
        if not waivers:
            return ""
        users = self._users_of(library)
        # Smoke names a library's user by its file, or by the module whose import loaded it.
        places = ["", *users, *(module for user in users for module in with_packages(module_name(user)))]
        candidates = [(rule, place) for rule in _WAIVERS_FOR_LOADING for place in places]
        candidates += [(binary_rules.MISSING_LIBRARY.id, user) for user in users if user in self._wheel.binaries]
        for rule, place in candidates:
            if waiver_reason(Finding(rule, "error", "", place, f"{library.name} {library.path}", ""), waivers):
                return f"the waiver of {rule}"
        return ""

    def _users_of(self, library: RunnerLibrary) -> list[str]:
        return self._users.get(base_name(library.name), [])

    @cached_property
    def _users(self) -> dict[str, list[str]]:
        """For the base name of each library, the members of the wheel that link to it or name it."""
        users = defaultdict(list)
        for member in self._wheel.names:
            if member in self._wheel.binaries or (member.endswith(".py") and not is_test_code(member)):
                for name in named_by(
                    self._environment.site_packages / installed_path(member), self._wheel.binaries.get(member)
                ):
                    users[name].append(member)
        return users

    @cached_property
    def _in_environment(self) -> set[str]:
        """The base names of the libraries that the wheel and its dependencies ship."""
        folders = [self._environment.path / "lib", *self._environment.host_packages.glob("*")]
        return {base_name(file.name) for folder in folders for file in files_in(folder) if file.suffix != ".py"}


def _is_named_in(output: str, library: RunnerLibrary) -> bool:
    """Return whether the loader's errors in `output` are about this library, or about a symbol that it preloaded."""
    if re.search(rf"(?<![\w.-]){re.escape(library.name)}(: cannot open|: version|: No such file)", output):
        return True
    symbols = set(re.findall(r"undefined symbol:? ([\w.$]+)", output))
    if not symbols or library.variable != "LD_PRELOAD" or not library.path.is_file():
        return False
    content = library.path.read_bytes()
    return any(f"\0{symbol}\0".encode() in content for symbol in symbols)


def _withheld_finding(library: RunnerLibrary, evidence: str) -> Finding:
    hint = RUNNER_LIBRARY.remedy.replace("its name as `match`", f'match = "{library.name}"')
    return RUNNER_LIBRARY.at(library.name, f"{_origin(library)}, and was withheld; {evidence}", hint=hint)


def _list_withheld(withheld: list[RunnerLibrary]) -> Iterator[Finding]:
    """Say what was withheld, for a failure that does not name its cause."""
    for variable in sorted({library.variable for library in withheld}):
        libraries = [library for library in withheld if library.variable == variable]
        names = join_truncated(library.name for library in _one_per_name(libraries))
        message = f"this stage ran without {names} from the runner's {variable}, which may be why it failed"
        detail = "\n".join(sorted({str(library.path.parent) for library in libraries}))
        yield RUNNER_LIBRARY.at(variable, message, severity="note", detail=detail)


def _origin(library: RunnerLibrary) -> str:
    return f"{library.name} comes from the runner's {library.variable} ({library.path})"


def _one_per_name(libraries: Iterable[RunnerLibrary]) -> list[RunnerLibrary]:
    """Keep one of libz.so, libz.so.1 and libz.so.1.3: the one with the shortest version, which is what code loads."""
    chosen: dict[str, RunnerLibrary] = {}
    for library in sorted(libraries, key=lambda each: (each.name.endswith(".so"), len(each.name))):
        chosen.setdefault(base_name(library.name), library)
    return sorted(chosen.values())
