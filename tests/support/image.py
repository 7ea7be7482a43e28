"""The image that .ci/make-image makes, and a project to build in it."""

import json
import resource
import shutil
import subprocess
from pathlib import Path

from .binaries import extension_source
from .sources import C_PROJECT

IMAGE = "localhost/wheel-check-test:bullseye"
ONLY_IN_IMAGE = "3.14"
# dlopen() and the exception's destructor need a new glibc and libstdc++ if they are compiled against those.
_CODE = """
#include <dlfcn.h>
#include <stdexcept>
#include <yaml.h>
const char* made = __DATE__ __TIME__ __FILE__;
static void work() { try { throw std::runtime_error(yaml_get_version_string()); } catch (...) { dlopen(made, 1); } }
"""
CPP_PROJECT = {name: text for name, text in C_PROJECT.items() if name != "c.c"} | {
    "setup.py": C_PROJECT["setup.py"].replace('["c.c"]', '["c.cpp"], libraries=["yaml"]'),
    "c.cpp": extension_source(init="work()", extra=_CODE),
}


def podman_variables(folder):
    """Settings with which podman starts also on a machine with low limits and old control groups."""
    limits = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
    hard = {name: min(4096, resource.getrlimit(kind)[1] % 2**63) for name, kind in limits.items()}
    ulimits = json.dumps([f"{name}={limit}:{limit}" for name, limit in hard.items()])
    file = Path(folder, "containers.conf")
    file.write_text(f'[containers]\ndefault_ulimits = {ulimits}\n[engine]\nruntime = "runc"\n')
    return {"CONTAINERS_CONF": str(file), "WHEEL_CHECK_ENGINE": "podman"}


def podman(*arguments):
    return subprocess.run(["podman", *arguments], check=True, capture_output=True, text=True).stdout.strip()


def has_image():
    return bool(shutil.which("podman")) and subprocess.run(["podman", "image", "exists", IMAGE]).returncode == 0
