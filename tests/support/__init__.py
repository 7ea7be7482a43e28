"""Real parts for the tests: wheels, binaries, projects, and the command itself."""

import os
from pathlib import Path

from .binaries import CPU, SUFFIX, compile_c, compile_cuda, extension, hip_library, needs_nvcc
from .running import Outcome, audit, check, command, is_running, start, wait_for
from .sources import C_PROJECT, PURE_PROJECT, commit, files_below, git, project, write
from .wheels import PYTHON, make_wheel

ROOT = Path(__file__).parents[2]
SUPPORT = Path(__file__).parent
MACHINE = dict(os.environ)  # before any test has changed it

__all__ = [
    "CPU",
    "C_PROJECT",
    "MACHINE",
    "PURE_PROJECT",
    "PYTHON",
    "ROOT",
    "SUFFIX",
    "SUPPORT",
    "Outcome",
    "audit",
    "check",
    "command",
    "commit",
    "compile_c",
    "compile_cuda",
    "extension",
    "files_below",
    "git",
    "hip_library",
    "is_running",
    "make_wheel",
    "needs_nvcc",
    "project",
    "start",
    "wait_for",
    "write",
]
