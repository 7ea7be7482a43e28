"""Makes the command line for a shell command from the configuration."""

import re
import shutil

_PIPE = re.compile(r"(?<!\|)\|(?!\|)")
# `head` and `grep -q` stop reading early, which ends the writer with an error. So pipefail is off for a pipeline that
# ends in one of them. bash runs this trap before each command of a pipeline, so the last one decides.
_EARLY_READER = r"^(head( |$)|[ef]?grep( .*)? (-[A-Za-z]*[qm]|--quiet|--silent|--max-count))"
_SETUP = (
    f"_early_reader='{_EARLY_READER}'; "
    'yes() { command yes "$@" || :; }; '
    "trap 'if [[ $BASH_COMMAND =~ $_early_reader ]]; then set +o pipefail; else set -o pipefail; fi' DEBUG; "
)


def shell_command(text: str) -> list[str]:
    """Return the arguments that run a shell command and stop at its first failure, also one inside a pipeline."""
    if not _PIPE.search(text):
        return ["sh", "-ec", text]
    if not shutil.which("bash"):  # BusyBox has the option. An older dash refuses it, and so hides no failure.
        return ["sh", "-o", "pipefail", "-ec", text]
    setup = "" if "pipefail" in text else _SETUP
    return ["bash", "--posix", "-o", "pipefail", "-Tec", setup + text]
