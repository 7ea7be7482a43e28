"""Translates cibuildwheel's options for one Python into our settings."""

import itertools
import platform
import re
import shlex
from collections.abc import Callable, Iterator
from typing import Any

from wheel_check.cli.first_config import cibuildwheel, shell
from wheel_check.cli.first_config.draft import Draft
from wheel_check.config.project import Project
from wheel_check.config.schema import FILE_LINE
from wheel_check.host.requirements import name_of
from wheel_check.stages.common.requirements import from_pip_arguments
from wheel_check.util.errors import UsageError

IMAGE_OPTION = f"manylinux-{platform.machine()}-image"
# These choose the builds, which is done elsewhere, or make no difference to a wheel or its tests here.
_NOTHING_TO_CARRY = re.compile(
    r"build|skip|enable|free-threaded-support|test-skip|build-verbosity|container-engine|dependency-versions"
    r"|test-sources|xbuild-.*|pyodide-.*|test-runtime|(many|musl)linux-.*-image"
)
_REASONS = {
    "before-all": "it runs as root. Put its work into the image, or into `build.before` if it needs no root",
    "environment-pass": 'to hand a variable to a build in an image, write build.env.NAME = "{env:NAME}"',
}
_ONLY_FOR_BUILDS = re.compile(r".*(FLAGS|PATH|JOBS|ARCH_LIST|_HOME|_DIR|_PREFIX)|CC|CXX|FC|(CMAKE|SKBUILD|CUDA).*")
_TORCH_INDEX = re.compile(r"https://[^\s@]+/whl/(?:nightly/|test/)?(?:cpu|cu|rocm|xpu)\S*")
_PIP_INSTALL = r"(?:python[\d.]* -m |uv )?pip3? install "
_CHANGES_THE_MACHINE = re.compile(r"\b(?:sudo|yum|dnf|apt|apt-get|apk|zypper|brew|pipx|rustup|pip3? (?:un)?install)\b")
_PYTEST = re.compile(r"((?:\w+=\S* )*)(?:python[\d.]* -m )?(?:pytest|py\.test)(?: |$)")
_PYTEST_SWITCH = re.compile(r"-[vqsxl]+|-r\w+|-.*=.*")
_MAY_NAME_TESTS = re.compile(r"-[ckmp]|--(ignore.*|deselect|cov|.*(dir|file|path|config).*)")


def image_name(alias: str) -> str:
    """Return the image that a name such as manylinux_2_28 stands for. Any other name is an image already."""
    return f"quay.io/pypa/{alias}_{platform.machine()}" if re.fullmatch(r"manylinux[\d_]+", alias) else alias


