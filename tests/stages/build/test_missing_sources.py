"""Submodules and Git LFS files that the checkout lacks."""

from pathlib import Path

import pytest
from support import C_PROJECT, PURE_PROJECT, check, commit, git, project
from support.binaries import extension_source

pytestmark = pytest.mark.usefixtures("offline")


def pointer(digit):
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{digit * 64}\nsize 12345678\n"


@pytest.mark.slow
def test_uninitialised_submodules_that_the_package_or_the_build_would_use():
    library = project({"vendored.py": ""}, folder="library")
    script = 'if [ -f "third_party/named/vendored.py" ]; then true; fi  # not third_party/unused'
    settings = '    [tool.setuptools]\n        package-dir.more = "mapped"\n        exclude = ["third_party/unused"]'
    files = PURE_PROJECT | {"CMakeLists.txt": script, "csrc/a.c": "", "demo/tests/test_a.py": ""}
    files["pyproject.toml"] += settings
    project(files, 'build.before = "cc -O2 -Ithird_party/headers/include -c csrc/a.c"', "p")
    used = [
        "demo/vendor/inside",
        "third_party/linked",
        "third_party/headers",
        "third_party/named",
        "csrc/more",
        "mapped",
    ]
    for path in (*used, "third_party/unused", "demo/tests/data"):
        git("submodule", "add", str(library), path, folder="p")
    Path("p/demo/include").symlink_to("../third_party/linked")
    commit("p")
    assert check("build", "-C", "p").report["findings"] == []
    git("clone", "-q", "p", "clone")
    findings = check("build", "-C", "clone").report["findings"]
    assert {finding["rule"] for finding in findings} == {"build-empty-submodule"}
    severities = {finding["where"]: finding["severity"] for finding in findings}
    assert severities == dict(zip(used, ["error"] * 2 + ["warning"] * 4, strict=True))


def test_a_submodule_in_a_package_whose_folder_has_another_name():
    setup = 'from setuptools import setup\nsetup(packages=["demo"], package_dir={"demo": "python"})'
    project({"pyproject.toml": C_PROJECT["pyproject.toml"], "setup.py": setup, "python/__init__.py": ""})
    Path("python/vendor").mkdir()
    git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},python/vendor")
    commit()
    assert "python/vendor it is not initialised, so demo is shipped" in check("build").says("build-empty-submodule")


@pytest.mark.slow
def test_a_pointer_in_a_binary_is_an_error_and_one_in_the_sdist_a_warning():
    files = {
        "c.c": extension_source(extra='__asm__(".data\\n.incbin \\"table.bin\\"\\n.text");'),
        "table.bin": pointer("a"),
        "logo.png": pointer("b"),
        "unused.bin": pointer("c"),
        "MANIFEST.in": "include table.bin logo.png",
    }
    project(C_PROJECT | files, "build.sdist = true")
    findings = check("build").report["findings"]
    assert [(finding["rule"], finding["severity"], finding["message"]) for finding in findings] == [
        ("build-lfs-pointer", "error", "it has the Git LFS pointer of table.bin in it, instead of the data"),
        ("build-lfs-pointer", "warning", "it has Git LFS pointers instead of logo.png, table.bin"),
    ]
    project({}, 'build.sdist = true\nbuild.before = "echo fetched | tee table.bin logo.png"')  # as `git lfs pull` does
    assert check("build").report["findings"] == []
