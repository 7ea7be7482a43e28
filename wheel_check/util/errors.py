"""The ways a command ends early, each with its exit status."""

import errno
import signal
from typing import TypeVar

FIRST_SIGNAL_STATUS = 128  # a signal's exit status is this plus its number


class Error(Exception):
    """Ends the command with one message and a hint. This base class means that the wheel is at fault."""

    status = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint


class UsageError(Error):
    """The command line or the configuration is at fault."""

    status = 2


class RunnerError(Error):
    """The machine is at fault: another runner could pass the same wheel."""

    status = 3


class Interrupted(BaseException):
    """Ctrl-C or a termination signal. It is not an `Exception`, so that no library catches it."""

    def __init__(self, number: int) -> None:
        super().__init__(f"interrupted by {signal.Signals(number).name}")
        self.status = FIRST_SIGNAL_STATUS + number


class FormatError(Exception):
    """A file does not follow its format."""


class LimitError(FormatError):
    """A file is past one of the stated limits."""


class DiskFull(RunnerError):
    """There is no space left, or the quota is used up."""

    def __init__(self, message: str, hint: str = "Free some space, or use a larger disk.") -> None:
        super().__init__(message, hint)


_Own = TypeVar("_Own", bound=Error | Interrupted | FormatError)


def mentions_full_disk(text: str) -> bool:
    """Return whether some output has the operating system's message for a full disk."""
    return "No space left on device" in text or "Disk quota exceeded" in text


def as_own_error(error: _Own | OSError) -> _Own | RunnerError:
    """Return an operating system error as a fault of the runner, and one of our own errors as it is."""
    if not isinstance(error, OSError):
        return error
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DiskFull(f"the disk is full: {error}")
    return RunnerError(str(error))