class Translation:
    """Fills a draft from cibuildwheel's options. `name` is the project's name, if it is known."""

    def __init__(self, project: Project, name: str) -> None:
        self._project, self._name = project, name
        self._draft = Draft()
        self._option = ""

    def translate(self, values: cibuildwheel.Values) -> Draft:
        """Return the settings, and what could not be carried over."""
        translators: dict[str, Callable[[list[Any]], None]] = {
            IMAGE_OPTION: lambda value: self._draft.set("build.image", image_name(str(value[-1]))),
            "build-frontend": self._frontend,
            "before-build": lambda value: self._before("build", value),
            "environment": lambda value: self._environment("build", value),
            "config-settings": self._config_settings,
            "repair-wheel-command": self._repair_command,
            "test-requires": lambda value: self._require("test", cibuildwheel.words(value)),
            "test-extras": self._test_extras,
            "test-groups": self._test_groups,
            "before-test": lambda value: self._before("test", value),
            "test-environment": lambda value: self._environment("test", value),
            "test-command": self._test_command,
            "archs": self._archs,
        }
        for self._option in [*(name for name in translators if name in values), *sorted(values.keys() - translators)]:
            try:
                if self._option in translators:
                    translators[self._option](values[self._option])
                elif any(values[self._option]) and not _NOTHING_TO_CARRY.fullmatch(self._option):
                    self._leave(_REASONS.get(self._option, "wheel-check has no such setting"))
            except (ValueError, OSError, UsageError) as error:
                self._leave(f"cannot read it: {error}")
        self._drop_usual_test_requirements(values)
        return self._draft

    def _leave(self, reason: str, part: str = "") -> None:
        shown = part if len(part) <= 60 else f"{part[:57]}..."
        self._draft.not_carried.append(f"{self._option}{f' `{shown}`' if part else ''}: {reason}")

    def _archs(self, values: list[Any]) -> None:
        own = ("auto", "auto64", "native", platform.machine())
        if others := [arch for arch in cibuildwheel.words(values) if arch not in own]:
            self._leave("a wheel is built for the processor of its runner", " ".join(others))

    def _frontend(self, values: list[Any]) -> None:
        value = values[-1]
        stated = value.get("args", []) if isinstance(value, dict) else str(value).partition("args:")[2]
        if arguments := " ".join(cibuildwheel.words([stated])):
            self._leave("the backend is called directly, in an environment with `build.requires`", arguments)

    def _environment(self, table: str, values: list[Any]) -> None:
        for name, value in dict(shell.variables(cibuildwheel.assignments(values))).items():
            if value is None:
                self._leave(f"a shell works out its value. Set it in `{table}.env`, which takes {{env:NAME}}", name)
            elif re.search(r"(?<![\w./-])/(project|host)\b", value):
                self._leave("its value is a path in cibuildwheel's container", name)
            elif re.fullmatch(r"(PIP|UV)_.*INDEX.*", name) and _TORCH_INDEX.fullmatch(value):
                self._draft.set("environment.torch-index", value)
            elif name.startswith(("PIP_", "UV_")):
                self._leave("set the installer's variables where wheel-check runs", name)
            else:
                self._draft.settings[table, "env", name] = value
                if not _ONLY_FOR_BUILDS.fullmatch(name):  # cibuildwheel's tests get the variables of the build
                    self._draft.settings["test", "env", name] = value

    def _config_settings(self, values: list[Any]) -> None:
        for key, items in cibuildwheel.key_values(values).items():
            items = list(map(_from_project, items))
            self._draft.settings["build", "config-settings", key] = items[0] if len(items) == 1 else items

    def _before(self, table: str, values: list[Any]) -> None:
        commands = shell.commands(_from_project(cibuildwheel.script(values)))
        if kept := list(self._without_installs(table, commands)):
            self._draft.extend(f"{table}.before", [" && ".join(kept)])

    def _without_installs(self, table: str, commands: list[str]) -> Iterator[str]:
        """Yield the commands that install nothing. What pip would install becomes a requirement."""
        for command in commands:
            words = shell.plain_words(command)
            if re.match(_PIP_INSTALL, " ".join(words)):
                self._require(table, words[words.index("install") + 1 :])
            elif _CHANGES_THE_MACHINE.search(command):
                self._leave("it installs packages. Put them into the image, or among the requirements", command)
            else:
                yield command

    def _require(self, table: str, pip_arguments: list[str]) -> None:
        lines = from_pip_arguments(pip_arguments)
        for line in lines:
            if (index := _TORCH_INDEX.search(line)) and "index" in line.replace("-i ", "index "):
                self._draft.set("environment.torch-index", index[0])
            elif FILE_LINE.fullmatch(line) or re.match(r"\w[\w.-]*\s*($|[\[<>=!~;@])", line):
                self._draft.extend(f"{table}.requires", [line])
            elif line not in ("-U", "--upgrade", "-q", "--quiet", "--system", "--no-cache-dir"):
                self._leave("it is not a requirement", line)

    def _test_extras(self, values: list[Any]) -> None:
        extras = [name for word in cibuildwheel.words(values) for name in word.split(",") if name]
        if extras and not self._name:
            self._leave('only a build can tell the name. Add "NAME[EXTRA]" to `test.requires`')
        elif extras:
            self._draft.extend("test.requires", [f"{self._name}[{','.join(extras)}]"])

    def _test_groups(self, values: list[Any]) -> None:
        for group in cibuildwheel.words(values):
            if not self._project.groups:
                raise ValueError("the project has no dependency groups")
            self._draft.extend("test.requires", self._project.group(group))

    def _drop_usual_test_requirements(self, values: cibuildwheel.Values) -> None:
        """Leave `test.requires` unset where its default is the same group, so that the two cannot drift apart."""
        listed = self._draft.settings.get(("test", "requires"))
        if listed and values.get("test-groups") in ([["test"]], ["test"]) and "test" in self._project.groups:
            group = self._project.group("test")
            if all(line in group or line == name_of(line) == "pytest" for line in listed):
                del self._draft.settings["test", "requires"]

    def _repair_command(self, values: list[Any]) -> None:
        script = cibuildwheel.script(values)
        if not script:
            self._draft.set("repair.strategy", "none")
        for command in shell.commands(script):
            words = shell.plain_words(command)
            if not re.match(r"(python[\d.]* -m )?auditwheel (-v+ )?repair ", " ".join(words)):
                self._leave("the repair and audit stages run no commands. A [[check]] can", command)
                continue
            options = " ".join(words[words.index("repair") + 1 :])
            for option, value in re.findall(r"(?<!\S)(--?[\w-]+)(?:[ =](?!-|\{wheel\})(\S+))?", options):
                if option == "--exclude":
                    self._draft.extend("repair.exclude", [value])
                elif option == "--plat":
                    self._draft.set("repair.platform", value)
                elif option not in ("-w", "--wheel-dir"):
                    self._leave("the repair stage has no such option", option)

    def _test_command(self, values: list[Any]) -> None:
        """Make the first call of pytest the test run, what comes before it `test.before`, and the rest a check."""
        commands = list(self._without_installs("test", shell.commands(_from_project(cibuildwheel.script(values)))))
        calls = [n for n, text in enumerate(commands) if _PYTEST.match(" ".join(shell.plain_words(text)))]
        first = next((n for n in calls if "--version" not in commands[n]), None)
        before, after = ([], commands) if first is None else (commands[:first], commands[first + 1 :])
        if first is not None:
            folder = "."
            if before and shell.plain_words(before[0])[:-1] == ["cd"]:
                folder, after = shell.plain_words(before[0])[1], [before[0], *after] if after else []
                del before[0]
            self._pytest(shell.plain_words(commands[first]), folder)
        if before:
            self._draft.extend("test.before", [" && ".join(before)])
        if after:
            self._draft.extend("check", [{"name": "test-command", "command": " && ".join(after)}])

    def _pytest(self, words: list[str], folder: str) -> None:
        while "=" in words[0]:
            self._environment("test", ["{}={}".format(*map(shlex.quote, words.pop(0).split("=", 1)))])
        if folder != ".":
            self._draft.set("test.directory", folder.removeprefix("./"))
        text = shlex.join(words[words.index("-m") + 2 if words[0].startswith("python") else 1 :])
        if jobs := re.search(r"(?<!\S)(?:-n ?|--numprocesses[ =])(auto|logical|\d+)(?!\S)", text):
            self._draft.set("test.jobs", max(int(jobs[1]), 1) if jobs[1].isdigit() else "auto")
            text = text.replace(jobs[0], "")
        arguments: list[str] = []
        for previous, word in itertools.pairwise(["", *shlex.split(text)]):
            is_path = word and (self._project.path / folder / word.partition("::")[0]).exists()
            if is_path and "--pyargs" not in text and not _may_be_value(word, previous):
                self._draft.extend("test.paths", [word.removeprefix("./") or "."])
            else:
                arguments.append(word)
        if arguments:
            self._draft.set("test.args", arguments)


def _may_be_value(word: str, previous: str) -> bool:
    """Return whether a word may belong to the pytest option before it. It then stays in its place among the others."""
    if not previous.startswith("-") or _PYTEST_SWITCH.fullmatch(previous):
        return False
    return "test" not in word or bool(_MAY_NAME_TESTS.fullmatch(previous))


def _from_project(text: str) -> str:
    """Return text with cibuildwheel's placeholders as they are for a command that starts in the project."""
    return re.sub(r"(?<!\$)\{(?:project|package|(python|pip))\}", lambda found: found[1] or ".", text)
