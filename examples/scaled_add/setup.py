import os

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension

# Asked for, not detected: a build machine without a GPU must not fall back to the CPU in silence.
if os.environ.get("SCALED_ADD_CUDA") == "1":
    extension = CUDAExtension(
        "scaled_add._C",
        ["csrc/scaled_add.cpp", "csrc/kernel.cu"],
        define_macros=[("WITH_CUDA", None)],
        extra_compile_args={"cxx": ["-g0"], "nvcc": []},
    )
else:
    extension = CppExtension("scaled_add._C", ["csrc/scaled_add.cpp"], extra_compile_args=["-g0"])

setup(ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
