"""Fills in `{variant}`, `{python}`, `{channel}`, the axes and `{env:NAME}` in the text values of the settings.

Shell commands and other tools' settings have braces of their own. So `${name}`, `{{name}}` and unknown names stay as
they are, unless the name looks like a misspelt placeholder or the key never holds braces.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from wheel_check.config.files import RawTable
from wheel_check.config.schema import CHANNELS, PLACEHOLDERS
from wheel_check.util.text import suggestion

_PLACEHOLDER = re.compile(r"(?<![${])\{([A-Za-z][\w-]*(?::\w+)?)\}")
_BUILT_IN = ("variant", "python", "channel")
_KEYS_WITHOUT_BRACES = re.compile(
    r"(environment|ci|repair)\..*|publish\.(?!command).*|(build|test)\.requires|audit\.gpu-archs|gpu"
)


@dataclass
class Placeholders:
    """Fills in the settings of one cell.

    `fixed` has the values that belong to the cell. `variable` has those that may differ from job to job, such as
    `env:NAME`. `axes` names the axes of all variants.
    """

    fixed: Mapping[str, str]
    variable: Mapping[str, str]
    axes: Collection[str]
    templates: dict[str, Any] = field(default_factory=dict)  # key -> its value, with the variable placeholders kept
    unset: dict[str, str] = field(default_factory=dict)  # key -> an environment variable that it needs and is not set

    def fill(self, table: RawTable) -> tuple[RawTable, RawTable]:
        """Return the settings filled in, and the part of them that is the same in every job.

        A key that needs an environment variable which is not set is left out, and noted in `unset`.
        """
        filled: RawTable = {}
        constant: RawTable = {}
        for name, section in table.items():
            if isinstance(section, dict):
                filled[name], constant[name] = {}, {}
                for key, value in section.items():
                    self._fill_key(f"{name}.{key}", value, filled[name], constant[name])
            else:
                self._fill_key(name, section, filled, constant)
        return filled, constant

    def _fill_key(self, path: str, value: Any, filled: RawTable, constant: RawTable) -> None:
        key = path.partition(".")[2] or path
        template = self._replace_in(value, path, {})
        result = self._replace_in(value, path, self.variable)
        if path not in self.unset:
            filled[key] = result
        if result == template and path not in self.unset:
            constant[key] = result
        else:
            self.templates[path] = template

    def _replace_in(self, value: Any, path: str, variable: Mapping[str, str]) -> Any:
        if isinstance(value, list):
            return [self._replace_in(item, path, variable) for item in value]
        if isinstance(value, dict):
            return {key: self._replace_in(item, path, variable) for key, item in value.items()}
        if isinstance(value, str):
            return _PLACEHOLDER.sub(lambda found: self._value_of(found[1], path, variable), value)
        return value

    def _value_of(self, name: str, path: str, variable: Mapping[str, str]) -> str:
        unchanged = f"{{{name}}}"
        is_for_naming = name in PLACEHOLDERS and path.partition(".")[0] in CHANNELS
        if is_for_naming and (name == "variant" or name not in self.fixed):
            return unchanged  # `Naming` fills it in, and stored digests have {variant} in this form
        if name in self.fixed:
            return self.fixed[name]
        if name in self.variable:
            return variable.get(name, unchanged)
        if name.startswith("env:"):
            self.unset[path] = name.removeprefix("env:")
        else:
            self._check_unknown(name, path)
        return unchanged

    def _check_unknown(self, name: str, path: str) -> None:
        if name in self.axes:
            raise ValueError(f"{path}: {{{name}}} is not an axis of this variant")
        known = list(dict.fromkeys([*_BUILT_IN, *self.axes]))
        hint = suggestion(name.lower(), known, cutoff=0.8)
        if not self.axes and name.startswith(_BUILT_IN):
            hint = ""  # with no matrix, a name such as {variants} is more likely a script's own
        if re.fullmatch(r"(?i)env(iron(ment)?)?:\w+", name):
            hint = " (did you mean 'env:'?)"
        if hint or _KEYS_WITHOUT_BRACES.fullmatch(path):
            raise ValueError(f"{path}: unknown placeholder {{{name}}}{hint}; there are {', '.join(known)} and env:NAME")
