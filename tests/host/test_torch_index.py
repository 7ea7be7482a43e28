"""Where torch comes from: `torch-index`, `user-supplied`, and the same torch in every environment."""

from pathlib import Path

import pytest
from support import PURE_PROJECT, check, make_wheel, project
from support.index import download_index

TORCH_NEEDS = "Requires-Dist: general\nRequires-Dist: pytorch-triton==3.0+git1\n"


@pytest.fixture
def torch_index(local_wheels, tmp_path_factory):
    """An index like PyTorch's, with a stale general package. The general folder has a newer torch."""
    folder = tmp_path_factory.mktemp("torch-index")
    for version in ("2.12.0+cu130", "2.13.0+cu130", "2.14.0.dev20270101+cu130"):
        make_wheel(name="torch", version=version, metadata=TORCH_NEEDS, folder=folder)
    make_wheel(name="pytorch_triton", version="3.0+git1", folder=folder)
    make_wheel(name="general", version="1.0", folder=folder)
    make_wheel(name="general", version="2.0", folder=local_wheels)
    make_wheel(name="torch", version="2.13.1", folder=local_wheels)
    make_wheel(name="uses_torch", metadata="Requires-Dist: torch\n", folder=local_wheels)
    make_wheel(name="torchvision", version="1+cu130", metadata="Requires-Dist: torch==2.12.0\n", folder=folder)
    make_wheel(name="torchvision", version="2", metadata="Requires-Dist: torch\n", folder=local_wheels)
    make_wheel(name="uses_vision", metadata="Requires-Dist: torchvision\n", folder=local_wheels)
    with download_index(folder) as url:
        yield url


@pytest.mark.parametrize(
    ("needs", "settings", "version"),
    [
        ("torch", "", "2.13.0+cu130"),
        ("uses_torch", 'constraints = ["torch==2.12.*", "general>=2"]', "2.12.0+cu130"),
        ("six", 'constraints = ["torch==2.14.*"]\nuser-supplied = ["torch"]', "2.14.0.dev20270101+cu130"),
    ],
)
def test_only_torch_and_its_gpu_packages_come_from_the_index(torch_index, needs, settings, version):
    wheel = make_wheel({"demo/__init__.py": "import torch, pytorch_triton"}, metadata=f"Requires-Dist: {needs}\n")
    result = check("smoke", wheel, config=f'[environment]\ntorch-index = "{torch_index}"\n{settings}')
    assert result.status == 0
    assert {f"torch=={version}", "pytorch-triton==3.0+git1", "general==2.0"} <= set(
        result.report["environments"]["smoke"]
    )


@pytest.mark.parametrize(
    ("lines", "more"), [("torch<2.13\ngeneral>=2", set()), ("uses_vision", {"torchvision==1+cu130"})]
)
def test_what_a_file_or_another_package_needs_of_torch_counts(torch_index, lines, more):
    config = f'environment.torch-index = "{torch_index}"\nbuild.requires = ["-r build.txt"]'
    project(PURE_PROJECT | {"build.txt": lines}, config)
    assert {"torch==2.12.0+cu130", "general==2.0", *more} <= set(check("build").report["environments"]["build"])


def test_a_cell_that_is_named_after_another_torch_fails(local_wheels):
    make_wheel(name="torch", version="2.13.0", folder=local_wheels)
    result = check("smoke", make_wheel(metadata="Requires-Dist: torch\n"), config='matrix.torch = ["2.1", "2.13"]')
    assert [cell["verdict"] for cell in result.report["cells"]] == ["failed", "incomplete"]
    assert "default-torch2.1 got torch 2.13.0" in result.says("run-usage")


def test_an_environment_that_needs_no_torch_gets_none(torch_index):
    wheel = make_wheel(metadata="Requires-Dist: general\n")
    result = check("smoke", wheel, config=f'environment.torch-index = "{torch_index}"')
    assert result.report["environments"]["smoke"] == ["general==2.0"]


def test_an_index_without_torch_is_an_error(local_wheels, tmp_path_factory):
    make_wheel(name="torch", version="2.13.1", folder=local_wheels)
    with download_index(tmp_path_factory.mktemp("empty")) as url:
        result = check(
            "smoke", make_wheel(metadata="Requires-Dist: torch\n"), config=f'environment.torch-index = "{url}"'
        )
    assert "has no torch" in result.says("run-stopped")


def test_a_later_runner_does_not_move_to_a_local_version(local_wheels):
    make_wheel(name="torch", version="2.13.0", folder=local_wheels)
    project(PURE_PROJECT, 'build.requires = ["torch"]\nenvironment.user-supplied = ["torch"]')
    assert check("build").report["torch"] == "2.13.0"
    make_wheel({"torch/__init__.py": "", "torch/cpu.py": ""}, name="torch", version="2.13.0+cpu", folder=local_wheels)
    Path("wheel-check.toml").write_text(Path("wheel-check.toml").read_text() + '\nsmoke.imports = ["torch.cpu"]')
    result = check("smoke")
    assert result.report["environments"]["smoke"] == ["torch==2.13.0"]
    assert "torch.cpu" in result.says("smoke-import")
