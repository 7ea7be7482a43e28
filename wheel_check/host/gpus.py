"""Checks that the runner has the GPUs that were asked for, and records them."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from wheel_check import process
from wheel_check.config import Config
from wheel_check.errors import RunnerError
from wheel_check.formats.archs import Vendor
from wheel_check.formats.policy import numbers
from wheel_check.record import Gpu, Record
from wheel_check.text import count, ending

if TYPE_CHECKING:
    from wheel_check.host.environments import Environment

NO_IMAGE, PTX_TOO_NEW, NO_DEVICE = 209, 222, 100
_DRIVER_TOO_OLD = (35, 803, 804)
_NAMES = {"cuda": "CUDA", "rocm": "ROCm"}
VISIBILITY = {
    "cuda": ("CUDA_VISIBLE_DEVICES",),
    "rocm": ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
}
_HINT = "Run this on a working GPU, or pass --no-gpu for what can be checked without one."


class Refusal(msgspec.Struct):
    index: int
    architecture: str
    code: int
    text: str


class _Answer(msgspec.Struct):
    fault: str = ""
    code: int = 0
    devices: list[Gpu] = []
    refusals: list[Refusal] = []


class Place(NamedTuple):
    path: str
    offset: int
    size: int


class Gpus:
    def __init__(self, config: Config, record: Record, scratch: Path, log: Path) -> None:
        self._config, self._record, self._scratch, self._log = config, record, scratch, log
        self._checked: set[Vendor] = set()

    def check_early(self, vendor: Vendor) -> None:
        """Before any environment exists. ROCm's runtime may only come with torch, so it can have to wait."""
        if vendor == "cuda" or not Path("/dev/kfd").exists():
            self._check_devices(vendor, [])

    def check(self, vendor: Vendor, environment: "Environment", needed: Sequence[str] = ()) -> list[Gpu]:
        """`needed` lists the libraries that the wheel links to."""
        torch = environment.package_folder("torch")
        self._check_devices(vendor, [str(torch / "lib")] if torch and vendor == "rocm" else [])
        runtimes = [numbers(name)[0] for name in needed if re.fullmatch(r"libcudart\.so\.[\d.]+", name)]
        toolkits = {"the wheel": min(runtimes)} if runtimes else {}  # of several, the package will choose one that fits
        if torch and (torch / "version.py").exists():
            version = environment.version_of("torch")
            stated = re.search(
                rf"(?m)^{'cuda' if vendor == 'cuda' else 'hip'}\b.*= *['\"](\d+)", (torch / "version.py").read_text()
            )
            if not stated:
                hint = "Use a GPU build of torch, through `environment.host-packages` or pip's index settings."
                raise RunnerError(f"torch {version} is a CPU-only build, or not one for {_NAMES[vendor]}", hint)
            toolkits[f"torch {version}"] = int(stated[1])
        driver = self._record.gpus[0].driver
        for user, major in toolkits.items() if vendor == "cuda" else ():
            if major > numbers(driver.partition("CUDA")[2])[0]:
                raise RunnerError(
                    f"the driver is too old: it is {driver}, and {user} needs CUDA {major}", "Upgrade it."
                )
        return self._record.gpus

    def load(self, fatbins: Sequence[Place]) -> list[Refusal]:
        """Have the CUDA driver load each fatbin, on one device of each architecture."""
        return self._ask("cuda", [], fatbins).refusals

    def _check_devices(self, vendor: Vendor, folders: list[str]) -> None:
        if vendor in self._checked:
            return
        rocm = [f"{os.environ.get('ROCM_PATH', '/opt/rocm')}/lib"] if vendor == "rocm" else []
        devices = self._ask(vendor, folders + rocm, []).devices
        if len(devices) < self._config.min_gpus:
            message = f"the runner has {count(len(devices), 'GPU')}, but min-gpus is {self._config.min_gpus}"
            raise RunnerError(message + _masks(vendor), _HINT)
        command = process.module("wheel_check.host.nvml")
        if vendor == "cuda" and (told := process.ask(command, variables=process.tool_variables(), timeout=20)):
            nvml = json.loads(told)
            for device in devices:
                device.driver = f"{nvml['driver']} ({device.driver})"
                device.shared = nvml["shared"].get(device.uuid, [])
        for device in devices:
            if "MIG" in device.model and "MIG" not in device.shared:
                device.shared.append("MIG")
            if vendor == "rocm" and re.search(r"\bVF\b|MxGPU", device.model):
                device.shared.append("virtual GPU")
        self._record.gpus = devices
        self._checked.add(vendor)

    def _ask(self, vendor: Vendor, folders: list[str], fatbins: Sequence[Place]) -> _Answer:
        request, reply = self._scratch / "gpu-request.json", self._scratch / "gpu-answer.json"
        request.write_text(json.dumps({"vendor": vendor, "folders": folders, "fatbins": fatbins}))
        command = [*process.module("wheel_check.guest.gpu_check"), str(request), str(reply)]
        variables = process.tool_variables() | {"CUDA_MODULE_LOADING": "EAGER"}  # else loading proves little
        patience = self._config.smoke.timeout
        result = process.run(command, self._log, variables=variables, patience=patience)
        if result.status:
            what = f"hung for {patience:g} s" if result.stalled else ending(result.status)
            task = result.tail.rpartition("\n")[2] if fatbins else "a trivial operation"
            raise RunnerError(f"the {_NAMES[vendor]} GPU {what} on {task}", _HINT)
        answer = msgspec.json.decode(reply.read_bytes(), type=_Answer)
        if answer.fault or not answer.devices:
            cause = "the driver is too old, or does not match the kernel's: " if answer.code in _DRIVER_TOO_OLD else ""
            cause = cause + answer.fault or "none is visible"
            raise RunnerError(f"no usable {_NAMES[vendor]} GPU: {cause}{_masks(vendor)}", _HINT)
        return answer


def _masks(vendor: Vendor) -> str:
    return "".join(f"; {name} is '{os.environ[name]}'" for name in VISIBILITY[vendor] if name in os.environ)


def share_out(vendor: Vendor, devices: int, each: int) -> list[dict[str, str]]:
    """The variables that give each worker `each` GPUs of its own; nothing where there are too few."""
    name = VISIBILITY[vendor][0]
    stated = next((os.environ[n] for n in (name, "CUDA_VISIBLE_DEVICES") if n in os.environ), "")
    names = stated.split(",")[:devices] if stated else list(map(str, range(devices)))
    groups = [",".join(names[start : start + each]) for start in range(0, len(names) - each + 1, each)]
    return [dict.fromkeys({name, "CUDA_VISIBLE_DEVICES"}, group) for group in groups] if len(groups) > 1 else []
