"""Asks the GPU in a process of its own, where a hang or a crash of the driver can be survived.

gpu_check.py REQUEST.json ANSWER.json
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

from .runtimes import Cuda, GpuError, open_runtime


def answer(request: dict[str, Any]) -> dict[str, Any]:
    runtime = open_runtime(request["vendor"], request["folders"])
    if runtime is None:
        return {"fault": "its driver library is not installed"}
    try:
        devices = [runtime.describe(device) for device in range(runtime.start())]
    except GpuError as error:
        return {"fault": str(error), "code": error.code}
    refusals = []
    one_of_each = {device["architecture"]: number for number, device in enumerate(devices)}
    for architecture, number in one_of_each.items():
        runtime.use(number)
        for index, (path, offset, size) in enumerate(request["fatbins"] if isinstance(runtime, Cuda) else ()):
            print(f"loading {path} at {offset:#x} on {architecture}", flush=True)
            with Path(path).open("rb") as file:
                file.seek(offset)
                try:
                    assert isinstance(runtime, Cuda)
                    runtime.load(file.read(size))
                except GpuError as error:
                    refusals.append(
                        {"index": index, "architecture": architecture, "code": error.code, "text": str(error)}
                    )
    return {"devices": devices, "refusals": refusals}


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(answer(json.loads(Path(sys.argv[1]).read_bytes()))))
