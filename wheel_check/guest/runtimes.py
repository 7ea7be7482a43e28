"""The CUDA driver and the HIP runtime behind one small interface, with no framework in between."""

from __future__ import annotations

import ctypes
import os
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

_NOT_INITIALISED = 3
_HIP_NAMES = ("libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5")


class GpuError(Exception):
    def __init__(self, call: str, code: int, name: str) -> None:
        super().__init__(f"{call} gave error {code} ({name})")
        self.code = code


class Runtime(ABC):
    prefix: str
    memory_call: str

    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library

    def call(self, name: str, *arguments: Any) -> None:
        if code := getattr(self.library, self.prefix + name)(*arguments):
            raise GpuError(self.prefix + name, code, self.error_name(code))

    def number(self, name: str, *arguments: Any) -> int:
        result = c_int()
        self.call(name, byref(result), *arguments)
        return result.value

    def start(self) -> int:
        """Returns the number of visible devices."""
        self.call("Init", 0)
        return self.device_count()

    def describe(self, device: int) -> dict[str, Any]:
        """Also makes the device do something, so a card that is listed but dead shows here."""
        self.use(device)
        self.round_trip()
        model = ctypes.create_string_buffer(256)
        self.call("DeviceGetName", model, len(model), device)
        free, total = c_size_t(), c_size_t()
        self.call(self.memory_call, byref(free), byref(total))
        facts = {"model": model.value.decode(errors="replace"), "free_memory": free.value, "total_memory": total.value}
        return {**facts, **self.identify(device)}

    def devices_in_use(self) -> list[int]:
        """Those with a context. Asking never initialises the runtime."""
        flags, active, found = c_uint(), c_int(), []
        for device in range(self.device_count() if self.is_initialised() else 0):
            self.call("DevicePrimaryCtxGetState", device, byref(flags), byref(active))
            if active.value:
                found.append(device)
        return found

    def has_context(self) -> bool:
        with suppress(GpuError):
            return bool(self.devices_in_use())
        return False

    def poison(self) -> str:
        """The error that every later call in this process will give, if there is one."""
        try:
            for device in self.devices_in_use():
                self.synchronise(device)
        except GpuError as error:
            return str(error)
        return ""

    @abstractmethod
    def error_name(self, code: int) -> str: ...

    @abstractmethod
    def device_count(self) -> int: ...

    @abstractmethod
    def is_initialised(self) -> bool: ...

    @abstractmethod
    def use(self, device: int) -> None: ...

    @abstractmethod
    def round_trip(self) -> None: ...

    @abstractmethod
    def identify(self, device: int) -> dict[str, str]: ...

    @abstractmethod
    def synchronise(self, device: int) -> None: ...


class Cuda(Runtime):
    prefix, memory_call = "cu", "MemGetInfo_v2"

    def error_name(self, code: int) -> str:
        name = ctypes.c_char_p()
        self.library.cuGetErrorName(code, byref(name))
        return (name.value or b"unknown").decode()

    def device_count(self) -> int:
        return self.number("DeviceGetCount")

    def is_initialised(self) -> bool:
        return bool(self.library.cuDeviceGetCount(byref(c_int())) != _NOT_INITIALISED)

    def has_context(self) -> bool:
        current = c_void_p()  # a library may make a context of its own instead of the primary one
        return super().has_context() or (not self.library.cuCtxGetCurrent(byref(current)) and bool(current))

    def use(self, device: int) -> None:
        context = c_void_p()
        self.call("DevicePrimaryCtxRetain", byref(context), device)
        self.call("CtxPushCurrent_v2", context)

    def round_trip(self) -> None:
        address, value = c_uint64(), c_uint()
        self.call("MemAlloc_v2", byref(address), c_size_t(4))
        self.call("MemsetD8_v2", address, 0x2A, c_size_t(4))
        self.call("MemcpyDtoH_v2", byref(value), address, c_size_t(4))
        _expect_pattern(value)

    def identify(self, device: int) -> dict[str, str]:
        major, minor = (self.number("DeviceGetAttribute", attribute, device) for attribute in (75, 76))
        version, uuid = self.number("DriverGetVersion"), ctypes.create_string_buffer(16)
        self.call("DeviceGetUuid", uuid, device)
        driver = f"CUDA {version // 1000}.{version % 1000 // 10}"
        return {"architecture": f"sm_{major}{minor}", "driver": driver, "uuid": uuid.raw.hex()}

    def synchronise(self, device: int) -> None:
        self.use(device)
        try:
            self.call("CtxSynchronize")
        finally:
            self.library.cuCtxPopCurrent_v2(byref(c_void_p()))
            self.library.cuDevicePrimaryCtxRelease_v2(device)

    def load(self, fatbin: bytes) -> None:
        module = c_void_p()
        self.call("ModuleLoadData", byref(module), fatbin)
        self.call("ModuleUnload", module)


class Hip(Runtime):
    prefix, memory_call = "hip", "MemGetInfo"

    def error_name(self, code: int) -> str:
        self.library.hipGetErrorName.restype = ctypes.c_char_p
        return str((self.library.hipGetErrorName(code) or b"unknown").decode())

    def device_count(self) -> int:
        return self.number("GetDeviceCount")

    def is_initialised(self) -> bool:
        """Any HIP call would initialise it, so this looks for the kernel driver's open device instead."""
        return any(os.path.realpath(f"/proc/self/fd/{fd}").endswith("/kfd") for fd in os.listdir("/proc/self/fd"))

    def use(self, device: int) -> None:
        self.call("SetDevice", device)

    def round_trip(self) -> None:
        address, value, device_to_host = c_void_p(), c_uint(), 2
        self.call("Malloc", byref(address), c_size_t(4))
        self.call("Memset", address, 0x2A, c_size_t(4))
        self.call("Memcpy", byref(value), address, c_size_t(4), device_to_host)
        _expect_pattern(value)

    def identify(self, device: int) -> dict[str, str]:
        # The layout of the properties changes between releases; the one gfx name in them does not.
        properties = ctypes.create_string_buffer(8192)
        self.call("GetDeviceProperties", properties, device)
        target = re.search(rb"gfx[0-9a-f]{3,4}", properties.raw[256:])
        version = self.number("DriverGetVersion")
        driver = f"HIP {version // 10_000_000}.{version // 100_000 % 100}"
        return {"architecture": target[0].decode() if target else "unknown", "driver": driver}

    def synchronise(self, device: int) -> None:
        before = self.number("GetDevice")
        self.use(device)
        self.call("DeviceSynchronize")
        self.use(before)


def _expect_pattern(value: c_uint) -> None:
    if value.value != 0x2A2A2A2A:
        raise GpuError("a copy from the device", -1, "wrong data")


def open_runtime(vendor: str, folders: list[str], mode: int = ctypes.DEFAULT_MODE) -> Runtime | None:
    names = ("libcuda.so.1",) if vendor == "cuda" else _HIP_NAMES
    for path in [*(f"{folder}/{name}" for folder in folders for name in names), *names]:
        with suppress(OSError):
            return (Cuda if vendor == "cuda" else Hip)(ctypes.CDLL(path, mode))
    return None


def loaded_runtime() -> Runtime | None:
    """The runtime that this process has loaded already."""
    return open_runtime("cuda", [], os.RTLD_NOLOAD) or open_runtime("rocm", [], os.RTLD_NOLOAD)


def is_gpu_initialised() -> bool:
    runtime = loaded_runtime()
    return runtime is not None and runtime.is_initialised()
