"""The tree of steps that the probe runs. Each step runs in a fork of its parent, and so shares its imports."""

from typing import Literal

import msgspec

Kind = Literal[
    "start",  # the probe itself, which has imported nothing
    "import",
    "until",  # import `target`, but stop where it imports one of the modules in `names`
    "without_gpu",  # import `target` with no GPU visible
    "batch",  # import the modules in `names`, and report each one that fails
    "packages",  # import the modules in `names`, for the children
    "load",  # load the libraries in `names`, and then `target` with all its symbols bound
    "symbols",  # look up the symbols in `names`
    "command",  # resolve the entry point of a console script or a GUI script
    "plugin",  # resolve an entry point of another group
    "shipped_script",  # run only the imports of a script in the wheel
    "operator",
    "script",  # run `smoke.script`
]


class Step(msgspec.Struct):
    """One thing to try. guest/probe_actions.py has the code for each kind."""

    kind: Kind
    target: str = ""
    label: str = ""  # its name in findings
    member: str = ""  # the binary that it is about
    before: list[str] = []  # modules to import first
    names: list[str] = []
    group: str = ""  # of an entry point
    is_inner: bool = True  # it may exit without Python's clean-up, and is skipped if its module is imported already
    head_start: list[str] = []  # subpackages that its process has imported already, since it imports them anyway
    may_need_extra: bool = False
    children: list[int] = []
    second_try_of: int = 0  # the number of a step in the first tree


class StepTree:
    """Steps by their numbers. Step 0 is the start."""

    def __init__(self) -> None:
        self.steps = [Step("start", label="the probe")]

    def add(self, parent: int, step: Step) -> int:
        """Add a child to a step, and return its number."""
        number = len(self.steps)
        self.steps.append(step)
        self.steps[parent].children.append(number)
        return number
