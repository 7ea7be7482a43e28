"""Finds the runner's GPUs, and checks that they suit the wheel and its torch."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from wheel_check.formats.archs import Vendor
from wheel_check.formats.policy import numbers
from wheel_check.host.facts import Gpu
from wheel_check.host.venv import Environment
from wheel_check.util import process
from wheel_check.util.errors import RunnerError
from wheel_check.util.text import count, describe_exit

# CUDA's error codes
OUT_OF_MEMORY, NO_IMAGE, PTX_TOO_NEW = 2, 209, 222
_DRIVER_TOO_OLD = (35, 803, 804)

_VENDOR_NAMES = {"cuda": "CUDA", "rocm": "ROCm"}
_VISIBILITY_VARIABLES = {
    "cuda": ("CUDA_VISIBLE_DEVICES",),
    "rocm": ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
}
# Older builds of torch bundle the HIP runtime. Current ones require rocm-sdk-core, which has it.
_HIP_PACKAGES = ("torch", "_rocm_sdk_core")
_HINT = "Run this on a working GPU, or pass --no-gpu for what can be checked without one."


class FatbinLocation(NamedTuple):
    """Where a fatbin is in an installed file."""

    path: str
    offset: int
    size: int


class LoadFailure(msgspec.Struct):
    """The driver's error for one fatbin on one architecture. `index` is the fatbin's place in the request."""

    index: int
    architecture: str
    code: int
    text: str


class _Answer(msgspec.Struct):
    fault: str = ""
    code: int = 0
    devices: list[Gpu] = []
    failures: list[LoadFailure] = []


class Gpus:
    """Asks the GPU driver, always in another process, so that a hang or a crash of the driver cannot stop us."""

    def __init__(self, min_gpus: int, timeout: float, scratch: Path, log: Path) -> None:
        self._min_gpus, self._timeout, self._scratch, self._log = min_gpus, timeout, scratch, log
        self._devices: dict[Vendor, list[Gpu]] = {}

    def devices(self, vendor: Vendor, environment: Environment | None = None) -> list[Gpu]:
        """Return the visible GPUs, or raise an error if there are too few that work.

        ROCm's runtime may come only with torch. So without an environment, the answer for a ROCm machine is [].
        """
        if vendor not in self._devices:
            if vendor == "rocm" and not environment and Path("/dev/kfd").exists():
                return []
            self._devices[vendor] = self._find_devices(vendor, environment)
        return self._devices[vendor]

    def load(self, fatbins: Sequence[FatbinLocation]) -> list[LoadFailure]:
        """Have the CUDA driver load each fatbin on one device of each architecture, and return the failures."""
        return self._ask("cuda", [], fatbins).failures

    def _find_devices(self, vendor: Vendor, environment: Environment | None) -> list[Gpu]:
        folders = []
        if vendor == "rocm":
            for name in _HIP_PACKAGES:
                if environment and (package := environment.package_folder(name)):
                    folders.append(str(package / "lib"))
            folders.append(f"{os.environ.get('ROCM_PATH', '/opt/rocm')}/lib")
        devices = self._ask(vendor, folders, []).devices
        if len(devices) < self._min_gpus:
            message = f"the runner has {count(len(devices), 'GPU')}, but min-gpus is {self._min_gpus}"
            raise RunnerError(message + _describe_visibility(vendor), _HINT)
        if vendor == "cuda":
            _add_nvml_facts(devices)
        for device in devices:
            if "MIG" in device.model and "MIG" not in device.shared:
                device.shared.append("MIG")
            if vendor == "rocm" and re.search(r"\bVF\b|MxGPU", device.model):
                device.shared.append("virtual GPU")
        return devices

    def _ask(self, vendor: Vendor, folders: list[str], fatbins: Sequence[FatbinLocation]) -> _Answer:
        request, reply = self._scratch / "gpu-request.json", self._scratch / "gpu-answer.json"
        request.write_text(json.dumps({"vendor": vendor, "folders": folders, "fatbins": fatbins}))
        command = [*process.module("wheel_check.guest.gpu_check"), str(request), str(reply)]
        variables = process.tool_env() | {"CUDA_MODULE_LOADING": "EAGER"}  # a lazy load checks almost nothing
        result = process.run(command, self._log, variables=variables, timeout=self._timeout)
        name = _VENDOR_NAMES[vendor]
        if result.status:
            what = f"hung for {self._timeout:g} s" if result.stalled else describe_exit(result.status)
            task = result.tail.rpartition("\n")[2] if fatbins else "a trivial operation"
            raise RunnerError(f"the {name} GPU {what} on {task}", _HINT)
        answer = msgspec.json.decode(reply.read_bytes(), type=_Answer)
        if answer.fault or not answer.devices:
            cause = answer.fault or "none is visible"
            if answer.code in _DRIVER_TOO_OLD:
                cause = f"the driver is too old, or does not match the kernel's: {cause}"
            raise RunnerError(f"no usable {name} GPU: {cause}{_describe_visibility(vendor)}", _HINT)
        return answer


def check_toolkits(vendor: Vendor, device: Gpu, environment: Environment, needed: Sequence[str]) -> None:
    """Raise an error if torch is not built for this vendor, or if torch or the wheel needs a newer CUDA driver.

    `needed` lists the libraries that the wheel links to.
    """
    major_versions = {}
    if runtimes := [numbers(name)[0] for name in needed if re.fullmatch(r"libcudart\.so\.[\d.]+", name)]:
        major_versions["the wheel"] = min(runtimes)  # of several, the package will choose one that works
    torch = environment.package_folder("torch")
    if torch and (torch / "version.py").exists():
        name = f"torch {environment.version_of('torch')}"
        key = "cuda" if vendor == "cuda" else "hip"
        toolkit = re.search(rf"(?m)^{key}\b.*= *['\"](\d+)", (torch / "version.py").read_text())
        if not toolkit:
            hint = "Use a GPU build of torch, through `environment.host-packages` or pip's index settings."
            raise RunnerError(f"{name} is a CPU-only build, or not one for {_VENDOR_NAMES[vendor]}", hint)
        major_versions[name] = int(toolkit[1])
    if vendor == "cuda":
        supported = numbers(device.driver.partition("CUDA")[2])[0]
        for user, major in major_versions.items():
            if major > supported:
                message = f"the driver is too old: it is {device.driver}, and {user} needs CUDA {major}"
                raise RunnerError(message, "Upgrade it.")


def split_between_workers(vendor: Vendor, devices: int, each: int) -> list[dict[str, str]]:
    """Return the variables that give each worker `each` GPUs of its own, or [] if there are too few for two."""
    variable_names = (_VISIBILITY_VARIABLES[vendor][0], "CUDA_VISIBLE_DEVICES")
    visible = next((os.environ[name] for name in variable_names if name in os.environ), "")
    ids = visible.split(",")[:devices] if visible else [str(number) for number in range(devices)]
    groups = [",".join(ids[start : start + each]) for start in range(0, len(ids) - each + 1, each)]
    if len(groups) < 2:
        return []
    return [dict.fromkeys(variable_names, group) for group in groups]


def _add_nvml_facts(devices: list[Gpu]) -> None:
    """Add the driver's release and the other users of each card, if NVML is installed."""
    if output := process.query(process.module("wheel_check.host.nvml"), variables=process.tool_env(), timeout=20):
        nvml = json.loads(output)
        for device in devices:
            device.driver = f"{nvml['driver']} ({device.driver})"
            device.shared = nvml["shared"].get(device.uuid, [])


def _describe_visibility(vendor: Vendor) -> str:
    return "".join(f"; {name} is '{os.environ[name]}'" for name in _VISIBILITY_VARIABLES[vendor] if name in os.environ)
