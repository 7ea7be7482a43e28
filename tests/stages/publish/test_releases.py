"""Three nights and a stable release, built for real and sent to a folder, an S3 server and devpi."""

from contextlib import ExitStack
from pathlib import Path

import pytest
from support import PURE_PROJECT, command, commit, project, write
from support.index import LOGIN
from support.programs import devpi
from support.static import install
from support.uploads import in_process, passed_folder

from wheel_check.config.loading import Configuration
from wheel_check.stages.publish.configured import destination_of

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("s3"), pytest.mark.usefixtures("offline")]
CONFIG = """
    [matrix]
    [nightly]
    name = "demo-{variant}"
    version = "{base}.dev{run_time}+{variant}"
    [stable]
    name = "demo-{variant}"
    version = "{version}+{variant}"
    [build]
    before = '''echo "VARIANT = '{variant}'" > demo/built.py'''
    [variants.cpu]
    [variants.cu130]
    [publish]
"""
TEST = "from demo import built\ndef test_variant(): assert built.VARIANT != '%s'\n"


@pytest.fixture(params=["folder", "bucket", "devpi"])
def destination(request, tmp_path_factory, monkeypatch):
    """The keys under [publish]."""
    with ExitStack() as stack:
        if request.param == "devpi":
            for name, value in LOGIN.items():
                monkeypatch.setenv(name, value)
            yield f'repository-url = "{stack.enter_context(devpi(tmp_path_factory.mktemp("devpi")))}"'
        else:
            yield f'static-index = "{request.getfixturevalue(request.param).location}/{{channel}}/{{variant}}"\nkeep = 1'


def release(day, *words):
    return command("release", *words, env={"WHEEL_CHECK_RUN_TIME": f"2027010{day}030000"})


def assert_installs(variant, version, channel="nightly"):
    """pip and uv must both choose this version. Each variant has its own name, since devpi has all in one index."""
    configuration = Configuration(Path())
    settings = configuration.settings(configuration.cell(variant), channel).config.publish
    name = f"demo_{variant}"
    with destination_of(settings, Path.cwd()).install_source(f"demo-{variant}") as source:
        for installer in ("pip", "uv"):
            target = install(installer, source.url, name, *(["--pre"] if channel == "nightly" else []))
            assert (target / f"{name}-{version}+{variant}.dist-info").is_dir()
            assert variant in (target / "demo/built.py").read_text()


def test_three_nights_and_a_stable_release(destination, monkeypatch):
    monkeypatch.chdir(project(PURE_PROJECT | {"tests/test_variant.py": TEST % ""}, CONFIG + destination, folder="p"))
    first, third = "1.0.dev20270101030000", "1.0.dev20270103030000"

    assert release(1).status == 0
    assert_installs("cpu", first)
    assert_installs("cu130", first)

    unchanged = release(2)
    assert (unchanged.status, "nothing new" in unchanged.text) == (0, True)
    assert_installs("cu130", first)

    write({"tests/test_variant.py": TEST % "cu130", "demo/new.py": ""}), commit()
    assert release(3).status == 1
    assert_installs("cpu", first)
    assert command("upload", "--partial").status == 0
    assert_installs("cpu", third)
    assert_installs("cu130", first)

    write({"tests/test_variant.py": TEST % ""}), commit()
    assert release(4, "--channel=stable").status == 0
    assert_installs("cpu", "1.0", "stable")
    assert_installs("cu130", "1.0", "stable")

    write({"demo/newer.py": ""}), commit()
    assert "has it with sha256" in release(5, "--channel=stable", "--variant=cpu").text


@pytest.mark.parametrize("destination", ["devpi"], indirect=True)
def test_devpi_is_verified_and_never_overwritten_through_either_of_its_urls(destination):
    for index_url in ("", destination.replace("repository-url", "index-url")):
        write({"wheel-check.toml": f"[publish]\n{destination}\n{index_url}"})
        passed_folder("1.0+cu130", channel="stable")
        assert in_process("upload").status == in_process("verify", "--no-gpu").status == 0
        passed_folder("1.0+cu130", {"demo/__init__.py": "changed = 1"}, channel="stable")
        assert "has it with sha256" in in_process("upload").text
        assert in_process("verify", "--no-gpu", "--json").errors == {"verify-other-bytes"}
