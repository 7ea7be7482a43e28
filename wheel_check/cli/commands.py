"""The one table of commands and options, which the command line, nox and Invoke are made from.

Listing sessions or printing help loads this module alone, so it imports nothing heavy.
"""

from collections import namedtuple

# `value` is the placeholder in help; an option without one is a switch. `letter` is its short form.
Option = namedtuple("Option", "name value help is_repeatable letter", defaults=[False, ""])
# `session` is the nox name; `arguments` is (name, how many, as argparse counts); `rest` is what follows `--`.
Command = namedtuple("Command", "name session help arguments options rest", defaults=[""])

OPTIONS = {
    option.name: option
    for option in (
        Option("project", "DIR", "the project's folder", letter="C"),
        Option("config", "FILE", "read the configuration from this file"),
        Option("cell", "PATTERN", "the cells of the matrix to run (default: all); can be repeated", True),
        Option("variant", "NAME", "only this variant (default: the first, or all if there is a matrix)"),
        Option("channel", "nightly|rc|stable", "which of these tables names the wheels (default: nightly)"),
        Option("python", "X", "the Python to use: a version or a path; can be repeated", True),
        Option("force-python", "X", "use this Python in place of the matrix's; can be repeated", True),
        Option("out", "DIR", "the run folder (default: .wheel-check/CELL), or for several cells their parent"),
        Option("shard", "I/N", "this job has part I, from 1, of the tests split N ways"),
        Option("pytest-args", "STRING", "more arguments for pytest; the verdict is then incomplete"),
        Option("last-failed", "", "run only the tests that failed last time; the verdict is then incomplete"),
        Option("no-gpu", "", "do what can be done without a GPU; the verdict is then incomplete"),
        Option("keep-going", "", "run the later stages after one has failed"),
        Option("replay", "DIR", "use the versions and hash seed that this run folder recorded"),
        Option("repeat", "DIR", "run this stage on a copy of this run folder, in DIR/again, with its versions"),
        Option("baseline", "PATH", "compare with this wheel or run folder, in place of the last published wheel"),
        Option("verbose", "", "show the output of the compiler, pytest and other tools as it comes", letter="v"),
        Option("json", "", "print report.json alone on standard output"),
        Option("partial", "", "upload the cells that passed, even if others did not"),
        Option("dry-run", "", "run every check of the upload, and send nothing"),
    )
}

# A command takes only the options that it uses.
_SELECTION = ("project", "config", "cell", "variant", "channel", "python", "force-python")
_STAGE = (*_SELECTION, "out", "json", "verbose")
_BUILD = (*_STAGE, "replay")
_REPAIR = (*_STAGE, "repeat")
_AUDIT = (*_STAGE, "repeat", "baseline")
_SMOKE = (*_STAGE, "repeat", "replay", "no-gpu", "shard")  # a shard's job gives --shard to each of its three stages
_TEST = (*_SMOKE, "pytest-args", "last-failed")
_PUBLISH = (*_STAGE, "repeat", "shard", "baseline")
_UPLOAD = (*_SELECTION, "out", "json", "partial", "dry-run")
_VERIFY = (*_STAGE, "no-gpu")
_ANY_STAGE = dict.fromkeys((*_BUILD, *_REPAIR, *_AUDIT, *_SMOKE, *_TEST, *_PUBLISH))
_RUN = (*(name for name in _ANY_STAGE if name != "repeat"), "keep-going")
# These make the verdict incomplete, so nothing could be uploaded.
NO_FULL_PASS = ("no-gpu", "shard", "pytest-args", "last-failed")
_RELEASE = tuple(name for name in dict.fromkeys((*_RUN, *_UPLOAD)) if name not in NO_FULL_PASS)
_WHEELS = ("wheel", "*")
_SHELL = (*_SELECTION, "out", "verbose")
_COMMAND = "one command to run in place of the shell"
_PYTEST = "arguments for pytest; the verdict is then incomplete"

COMMANDS = {
    command.name: command
    for command in (
        Command("run", "test_wheel_nightly", "Run all six stages. Cannot upload.", _WHEELS, _RUN, _PYTEST),
        Command("release", "release_nightly", "Run the same six stages, then upload.", None, _RELEASE),
        Command("build", "wheel_build", "Build the wheel from a clean snapshot.", None, _BUILD),
        Command("repair", "wheel_repair", "Graft libraries and set the platform tag.", _WHEELS, _REPAIR),
        Command("audit", "wheel_audit", "Inspect the wheel without running it.", _WHEELS, _AUDIT),
        Command("smoke", "wheel_smoke", "Load every module and library, on the GPU if needed.", _WHEELS, _SMOKE),
        Command("test", "wheel_test", "Run pytest against the installed wheel.", _WHEELS, _TEST, _PYTEST),
        Command("publish", "wheel_publish", "Rehearse the upload on a temporary index.", _WHEELS, _PUBLISH),
        Command("upload", "wheel_upload", "Upload the wheels that passed all stages.", ("dir", "*"), _UPLOAD),
        Command("verify", "wheel_verify", "Install what was published, and smoke-test it.", ("dir", "*"), _VERIFY),
        Command("reproduce", "wheel_reproduce", "Build twice and compare the bytes.", None, _BUILD),
        Command("shell", "wheel_shell", "Open the test environment of a run.", ("dir", "*"), _SHELL, _COMMAND),
        Command("matrix", None, "List the cells.", None, (*_SELECTION, "json")),
        Command("diff", None, "Explain how two wheels or two runs differ.", ("path", 2), ("project", "json")),
        Command("report", None, "Merge the run folders of several jobs.", ("dir", "+"), ("cell", "out", "json")),
        Command("init", None, "Write a noxfile, a configuration and a workflow.", None, ("project",)),
        Command("explain", None, "Say what a rule means, or list the rules.", ("rule", "?"), ()),
    )
}
UPLOADING = ("release", "upload")
