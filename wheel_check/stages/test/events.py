"""The events that a pytest worker sends to the supervisor. guest/plugin.py and its parts send them."""

import json
from collections.abc import Sequence
from typing import Literal

import msgspec

from wheel_check.run.coverage import Coverage
from wheel_check.run.record import Outcome

Sections = Sequence[tuple[str, str]]  # captured output: a title such as "Captured stdout call", and the text


class Case(msgspec.Struct, array_like=True, frozen=True):
    """One collected test. guest/cases.py explains `function` and `key`."""

    id: str
    file: str
    function: str
    key: str = ""
    is_scalar: bool = True  # its parameters are numbers, strings and the like, so its id shows their values
    ties: tuple[str, ...] = ()  # tests with a tie in common stay in one process; see guest/ties.py


class _Event(msgspec.Struct, tag_field="event", tag=True):
    """The tag is the name of the class."""


class Configured(_Event):
    """pytest has read its options."""

    maxfail: int
    root: str  # the folder that ids are relative to


class MeasuresCoverage(_Event):
    """pytest-cov is active in a process that runs only part of the tests."""


class Covered(_Event):
    """What the processes of a shard have covered together."""

    coverage: Coverage


class Collecting(_Event):
    """pytest starts to collect a file or a folder. Both fields are empty when it has collected all of them."""

    id: str
    path: str


class NotCollected(_Event):
    """A file gave an error or was skipped."""

    id: str
    outcome: Literal["error", "skipped"]
    message: str
    detail: str
    output: Sections = ()


class Collected(_Event):
    """The collection is complete, and the worker waits for a `Selection`."""

    cases: list[Case]
    files: dict[str, str] = {}  # path -> id, if the order was to list the files
    deselected: list[str] = []
    test_modules: list[str] = []  # paths
    with_load_tests: list[str] = []  # ids of the modules that define unittest's `load_tests`
    has_own_loop: bool = False  # a plugin may run the tests itself, so it must get all of them at the start
    may_import_torch: bool = False  # it is installed, and collecting has not imported it


class WantsMore(_Event):
    """The last selected test is about to end, and the worker waits for another `Selection`."""


class Started(_Event):
    """A test starts. `position` is its place in the selection."""

    position: int


class Result(_Event):
    """A test has ended."""

    position: int
    outcome: Outcome
    seconds: float = 0
    message: str = ""
    detail: str = ""
    output: Sections = ()
    variables: list[str] = []  # the environment variables that differed while it ran
    gpu_error: str = ""  # set if it left the GPU context unusable, in which case the worker exits
    is_shared_failure: bool = False  # a fixture that earlier tests also used failed in its teardown
    has_final_checks: bool = False  # a hook or a shared fixture of the project will run at the end of the session


class GpuContext(_Event):
    """The process has a GPU context for the first time."""

    in_test: bool


class ForkUnusable(_Event):
    """The worker is a fork that would not behave like a new process. It kills itself."""

    reason: str


class Finishing(_Event):
    """The session starts to end."""


class Finished(_Event):
    """The session has ended, and pytest is going to exit with this status."""

    status: int


class Exited(_Event):
    """Python has run all exit handlers."""


Event = (
    Configured
    | MeasuresCoverage
    | Covered
    | Collecting
    | NotCollected
    | Collected
    | WantsMore
    | Started
    | Result
    | GpuContext
    | ForkUnusable
    | Finishing
    | Finished
    | Exited
)
_DECODER = msgspec.json.Decoder(Event)


def decode(line: bytes) -> Event:
    """Return the event on one line of the channel."""
    event: Event
    try:
        event = _DECODER.decode(line)
    except msgspec.DecodeError:  # it refuses lone surrogates, which file names and messages can contain
        event = msgspec.convert(json.loads(line), Event)
    return event
