"""Prints what only NVML knows: the driver's release, and who else is on each card. Run as a module."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pynvml


def _sharing(card: Any) -> Iterator[str]:
    with suppress(pynvml.NVMLError):
        if pynvml.nvmlDeviceGetMigMode(card)[0]:
            yield "MIG"
    with suppress(pynvml.NVMLError):
        if pynvml.nvmlDeviceGetVirtualizationMode(card) == pynvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU:
            yield "virtual GPU"
    with suppress(pynvml.NVMLError):
        if others := len(pynvml.nvmlDeviceGetComputeRunningProcesses(card)):
            yield f"{others} other process{'es' if others > 1 else ''}"


if __name__ == "__main__":
    pynvml.nvmlInit()
    cards = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    shared = {pynvml.nvmlDeviceGetUUID(card)[4:].replace("-", ""): list(_sharing(card)) for card in cards}
    print(json.dumps({"driver": pynvml.nvmlSystemGetDriverVersion(), "shared": shared}))
