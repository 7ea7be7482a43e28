"""Queries the GPU in a process of its own, so that a hang or a crash of the driver does not stop wheel-check.

gpu_check.py REQUEST.json ANSWER.json
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

from .runtimes import Cuda, GpuError, open_runtime


def answer(request: dict[str, Any]) -> dict[str, Any]:
    """Describe the visible devices, and load the requested fatbins on one device of each architecture."""
    runtime = open_runtime(request["vendor"], request["folders"])
    if runtime is None:
        return {"fault": "its driver library is not installed"}
    try:
        devices = [runtime.describe(device) for device in range(runtime.start())]
    except GpuError as error:
        return {"fault": str(error), "code": error.code}
    failures = []
    if isinstance(runtime, Cuda):
        one_of_each = {device["architecture"]: number for number, device in enumerate(devices)}
        for architecture, number in one_of_each.items():
            runtime.use(number)
            failures += _load_fatbins(runtime, request["fatbins"], architecture)
    return {"devices": devices, "failures": failures}


def _load_fatbins(runtime: Cuda, fatbins: list[tuple[str, int, int]], architecture: str) -> list[dict[str, Any]]:
    failures = []
    for index, (path, offset, size) in enumerate(fatbins):
        print(f"loading {path} at {offset:#x} on {architecture}", flush=True)  # names the cause of a crash or a hang
        with Path(path).open("rb") as file:
            file.seek(offset)
            fatbin = file.read(size)
        try:
            runtime.load(fatbin)
        except GpuError as error:
            failures.append({"index": index, "architecture": architecture, "code": error.code, "text": str(error)})
    return failures


if __name__ == "__main__":
    request_file, answer_file = map(Path, sys.argv[1:])
    answer_file.write_text(json.dumps(answer(json.loads(request_file.read_bytes()))))
