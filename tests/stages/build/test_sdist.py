"""Only an sdist that a wheel was built from gets into the record."""

import pytest
from support import PURE_PROJECT, check, project

pytestmark = pytest.mark.usefixtures("offline")
MAKE = """
    import os, sys
    from flit_core import buildapi
    buildapi.build_wheel(sys.argv[1])
    for file in sys.argv[2:]:
        os.remove(file)
    buildapi.build_sdist(sys.argv[1])
"""


def build(*left_out, sdist):
    config = f"""
        [build]
        requires = ["flit-core"]
        command = "python make.py {{out}} {" ".join(left_out)}"
        sdist = {str(sdist).lower()}
    """
    return check("build", config=config)


def test_the_sdist_of_a_build_command_is_published_only_if_it_builds():
    project(PURE_PROJECT | {"make.py": MAKE, "demo/more.py": ""})
    unproven = build(sdist=False)
    assert unproven.status == 0
    assert "build.sdist = true" in unproven.says("build-sdist-left-out")
    assert unproven.report["sdists"] == []
    proven = build(sdist=True)
    assert proven.status == 0
    assert [file["path"] for file in proven.report["sdists"]] == ["dist/demo-1.0.tar.gz"]
    incomplete = build("demo/more.py", sdist=True)
    assert "lacks demo.more" in incomplete.says("build-sdist-broken")
    assert incomplete.report["sdists"] == []


def test_an_sdist_that_does_not_build():
    pyproject = PURE_PROJECT["pyproject.toml"].replace('flit_core.buildapi"', 'backend"\n        backend-path = ["."]')
    project(
        PURE_PROJECT | {"make.py": MAKE, "pyproject.toml": pyproject, "backend.py": "from flit_core.buildapi import *"}
    )
    result = build(sdist=True)
    assert result.errors == {"build-sdist-broken"}
    assert "it does not build" in result.says("build-sdist-broken")
