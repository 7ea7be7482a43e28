"""The CUDA driver and the HIP runtime behind one small interface, with no framework in between."""

from __future__ import annotations

import _ctypes
import ctypes
import os
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

# The variables that hide every GPU from a process.
NO_GPUS = dict.fromkeys(("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"), "-1")
_NOT_INITIALISED = 3
_COMPUTE_CAPABILITY_MAJOR, _COMPUTE_CAPABILITY_MINOR = 75, 76
_CUDA_NAMES = ("libcuda.so.1",)
_HIP_NAMES = ("libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5")


class GpuError(Exception):
    """A call to the runtime returned an error code."""

    def __init__(self, call: str, code: int, name: str) -> None:
        super().__init__(f"{call} gave error {code} ({name})")
        self.code = code


class Runtime(ABC):
    """The operations that CUDA and HIP have in common."""

    prefix: str  # of the library's functions
    memory_call: str  # the function that returns the free and the total memory

    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library

    def call(self, name: str, *arguments: Any) -> None:
        """Call a function by its name without the prefix, and raise GpuError if it fails."""
        if code := getattr(self.library, self.prefix + name)(*arguments):
            raise GpuError(self.prefix + name, code, self.error_name(code))

    def number(self, name: str, *arguments: Any) -> int:
        """Call a function whose first argument receives an integer, and return that integer."""
        result = c_int()
        self.call(name, byref(result), *arguments)
        return result.value

    def start(self) -> int:
        """Initialise the runtime, and return the number of visible devices."""
        self.call("Init", 0)
        return self.device_count()

    def describe(self, device: int) -> dict[str, Any]:
        """Return the facts about a device. Also use its memory, to find a card that is listed but does not work."""
        self.use(device)
        self.round_trip()
        model = ctypes.create_string_buffer(256)
        self.call("DeviceGetName", model, len(model), device)
        free, total = c_size_t(), c_size_t()
        self.call(self.memory_call, byref(free), byref(total))
        facts = {"model": model.value.decode(errors="replace"), "free_memory": free.value, "total_memory": total.value}
        return {**facts, **self.identify(device)}

    def devices_in_use(self) -> list[int]:
        """Return the devices that have a context in this process. This never initialises the runtime."""
        if not self.is_initialised():
            return []
        flags, active, found = c_uint(), c_int(), []
        for device in range(self.device_count()):
            self.call("DevicePrimaryCtxGetState", device, byref(flags), byref(active))
            if active.value:
                found.append(device)
        return found

    def has_context(self) -> bool:
        """Return whether this process has used a device."""
        with suppress(GpuError):
            return bool(self.devices_in_use())
        return False

    def sticky_error(self) -> str:
        """Return the error that every later call in this process will give, as after a device-side assert, or ""."""
        try:
            for device in self.devices_in_use():
                self.synchronise(device)
        except GpuError as error:
            return str(error)
        return ""

    @abstractmethod
    def error_name(self, code: int) -> str:
        """Return the name of an error code."""

    @abstractmethod
    def device_count(self) -> int:
        """Return the number of visible devices."""

    @abstractmethod
    def is_initialised(self) -> bool:
        """Return whether this process has initialised the runtime, without initialising it."""

    @abstractmethod
    def use(self, device: int) -> None:
        """Make this device the current one."""

    @abstractmethod
    def round_trip(self) -> None:
        """Write to the current device's memory, and check what is read back."""

    @abstractmethod
    def identify(self, device: int) -> dict[str, str]:
        """Return the device's architecture and driver version, and its UUID if the runtime has one."""

    @abstractmethod
    def synchronise(self, device: int) -> None:
        """Wait for the device's work, and raise GpuError if it failed."""


