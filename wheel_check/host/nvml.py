"""Prints what only NVML knows: the driver's release, and whether each card is shared. Run as a module."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pynvml


def _sharing(card: Any) -> Iterator[str]:
    """Yield the reasons why others may be using this card too."""
    with suppress(pynvml.NVMLError):
        if pynvml.nvmlDeviceGetMigMode(card)[0]:
            yield "MIG"
    with suppress(pynvml.NVMLError):
        if pynvml.nvmlDeviceGetVirtualizationMode(card) == pynvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU:
            yield "virtual GPU"
    with suppress(pynvml.NVMLError):
        if others := len(pynvml.nvmlDeviceGetComputeRunningProcesses(card)):
            yield f"{others} other process{'es' if others > 1 else ''}"


def main() -> None:
    """Print the facts as JSON. Cards are known by their UUID in hexadecimal, as the CUDA driver gives it."""
    pynvml.nvmlInit()
    shared = {}
    for index in range(pynvml.nvmlDeviceGetCount()):
        card = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid = pynvml.nvmlDeviceGetUUID(card).removeprefix("GPU-").replace("-", "")
        shared[uuid] = list(_sharing(card))
    print(json.dumps({"driver": pynvml.nvmlSystemGetDriverVersion(), "shared": shared}))


if __name__ == "__main__":
    main()
