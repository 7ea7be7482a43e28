"""The comparison, "nothing new" and `verify` on a static index."""

import random
from pathlib import Path

import pytest
from support import PURE_PROJECT, hip_library, project, write
from support.static import Place
from support.uploads import in_process, passed_folder

pytestmark = pytest.mark.usefixtures("offline")
DATA = random.Random(0).randbytes(1 << 20)


def test_a_first_night_one_with_nothing_new_and_one_that_loses_a_gpu(place, monkeypatch):
    config = f'publish.static-index = "{place.location}"\nnightly.version = "{{base}}.dev{{run_time}}+rocm"\n'
    write({"wheel-check.toml": config})

    def night(time, targets):
        files = {"demo/__init__.py": "", "demo/data.bin": DATA, "demo/libk.so": hip_library(targets)}
        return passed_folder(f"1.0.dev{time}+rocm", files, run_time=time)

    first = night("20270109031700", "gfx90a gfx942")
    assert "Uploaded" in in_process("upload").text
    night("20270110031700", "gfx90a gfx942")
    assert "nothing new" in in_process("upload").text
    result = in_process("verify", "--no-gpu", "--json")
    assert (result.status, first.name in result.says("verify-unchanged")) == (0, True)
    night("20270111031700", "gfx942")
    assert "removed gfx90a" in in_process("publish", "--json").says("baseline-gpu-archs")
    assert in_process("upload").status == 0
    write({"pip.conf": "[global]\nproxy = http://127.0.0.1:9"})  # it cannot reach our reader of a private bucket
    monkeypatch.setenv("PIP_CONFIG_FILE", str(Path("pip.conf").absolute()))
    result = in_process("verify", "--no-gpu")
    assert (result.status, "pip installs demo-1.0.dev20270111031700+rocm" in result.text) == (0, True)


def test_an_index_in_the_checkout_does_not_make_the_next_night_dirty():
    project(PURE_PROJECT, folder="p")
    write({"p/notes/index.html": "<p>Not an index</p>"})
    Place(Path("p/whl/nightly/cpu").absolute()).publish("1.0.dev1")
    assert in_process("build", "-C", "p", "--json").report["source"]["dirty"] == ["notes/index.html"]
