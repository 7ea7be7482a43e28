import platform
import shutil
import struct
import subprocess
import sysconfig
import tempfile
import zlib
from functools import cache
from pathlib import Path

import pytest
import zstandard

CPU = platform.machine()
SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
C = f"demo/_c{SUFFIX}"  # where `extension()` belongs in a wheel
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
KERNEL = "static __global__ void k(float* p) { p[0] += 1; }\nvoid launch_%d(float* p) { k<<<1, 1>>>(p); }\n"


def compile_c(source="int answer(void) { return 42; }", *flags, soname=None, against=(), compiler="gcc"):
    """A shared library's bytes. `against` holds the bytes of the libraries to link it to."""
    flags = (*flags, *([f"-Wl,-soname,{soname}"] if soname else []))
    return _compile(source, flags, tuple(against), compiler)


@cache
def _compile(source, flags, against, compiler):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "code.c").write_text(source)
        libraries = [f"lib{number}.so" for number in range(len(against))]
        for name, data in zip(libraries, against, strict=True):
            Path(folder, name).write_bytes(data)
        command = [compiler, "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "code.c", "-o", "out.so"]
        subprocess.run([*command, "-Wl,--no-as-needed", *libraries, *flags], cwd=folder, check=True)
        return Path(folder, "out.so").read_bytes()


def library(name, *flags, **options):
    return compile_c("int answer(void) { return 42; }", *flags, soname=name, **options)


@cache
def program(*flags):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.c").write_text("int main(void) { return 0; }")
        subprocess.run(["gcc", "main.c", *flags], cwd=folder, check=True)
        return Path(folder, "a.out").read_bytes()


def extension_source(name="_c", init="", extra=""):
    return f"""#include <Python.h>
{extra}
static struct PyModuleDef module = {{PyModuleDef_HEAD_INIT, "{name}", NULL, -1, NULL}};
PyMODINIT_FUNC PyInit_{name}(void) {{ {init}; return PyModule_Create(&module); }}
"""


def extension(*flags, name="_c", init="", extra="", **options):
    return compile_c(extension_source(name, init, extra), *flags, **options)


@cache
def compile_cuda(*units, flags=(), source=KERNEL):
    """A library with one translation unit for each string of images, such as "sm_80 compute_80"."""
    with tempfile.TemporaryDirectory() as folder:
        for number, images in enumerate(units):
            Path(folder, f"{number}.cu").write_text(source.replace("%d", str(number)))
            codes = [f"-gencode=arch=compute_{image.partition('_')[2]},code={image}" for image in images.split()]
            subprocess.run(["nvcc", "-c", "-Xcompiler=-fPIC", *codes, *flags, f"{number}.cu"], cwd=folder, check=True)
        objects = [f"{number}.o" for number in range(len(units))]
        subprocess.run(["nvcc", "-shared", *objects, "-o", "out.so"], cwd=folder, check=True)
        return Path(folder, "out.so").read_bytes()


def _bundle_id(target):
    return f"hip-spirv64-amd-amdhsa--{target}" if target == "amdgcnspirv" else f"hipv4-amdgcn-amd-amdhsa--{target}"


def hip_bundle(targets, version=0, method="zstd"):
    """An offload bundle as clang writes it; `version` is that of the compressed format."""
    names = [b"host-x86_64-unknown-linux-gnu-", *(_bundle_id(target).encode() for target in targets.split())]
    start = 32 + sum(24 + len(name) for name in names)
    entries = [struct.pack("<3Q", start + 8 * n, 8 if n else 0, len(name)) + name for n, name in enumerate(names)]
    plain = (
        b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(names)) + b"".join(entries) + b"\x7fELFcode" * len(names)
    )
    if not version:
        return plain
    packed = zstandard.compress(plain) if method == "zstd" else zlib.compress(plain)
    sizes = {
        1: struct.pack("<I", len(plain)),
        2: struct.pack("<2I", 24 + len(packed), len(plain)),
        3: struct.pack("<2Q", 32 + len(packed), len(plain)),
    }
    return b"CCOB" + struct.pack("<2H", version, method == "zstd") + sizes[version] + b"hashhash" + packed


def hip_library(*units, pointer="code", **options):
    """A library with one bundle for each string of targets. `pointer` is what its registration record holds."""
    data = b"".join(bundle + bytes(-len(bundle) % 64) for bundle in (hip_bundle(unit, **options) for unit in units))
    return compile_c(f"""
        __attribute__((section(".hip_fatbin"))) const char code[] = {{{",".join(map(str, data))}}};
        __attribute__((section(".hipFatBinSegment"))) struct {{ int magic, version; const char *code, *unused; }}
            record = {{0x48495046, 1, {pointer}, 0}};
    """)
