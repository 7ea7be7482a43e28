"""Small pytest suites for the tests of the test stage."""

import textwrap
from xml.etree import ElementTree

import pytest

from .running import check
from .sources import write
from .wheels import make_wheel

PACKAGE = {"demo/__init__.py": "WHERE = 'wheel'"}
HEAD = "import ctypes, os, signal, subprocess, sys, time\nimport pytest\nimport demo\n"
ISOLATIONS = pytest.mark.parametrize("isolation", ["session", "file", "test"])
# Holds the GIL, with every signal blocked.
STUCK = "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); ctypes.PyDLL(None).sleep(300)"
# Only for the culprit of `between`, so that a slow start of pytest does not count against it.
SHORT_TIMEOUT = 'override = [{ match = "*::test_culprit", timeout = 1, reason = "it hangs" }]'


def suite(files, config="", *flags, package=PACKAGE, env=None):
    files = {"test_a.py": files} if isinstance(files, str) else files
    write({name: (HEAD if name.endswith(".py") else "") + textwrap.dedent(text) for name, text in files.items()})
    return check(
        "test", make_wheel(package, folder="wheels"), *flags, config="[test]\n" + textwrap.dedent(config), env=env
    )


def between(culprit):
    return f"def test_first(): pass\ndef test_culprit():\n    print('last words', flush=True)\n    {culprit}\ndef test_last(): pass"


def junit(folder=".wheel-check/default"):
    root = ElementTree.parse(f"{folder}/junit.xml").getroot()
    return {case.get("name"): [child.tag for child in case] for case in root.iter("testcase")}
