"""The `init` command."""

from pathlib import Path

from support import check, command, project, write


def nox(*words, **options):
    return command(*words, program=("-m", "nox"), **options)


def test_init_writes_what_is_missing_and_overwrites_nothing(offline):
    project()
    write({"noxfile.py": "# mine\n"})
    result = command("init")
    assert result.status == 0
    assert Path("noxfile.py").read_text() == "# mine\n"
    assert "register()" in result.text
    assert '["default"]' in Path(".github/workflows/wheels.yml").read_text()
    assert "dev20240506070809" in check("build").wheel().name


def test_init_sees_torch_and_cuda():
    write({"setup.py": "import torch", "csrc/k.cu": ""})
    assert command("init").status == 0
    assert 'requires = ["torch"]' in Path("wheel-check.toml").read_text()
    assert '["cpu", "cuda"]' in Path(".github/workflows/wheels.yml").read_text()
    assert "test_wheel_nightly" in nox("-l").text
