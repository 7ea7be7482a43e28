"""The `init` command."""

from pathlib import Path

from support import PURE_PROJECT, check, command, project, write


def nox(*words, **options):
    return command(*words, program=("-m", "nox"), **options)


def test_init_writes_what_is_missing_and_overwrites_nothing(offline):
    project()
    write({"noxfile.py": "# mine\n"})
    result = command("init")
    assert result.status == 0
    assert Path("noxfile.py").read_text() == "# mine\n"
    assert "register()" in result.text
    assert "wheel-check matrix --json" in Path(".github/workflows/wheels.yml").read_text()
    built = check("build", env={"WHEEL_CHECK_RUN_TIME": "2027-01-02T04:17:00+01:00"})
    assert built.wheel().name == "demo-1.0.dev20270102031700-py3-none-any.whl"
    assert check("build", "--replay=.wheel-check/default", "--out=again").wheel().name == built.wheel().name


def test_init_sees_torch_and_cuda():
    write({"setup.py": "import torch", "csrc/k.cu": ""})
    assert command("init").status == 0
    assert 'requires = ["torch"]' in Path("wheel-check.toml").read_text()
    assert command("matrix").stdout.split() == ["cpu", "cuda"]
    assert "test_wheel_nightly" in nox("-l").text


def test_init_leaves_another_wheels_workflow_alone_and_checks_out_lfs_files():
    files = {".github/workflows/wheels.yml": "name: theirs", ".gitattributes": "*.bin filter=lfs", "weights.bin": "1"}
    project(PURE_PROJECT | files)
    for _ in range(2):
        assert command("init").status == 0
    workflows = {path.name: path.read_text() for path in Path(".github/workflows").iterdir()}
    assert sorted(workflows) == ["wheel-check.yml", "wheels.yml"]
    assert workflows["wheels.yml"] == "name: theirs"
    assert "lfs: true" in workflows["wheel-check.yml"]
