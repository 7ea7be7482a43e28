"""Every collected test and what became of it, across all the processes that it takes."""

import hashlib
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import TypeVar

from wheel_check.config.schema import Override, env_as_text
from wheel_check.run.options import Shard
from wheel_check.run.record import FAILURES, Outcome, TestResult
from wheel_check.util.secrets import redact
from wheel_check.util.text import covers, printable

Item = TypeVar("Item")
Collected = list[tuple[str, str, int]]  # id, file, and place in the order of collection
Key = tuple[str, int]  # function and ordinal: the same in every process, which parameter ids need not be


@dataclass(slots=True)
class Entry:
    result: TestResult
    key: Key
    file: str
    overrides: list[Override]
    attempts: int = 0
    variables: list[str] = field(default_factory=list)

    @property
    def retries_left(self) -> int:
        return max((override.retries for override in self.overrides), default=0) + 1 - self.attempts

    @property
    def own_variables(self) -> dict[str, str]:
        return {name: value for override in self.overrides for name, value in env_as_text(override.env).items()}

    def timeout(self, default: float) -> float:
        return next((override.timeout for override in reversed(self.overrides) if override.timeout), default)

    def settle(self, outcome: Outcome, seconds: float, message: str = "", detail: str = "") -> None:
        result = self.result
        self.attempts += 1
        result.seconds = round(result.seconds + seconds, 4)
        if result.outcome in FAILURES and outcome == "passed":
            result.outcome, result.message = ("flaky", f"passed on attempt {self.attempts}, after: {result.message}")
        elif result.outcome not in FAILURES or outcome in FAILURES:  # a skip on retry makes nothing good
            result.outcome, result.message, result.detail = outcome, _clean(message), _clean(detail)


class Results:
    def __init__(self, overrides: list[Override]) -> None:
        self.entries: list[Entry] = []
        self.files: dict[str, Entry] = {}  # files that gave no tests, for an error, a crash or a skip
        self.deselected: set[str] = set()
        self._overrides = overrides

    @property
    def all(self) -> list[TestResult]:
        return [entry.result for entry in (*self.files.values(), *self.entries)]

    def admit(self, collected: Collected, shard: Shard | None) -> list[Entry]:
        keys = _keys(collected)
        own = set(share(sorted(keys), shard))
        admitted = []
        for (name, file, _), key in zip(collected, keys, strict=True):
            overrides = [o for o in self._overrides if covers(o.match, name)] if self._overrides else []
            if key in own:
                admitted.append(entry := Entry(TestResult(_clean_id(name), "not-run"), key, file, overrides))
                if reason := next((override.reason for override in overrides if override.skip), ""):
                    entry.settle("skipped", 0, f"override: {reason}")
        self.entries += admitted
        return admitted

    def deselect(self, names: list[str]) -> None:
        self.deselected.update(map(_clean_id, names))

    def settle_file(self, name: str, outcome: Outcome, message: str = "", detail: str = "") -> None:
        if name not in self.files or (outcome in FAILURES and self.files[name].result.outcome not in FAILURES):
            self.files[name] = entry = Entry(TestResult(_clean(name) or ".", "not-run"), (name, 0), "", [])
            entry.settle(outcome, 0, message, detail)


def share(items: list[Item], shard: Shard | None) -> list[Item]:
    return items[shard.number - 1 :: shard.total] if shard else items


def digest(names: list[str]) -> str:
    functions = sorted(name.partition("[")[0] for name in names)
    return hashlib.sha256("\n".join(functions).encode(errors="replace")).hexdigest()[:16]


def locate(entries: list[Entry], collected: Collected) -> list[tuple[int, Entry]]:
    """Where these tests are in a process's collection, in that process's order."""
    by_key = {key: position for position, key in enumerate(_keys(collected))}
    by_name = defaultdict(list)
    for position, (name, _, _) in enumerate(collected):
        by_name[_clean_id(name)].append(position)
    unstable = {entry.key[0] for entry in entries if len(by_name[entry.result.id]) != 1}
    places = [(by_key.get(e.key) if e.key[0] in unstable else by_name[e.result.id][0], e) for e in entries]
    return sorted(((place, entry) for place, entry in places if place is not None), key=lambda pair: pair[0])


def _keys(collected: Collected) -> list[Key]:
    seen: Counter[str] = Counter()
    keys = [("", 0)] * len(collected)
    for position in sorted(range(len(collected)), key=lambda position: collected[position][2]):
        function = collected[position][0].partition("[")[0]
        keys[position] = function, seen[function]
        seen[function] += 1
    return keys


def _clean_id(name: str) -> str:
    """Parameters that differ only in a masked secret must stay apart."""
    clean = _clean(name)
    return (
        f"{clean[:-1]}~{zlib.crc32(name.encode(errors='replace')) % 0xFFFF:x}]"
        if clean != name and name[-1] == "]"
        else clean
    )


def _clean(text: str) -> str:
    text = text and redact(text)
    return text if text.isprintable() else printable(text)
