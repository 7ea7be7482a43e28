"""The families of shared libraries that a wheel must leave to torch, a GPU runtime or the driver."""

import re
from fnmatch import fnmatchcase

_FAMILIES = {
    "driver": "libcuda libnvidia-* libnvcuvid libnvoptix libcudadebugger libdrm libdrm_amdgpu libze_loader",
    "torch": "libtorch libtorch_cpu libtorch_cuda libtorch_cuda_* libtorch_hip libtorch_xpu libtorch_python "
    "libtorch_global_deps libtorch_nvshmem libc10 libc10_cuda libc10_hip libc10_xpu libshm libcaffe2_nvrtc",
    "cuda": "libcudart libcublas libcublasLt libcudnn libcudnn_* libcufft libcufftw libcurand libcusolver "
    "libcusolverMg libcusparse libcusparseLt libnccl libnvrtc libnvrtc-builtins libnvJitLink libnvToolsExt "
    "libnvtx3interop libcupti libcufile libcufile_rdma libnvshmem_host libnvjpeg libnpp* libnvvm libnvfatbin "
    "libcutensor libcudss libnvperf_* libnvblas",
    "rocm": "libamdhip64 libhsa-runtime64 libamd_comgr libhiprtc* libhipblas* libhipfft* libhiprand "
    "libhipsolver libhipsparse* librocblas librocfft librocrand librocsolver librocsparse librccl libMIOpen "
    "librocm_smi64 librocm-core libamd_smi libroctx64 libroctracer64 librocprofiler* libaotriton*",
    "openmp": "libgomp libiomp5 libomp",
    "python": "libpython[0-9]*",
}
_BY_NAME = {name: family for family, names in _FAMILIES.items() for name in names.split()}
_BY_PATTERN = [(name, family) for name, family in _BY_NAME.items() if name.endswith("*")]
_HASH = re.compile(r"([.-][0-9a-f]{8})+$")


def stem(library: str) -> str:
    """Return a library's name without version or hash: libcudart for libcudart-0123abcd.so.13."""
    return _HASH.sub("", library.rpartition("/")[2].partition(".so")[0])


def is_renamed(library: str) -> bool:
    """Return whether a repair tool has added a hash to the library's name."""
    return not library.rpartition("/")[2].startswith(f"{stem(library)}.so")


def family_of(library: str) -> str:
    """Return the family that a library belongs to, such as "torch" or "cuda", or ""."""
    name = stem(library)
    return _BY_NAME.get(name) or next((family for pattern, family in _BY_PATTERN if _matches(name, pattern)), "")


def patterns(family: str) -> list[str]:
    """Return file name patterns for all libraries of a family."""
    return [f"{name}.so*" for name in _FAMILIES[family].split()]


def _matches(name: str, pattern: str) -> bool:
    """Return whether a name matches. The fixed start is compared first, because compiling all patterns is slow."""
    return name.startswith(pattern.rstrip("[0-9]*")) and fnmatchcase(name, pattern)
