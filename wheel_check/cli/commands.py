"""The one table of commands and options, which the command line, nox and Invoke are made from.

Listing sessions or printing help loads this module alone, so it imports nothing heavy.
"""

from collections import namedtuple

# `value` is the placeholder in help; an option without one is a switch.
Option = namedtuple("Option", "name value help")
# `session` is the nox name; `arguments` is (name, how many, as argparse counts).
Command = namedtuple("Command", "name session help arguments options")

OPTIONS = {
    option.name: option
    for option in (
        Option("project", "DIR", "the project's folder (also -C)"),
        Option("config", "FILE", "read the configuration from this file"),
        Option("variant", "NAME", "the variant (default: the first)"),
        Option("channel", "nightly|stable", "stable ignores [nightly] (default: nightly)"),
        Option("python", "X", "the Python to build and test with: a version or a path"),
        Option("out", "DIR", "the run folder (default: .wheel-check/VARIANT)"),
        Option("shard", "I/N", "run part I, from 1, of the tests split N ways"),
        Option("pytest-args", "STRING", "more arguments for pytest; the verdict is then incomplete"),
        Option("no-gpu", "", "do what can be done without a GPU; the verdict is then incomplete"),
        Option("keep-going", "", "run the later stages after one has failed"),
        Option("replay", "DIR", "use the versions and hash seed that this run folder recorded"),
        Option("json", "", "print report.json alone on standard output"),
    )
}
_ALL = tuple(OPTIONS)
_WHEELS = ("wheel", "*")

COMMANDS = {
    command.name: command
    for command in (
        Command("run", "test_wheel_nightly", "Run all six stages. Cannot upload.", _WHEELS, _ALL),
        Command("release", "release_nightly", "Run the same six stages, then upload.", _WHEELS, _ALL),
        Command("build", "wheel_build", "Build the wheel from a clean snapshot.", None, _ALL),
        Command("repair", "wheel_repair", "Graft libraries and set the platform tag.", _WHEELS, _ALL),
        Command("audit", "wheel_audit", "Inspect the wheel without running it.", _WHEELS, _ALL),
        Command("smoke", "wheel_smoke", "Load every module and library, on the GPU if needed.", _WHEELS, _ALL),
        Command("test", "wheel_test", "Run pytest against the installed wheel.", _WHEELS, _ALL),
        Command("publish", "wheel_publish", "Rehearse the upload on a loopback index.", _WHEELS, _ALL),
        Command("upload", "wheel_upload", "Upload the wheels that passed all stages.", ("dir", "*"), _ALL),
        Command("reproduce", "wheel_reproduce", "Build twice and compare the bytes.", None, _ALL),
        Command("diff", None, "Explain how two wheels differ.", ("wheel", 2), ("json",)),
        Command("report", None, "Merge the run folders of several jobs.", ("dir", "+"), ("out", "json")),
        Command("init", None, "Write a noxfile, a configuration and a workflow.", None, ("project",)),
        Command("explain", None, "Say what a rule means, or list the rules.", ("rule", "?"), ()),
    )
}
UPLOADING = ("release", "upload")
