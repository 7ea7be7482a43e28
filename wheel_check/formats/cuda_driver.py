"""Works out the oldest NVIDIA driver that can load a binary's device code.

A driver loads the cubins of every toolkit with its own major version. It compiles PTX only up to its own release.
"""

from typing import NamedTuple

from wheel_check.formats.elf import Elf

CudaRelease = tuple[int, int]

_ZSTD_SINCE = (12, 4)  # see --compress-mode in nvcc's manual
_DRIVER_BRANCHES = {
    (11, 0): 450,
    (11, 1): 455,
    (11, 2): 460,
    (11, 3): 465,
    (11, 4): 470,
    (11, 5): 495,
    (11, 6): 510,
    (11, 7): 515,
    (11, 8): 520,
    (12, 0): 525,
    (12, 1): 530,
    (12, 2): 535,
    (12, 3): 545,
    (12, 4): 550,
    (12, 5): 555,
    (12, 6): 560,
    (12, 7): 565,
    (12, 8): 570,
    (12, 9): 575,
    (13, 0): 580,
    (13, 1): 590,
}


class DriverNeed(NamedTuple):
    """The CUDA releases that the driver must support, for each reason. (0, 0) stands for none, or unknown."""

    toolkit: CudaRelease  # the first release with the toolkit's major version
    compression: CudaRelease
    ptx: CudaRelease  # for the fatbins that have no cubin

    @property
    def oldest(self) -> CudaRelease:
        """The oldest release whose driver loads all the device code."""
        return max(self)


def driver_need(elf: Elf) -> DriverNeed:
    """Return what a binary's CUDA kernels need from the driver."""
    fatbins = elf.kernels("cuda")
    only_ptx = [fatbin for fatbin in fatbins if all(image.startswith("compute_") for image in fatbin.images)]
    return DriverNeed(
        toolkit=(elf.cuda_major, 0),
        compression=_ZSTD_SINCE if any(fatbin.has_zstd for fatbin in fatbins) else (0, 0),
        ptx=max((fatbin.ptx_release for fatbin in only_ptx), default=(0, 0)),
    )


def describe_driver(release: CudaRelease) -> str:
    """Return a name for the first Linux driver that supports a CUDA release."""
    cuda = f"CUDA {release[0]}.{release[1]}"
    if release in _DRIVER_BRANCHES:
        return f"driver {_DRIVER_BRANCHES[release]} ({cuda})"
    return f"the driver of {cuda}"