class Cuda(Runtime):
    """The CUDA driver API."""

    prefix, memory_call = "cu", "MemGetInfo_v2"

    def error_name(self, code: int) -> str:
        """Return the name of an error code, such as CUDA_ERROR_NO_DEVICE."""
        name = ctypes.c_char_p()
        self.library.cuGetErrorName(code, byref(name))
        return (name.value or b"unknown").decode()

    def device_count(self) -> int:
        """Return the number of devices that CUDA_VISIBLE_DEVICES leaves visible."""
        return self.number("DeviceGetCount")

    def is_initialised(self) -> bool:
        """Return whether cuInit has been called. Before that, counting the devices fails."""
        return bool(self.library.cuDeviceGetCount(byref(c_int())) != _NOT_INITIALISED)

    def has_context(self) -> bool:
        """Return whether this process has a primary context, or this thread has any context."""
        if super().has_context():
            return True
        current = c_void_p()  # a library may make a context of its own instead of the primary one
        status = self.library.cuCtxGetCurrent(byref(current))
        return status == 0 and bool(current)

    def use(self, device: int) -> None:
        """Make the device's primary context the current one."""
        context = c_void_p()
        self.call("DevicePrimaryCtxRetain", byref(context), device)
        self.call("CtxPushCurrent_v2", context)

    def round_trip(self) -> None:
        """Fill four bytes of device memory, and check what is read back."""
        address, value = c_uint64(), c_uint()
        self.call("MemAlloc_v2", byref(address), c_size_t(4))
        self.call("MemsetD8_v2", address, 0x2A, c_size_t(4))
        self.call("MemcpyDtoH_v2", byref(value), address, c_size_t(4))
        _expect_pattern(value)

    def identify(self, device: int) -> dict[str, str]:
        """Return the compute capability, the newest CUDA that the driver supports, and the UUID."""
        major = self.number("DeviceGetAttribute", _COMPUTE_CAPABILITY_MAJOR, device)
        minor = self.number("DeviceGetAttribute", _COMPUTE_CAPABILITY_MINOR, device)
        version, uuid = self.number("DriverGetVersion"), ctypes.create_string_buffer(16)
        self.call("DeviceGetUuid", uuid, device)
        driver = f"CUDA {version // 1000}.{version % 1000 // 10}"
        return {"architecture": f"sm_{major}{minor}", "driver": driver, "uuid": uuid.raw.hex()}

    def synchronise(self, device: int) -> None:
        """Wait for the device's primary context, and restore the current one."""
        self.use(device)
        try:
            self.call("CtxSynchronize")
        finally:
            self.library.cuCtxPopCurrent_v2(byref(c_void_p()))
            self.library.cuDevicePrimaryCtxRelease_v2(device)

    def load(self, fatbin: bytes) -> None:
        """Load a fatbin on the current device, and unload it again."""
        module = c_void_p()
        self.call("ModuleLoadData", byref(module), fatbin)
        self.call("ModuleUnload", module)


class Hip(Runtime):
    """The HIP runtime API."""

    prefix, memory_call = "hip", "MemGetInfo"

    def error_name(self, code: int) -> str:
        """Return the name of an error code, such as hipErrorNoDevice."""
        self.library.hipGetErrorName.restype = ctypes.c_char_p
        return str((self.library.hipGetErrorName(code) or b"unknown").decode())

    def device_count(self) -> int:
        """Return the number of devices that HIP_VISIBLE_DEVICES leaves visible."""
        return self.number("GetDeviceCount")

    def is_initialised(self) -> bool:
        """Return whether the kernel driver's device is open. Any HIP call would initialise the runtime."""
        return any(os.path.realpath(f"/proc/self/fd/{fd}").endswith("/kfd") for fd in os.listdir("/proc/self/fd"))

    def use(self, device: int) -> None:
        """Make this device the current one."""
        self.call("SetDevice", device)

    def round_trip(self) -> None:
        """Fill four bytes of device memory, and check what is read back."""
        address, value, device_to_host = c_void_p(), c_uint(), 2
        self.call("Malloc", byref(address), c_size_t(4))
        self.call("Memset", address, 0x2A, c_size_t(4))
        self.call("Memcpy", byref(value), address, c_size_t(4), device_to_host)
        _expect_pattern(value)

    def identify(self, device: int) -> dict[str, str]:
        """Return the target with its features, such as gfx90a:sramecc+:xnack-, and the version of HIP."""
        # The layout of the properties changes between releases; the one gfx name in them does not.
        properties = ctypes.create_string_buffer(8192)
        self.call("GetDeviceProperties", properties, device)
        target = re.search(rb"gfx[0-9a-f]{3,4}(:(sramecc|xnack)[+-])*", properties.raw[256:])
        version = self.number("DriverGetVersion")
        driver = f"HIP {version // 10_000_000}.{version // 100_000 % 100}"
        return {"architecture": target[0].decode() if target else "unknown", "driver": driver}

    def synchronise(self, device: int) -> None:
        """Wait for the device, and restore the current one."""
        before = self.number("GetDevice")
        self.use(device)
        self.call("DeviceSynchronize")
        self.use(before)


def _expect_pattern(value: c_uint) -> None:
    if value.value != 0x2A2A2A2A:
        raise GpuError("a copy from the device", -1, "wrong data")


def open_runtime(vendor: str, folders: list[str], mode: int = ctypes.DEFAULT_MODE) -> Runtime | None:
    """Load the vendor's runtime from one of the folders, or else from the loader's path. Return None without one."""
    names = _CUDA_NAMES if vendor == "cuda" else _HIP_NAMES
    in_folders = [f"{folder}/{name}" for folder in folders for name in names]
    for path in [*in_folders, *names]:
        with suppress(OSError):
            library = ctypes.CDLL(path, mode)
            return Cuda(library) if vendor == "cuda" else Hip(library)
    return None


def loaded_runtime() -> Runtime | None:
    """Return the runtime that this process has already loaded, if any."""
    # This runs for each import and test. ctypes.CDLL would take several times as long to find nothing.
    for name in (*_CUDA_NAMES, *_HIP_NAMES):
        with suppress(OSError):
            _ctypes.dlopen(name, os.RTLD_NOLOAD)
            return open_runtime("cuda" if name in _CUDA_NAMES else "rocm", [], os.RTLD_NOLOAD)
    return None


def is_gpu_initialised() -> bool:
    """Return whether this process has initialised CUDA or HIP."""
    runtime = loaded_runtime()
    return runtime is not None and runtime.is_initialised()
