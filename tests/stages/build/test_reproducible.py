"""A build depends only on the commit and the toolchain."""

import sysconfig
from pathlib import Path

import pytest
from support import C_PROJECT, check, git, needs_nvcc, project
from support.binaries import KERNEL, extension_source

pytestmark = pytest.mark.usefixtures("offline")
WITH_TIME_AND_PATH = C_PROJECT | {
    "c.c": extension_source(extra="const char* made = __DATE__ __TIME__ __TIMESTAMP__ __FILE__;")
}
CUDA = C_PROJECT | {
    "setup.py": C_PROJECT["setup.py"].replace("packages=", 'package_data={"demo": ["*.so"]}, packages='),
    "k.cu": "namespace {\n" + KERNEL.replace("static ", "").replace("%d", "").replace("\n", "\n}\n", 1),
}
NVCC = 'gpu = "none"\nbuild.before = \'nvcc -shared -Xcompiler=-fPIC "$PWD/k.cu" -o demo/libk.so\'\n'


@pytest.mark.parametrize(
    ("files", "config"), [(WITH_TIME_AND_PATH, "build.sdist = true"), pytest.param(CUDA, NVCC, marks=needs_nvcc)]
)
@pytest.mark.slow
def test_another_checkout_cache_umask_and_zone_give_the_same_bytes(tmp_path, files, config):
    project(files, config, "one")
    git("clone", "-q", "one", "some other/place")
    first = check("build", "-C", "one")
    elsewhere = {"TZ": "Asia/Tokyo", "WHEEL_CHECK_CACHE": str(tmp_path / "cache"), "TMPDIR": str(tmp_path), "LANG": "C"}
    second = check("build", "-C", "some other/place", env=elsewhere, umask=0o077)
    assert first.status == 0
    assert [first.report[kind] for kind in ("wheels", "sdists")] == [
        second.report[kind] for kind in ("wheels", "sdists")
    ]


def test_the_projects_flags_are_left_alone():
    project(C_PROJECT)
    check("build")
    call = next(
        line for line in Path(".wheel-check/default/logs/build.log").read_text().splitlines() if " -c c.c" in line
    )
    assert [flag for flag in call.split() if flag.startswith(("-O", "-g"))] == [
        f for f in sysconfig.get_config_var("CFLAGS").split() if f.startswith(("-O", "-g"))
    ]
