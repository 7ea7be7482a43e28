"""Imports torch before the wheel is installed, and later runs the probe's steps that would begin with that import.

Usage: probe_server.py DESCRIPTOR. Each fork ends by starting the probe itself, which runs the other steps.
"""

from __future__ import annotations

import os
import sys
import sysconfig

from .forking import EarlyImports
from .probe import Probe, hide_own_start


def main(descriptor: str) -> None:
    """Serve the commands that start the probe."""
    installed = set(os.listdir(sysconfig.get_path("purelib")))
    hide_own_start()
    probe = Probe()
    probe.monitor.conclude("")
    probe.monitor.reset()
    imports = EarlyImports(descriptor, ["torch"])
    imports.fork_for_each_command()
    probe.load_plan(imports.command[-1])
    top_level = probe.plan["top_level"]
    if installed.isdisjoint(top_level) and imports.are_current(top_level):
        probe.run_children(probe.plan["torch_first"], after_early_import=True)
    imports.run_in_new_process()


if __name__ == "__main__":
    main(sys.argv[1])
