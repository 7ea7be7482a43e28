"""What all the workers of one test stage share."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from wheel_check.config import Test
from wheel_check.findings import Finding
from wheel_check.record import Suite
from wheel_check.rules import test as rules
from wheel_check.supervisor.evidence import Origin
from wheel_check.supervisor.ledger import Ledger


@dataclass
class State:
    settings: Test
    shard: tuple[int, int] | None
    ledger: Ledger
    suite: Suite
    announce: Callable[[str, int], object]
    findings: list[Finding] = field(default_factory=list)
    origins: set[Origin] = field(default_factory=set)
    maxfail: int = 0
    failures: int = 0
    deaths: int = 0  # processes that died in a row, with no test finishing between them
    splits_coverage: bool = False
    lock: threading.Condition = field(default_factory=threading.Condition)

    def refuse_fork(self, reason: str) -> None:
        self.note(rules.NO_FORK.at("pytest", f"new processes were used instead of forks, since {reason}"))

    def note(self, finding: Finding) -> None:
        if finding not in self.findings:
            self.findings.append(finding)
