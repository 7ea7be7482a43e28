"""The two large configurations in examples/. test_torch.py runs the small one, and test_docs.py the tutorial."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from urllib.parse import quote

import jsonschema
import pytest
from support import PYTHON, ROOT, check, command, commit, compile_c, git, make_wheel, project, write
from support.image import IMAGE, has_image, podman_variables

from wheel_check.config.file_names import check_file_names
from wheel_check.config.loading import Configuration
from wheel_check.config.project import Project

SCALED_ADD = ROOT / "examples/scaled_add"
NIGHTLY = SCALED_ADD / "nightly.toml"
FBGEMM = ROOT / "examples/fbgemm/wheel-check.toml"
OWN_PYTHON = f"3.{PYTHON.removeprefix('cp3')}"


def settings(file, cell, channel="nightly"):
    configuration = Configuration(file.parent, file)
    return configuration.settings(configuration.cell(cell), channel).config


def cells(file):
    return {cell["name"]: cell for cell in json.loads(command("matrix", "--json", "--config", file).stdout)}


@pytest.mark.parametrize("file", [NIGHTLY, FBGEMM], ids=["nightly", "fbgemm"])
def test_editors_accept_them(file):
    schema = json.loads((ROOT / "docs/wheel-check.schema.json").read_text())
    jsonschema.validate(tomllib.loads(file.read_text()), schema)


def test_the_nightly_is_short_and_has_twelve_cells():
    assert len(NIGHTLY.read_text().splitlines()) < 50
    runners = {"cpu": "ubuntu-latest", "cu126": "gpu-a10", "cu130": "gpu-a10"}
    assert {name: cell["runner"] for name, cell in cells(NIGHTLY).items()} == {
        f"{variant}-{python}-torch{torch}": runner
        for variant, runner in runners.items()
        for python in ("3.11", "3.12")
        for torch in ("2.12", "2.13")
    }


@pytest.mark.parametrize("channel", ["nightly", "rc", "stable"])
def test_each_cell_of_the_nightly_has_its_own_torch_image_and_index(channel):
    cuda = settings(NIGHTLY, "cu130-3.12-torch2.13", channel)
    assert cuda.environment.constraints == ("torch==2.13.*",)
    assert cuda.environment.torch_index == "https://torch.example.org/whl/cu130"
    assert cuda.build.image == "images.example.org/manylinux_2_28:cu130"
    assert cuda.build.env == {"SCALED_ADD_CUDA": "1", "TORCH_CUDA_ARCH_LIST": cuda.audit.gpu_archs}
    assert cuda.publish.static_index == f"s3://example-wheels/{channel}/cu130/torch2.13"
    cpu = settings(NIGHTLY, "cpu-3.11-torch2.12", channel)
    assert (cpu.gpu, cpu.build.env, cpu.environment.constraints) == ("none", {}, ("torch==2.12.*",))
    configuration = Configuration(SCALED_ADD, NIGHTLY)
    check_file_names(configuration, configuration.cells, channel, Project(SCALED_ADD))


@pytest.mark.parametrize(
    ("channel", "version"), [("nightly", "0.1.0.dev20270102031700"), ("rc", "0.1.0rc1"), ("stable", "0.1.0")]
)
def test_the_versions_of_the_nightly(channel, version, local_wheels):
    """A command stands in for the compiler, and the image and the indexes are left out."""
    wheel = make_wheel(name="scaled_add", version="0.1.0", folder="made")
    tables = tomllib.loads(NIGHTLY.read_text())
    config = f"""
        matrix.torch = ["2.13"]
        build.command = "cp {wheel} {{out}}"
        {channel}.version = "{tables[channel]["version"]}"
        [variants.cpu]
    """
    write({"pyproject.toml": '[project]\nname = "scaled-add"\nversion = "0.1.0"', "wheel-check.toml": config})
    commit()
    git("tag", "v0.1.0rc1")
    result = check("build", "--channel", channel, env={"WHEEL_CHECK_RUN_TIME": "20270102031700"})
    assert result.wheel().name == f"scaled_add-{version}+cpu.torch2.13-py3-none-any.whl"


def as_index(folder):
    """Give a folder that holds one wheel the page of an index."""
    (wheel,) = folder.glob("*.whl")
    (folder / "index.html").write_text(f'<a href="{quote(wheel.name)}">{wheel.name}</a>')
    return wheel


@pytest.mark.slow
@pytest.mark.xdist_group("torch")
def test_one_cell_of_the_nightly_from_the_image_to_verify(tmp_path, monkeypatch):
    for name, value in podman_variables(tmp_path).items():
        monkeypatch.setenv(name, value)
    if not has_image() or OWN_PYTHON not in ("3.11", "3.12"):
        pytest.skip("needs podman, the image that .ci/make-image makes, and one of the example's Pythons")
    index = tmp_path / "whl/cpu/torch"
    subprocess.run(
        [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", index, "torch==2.13.0"], check=True
    )
    if "+cpu" not in as_index(index).name:
        pytest.skip("needs pip's settings to supply a CPU torch")
    config = NIGHTLY.read_text().replace("images.example.org/manylinux_2_28:{variant}", IMAGE)
    config = re.sub(
        r"https://\w+\.example\.org|s3://example-wheels", tmp_path.as_uri(), re.sub(r"index-url.*", "", config)
    )
    shutil.copytree(SCALED_ADD, "project", ignore=shutil.ignore_patterns(".wheel-check", "__pycache__"))
    project({"nightly.toml": config}, folder="project")
    options = ("-C", "project", "--config", "project/nightly.toml", "--cell", f"cpu-{OWN_PYTHON}-torch2.13")
    assert check("release", *options).status == 0
    (wheel,) = Path("nightly/cpu/torch2.13/scaled-add").glob("*.whl")
    assert re.fullmatch(r"scaled_add-0\.1\.0\.dev\d{14}\+cpu\.torch2\.13-.*-manylinux_2_28_\w+\.whl", wheel.name)
    assert check("verify", *options).report["verdict"] == "passed"


def test_fbgemm_has_four_variants_for_five_pythons():
    assert {name: (cell["runner"], cell["shards"]) for name, cell in cells(FBGEMM).items()} == {
        f"{variant}-3.{minor}": ci
        for variant, ci in {
            "cpu": ("ubuntu-latest", 1),
            "cu126": ("gpu-a10", 4),
            "cu130": ("gpu-a10", 4),
            "rocm7.1": ("gpu-mi300", 4),
        }.items()
        for minor in range(10, 15)
    }


@pytest.mark.parametrize(
    ("variant", "gpu"), [("cpu", "none"), ("cu126", "cuda"), ("cu130", "cuda"), ("rocm7.1", "rocm")]
)
def test_each_variant_of_fbgemm_builds_what_it_audits(variant, gpu):
    config = settings(FBGEMM, f"{variant}-3.12", "rc")
    options, archs = config.build.config_settings["--build-option"], config.audit.gpu_archs
    assert config.gpu == gpu
    assert config.environment.user_supplied == ("torch",)
    assert config.environment.torch_index == f"https://torch.example.org/whl/rc/{variant}"
    assert f"--build-variant={'cpu' if gpu == 'none' else gpu}" in options
    assert (f"-DTORCH_CUDA_ARCH_LIST='{archs}'" in options) == (gpu == "cuda")
    assert (f"-DAMDGPU_TARGETS={','.join(archs)}" in options) == (gpu == "rocm")


def fbgemm_wheel(*functions):
    source = f"namespace fbgemm_gpu {{ {' '.join(f'void {name}(int) {{}}' for name in functions)} }}"
    files = {"fbgemm_gpu/__init__.py": "import torch", "fbgemm_gpu/fbgemm.so": compile_c(source, compiler="g++")}
    return make_wheel(files, name="fbgemm_gpu", folder="wheels")


def test_fbgemm_requires_more_symbols_of_a_gpu_build():
    wheel = fbgemm_wheel("asynchronous_inclusive_cumsum_cpu", "jagged_2d_to_dense")
    assert check("audit", wheel, "--config", FBGEMM, "--cell", f"cpu-{OWN_PYTHON}").status == 0
    missing = check("audit", wheel, "--config", FBGEMM, "--cell", f"rocm7.1-{OWN_PYTHON}").says("elf-required-symbol")
    assert "merge_pooled_embeddings" in missing
    assert "jagged_2d_to_dense" not in missing


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variant", "outcomes"),
    [
        ("cpu", {"test_first": "passed", "test_second_try": "failed", "test_unary": "passed"}),
        (
            "rocm7.1",
            {"test_first": "passed", "test_second_try": "flaky", "test/batched_unary_embeddings_test.py": "skipped"},
        ),
    ],
)
def test_fbgemm_has_a_process_for_each_file_and_retries_only_on_rocm(variant, outcomes, local_wheels, tmp_path):
    index = tmp_path / "whl/nightly" / variant / "torch"
    make_wheel(name="torch", version="2.13.0", folder=index)
    as_index(index)
    make_wheel(name="expecttest", folder=local_wheels)
    start = "import fbgemm_gpu, os\nassert not hasattr(fbgemm_gpu, 'seen')\n"
    files = {
        "wheel-check.toml": FBGEMM.read_text().replace("https://torch.example.org", tmp_path.as_uri()),
        "setup.py": "",
        "requirements.txt": "",
        "test/a_test.py": start + "def test_first(): fbgemm_gpu.seen = True",
        "test/sparse/b_test.py": start + "def test_second_try():\n assert not hasattr(fbgemm_gpu, 'seen')\n"
        " if not os.path.exists('tried'): os.mkdir('tried'); assert 0",
        "test/batched_unary_embeddings_test.py": "def test_unary(): pass",
    }
    folder = write(files, "fbgemm_gpu")
    result = check("test", fbgemm_wheel(), "-C", folder, "--cell", f"{variant}-{OWN_PYTHON}", "--no-gpu")
    assert result.tests == outcomes
    assert result.status == (1 if variant == "cpu" else 0)
