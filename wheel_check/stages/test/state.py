"""What all the workers of one test stage share."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from wheel_check.config.schema import Test
from wheel_check.run.findings import Finding
from wheel_check.run.options import Shard
from wheel_check.run.record import Suite
from wheel_check.stages.test import rules
from wheel_check.stages.test.evidence import Origin
from wheel_check.stages.test.results import Results


@dataclass
class State:
    settings: Test
    shard: Shard | None
    results: Results
    suite: Suite
    announce: Callable[[str, int], object]
    findings: list[Finding] = field(default_factory=list)
    origins: set[Origin] = field(default_factory=set)
    maxfail: int = 0
    failures: int = 0
    deaths: int = 0  # processes that died in a row, with no test normalize between them
    splits_coverage: bool = False
    lock: threading.Condition = field(default_factory=threading.Condition)

    def refuse_fork(self, reason: str) -> None:
        self.note(rules.NO_FORK.at("pytest", f"new processes were used instead of forks, since {reason}"))

    def note(self, finding: Finding) -> None:
        if finding not in self.findings:
            self.findings.append(finding)
