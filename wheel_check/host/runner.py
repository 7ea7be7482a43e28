"""What the build, smoke and test stages share of the machine."""

from dataclasses import dataclass

from wheel_check.host.environments import Environments
from wheel_check.host.gpus import Gpus


@dataclass(frozen=True)
class Runner:
    """The machine's environments and GPUs. Both remember their answers, so that later stages need not ask again."""

    environments: Environments
    gpus: Gpus
