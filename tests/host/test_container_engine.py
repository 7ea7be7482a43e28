"""Finding an image and starting it, with scripts that stand in for the engines."""

import csv
import json
import os
import sys
from pathlib import Path

import pytest
from support import check, project, write

from wheel_check.host.container import Container
from wheel_check.host.container_engine import Engine, Mount, find_image
from wheel_check.host.facts import Image
from wheel_check.util.errors import RunnerError

ID, DIGEST, OTHER = (f"sha256:{digit * 64}" for digit in "123")
NAME = "registry.test:5000/team/builder:v1"
BY_DIGEST = f"registry.test:5000/team/builder@{DIGEST}"
STAND_IN = """\
#!%s
import json, sys
state = json.load(open(sys.argv[0] + ".json"))
verb, last = sys.argv[1], sys.argv[-1]
print(*sys.argv[1:], file=open(sys.argv[0] + ".calls", "a"))
if verb == "info":
    print(state["info"])
elif verb == "pull" and last in state["registry"]:
    state["local"][last] = state["registry"][last]
    json.dump(state, open(sys.argv[0] + ".json", "w"))
elif verb == "image" and last in state["local"]:
    print(json.dumps([state["local"][last]]))
else:
    sys.exit(f"{verb} has failed")
"""
INSPECTED = {"Id": ID.removeprefix("sha256:"), "RepoDigests": [f"mirror.test/builder@{OTHER}", BY_DIGEST]}


@pytest.fixture(autouse=True)
def no_real_engine(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("WHEEL_CHECK_ENGINE", raising=False)


def engine(name, local=(), registry=(), info=""):
    state = {"local": dict(local), "registry": dict(registry), "info": info}
    folder = write({name: STAND_IN % sys.executable, f"{name}.json": json.dumps(state), f"{name}.calls": ""}, "bin")
    (folder / name).chmod(0o755)
    return Engine(str(folder / name))


def pulls(name):
    return [line.split()[-1] for line in Path(f"bin/{name}.calls").read_text().splitlines() if line.startswith("pull")]


def find(name=NAME, recorded=None):
    return find_image(name, recorded, Path("log"), print)


def test_the_engine_that_has_the_image_is_used_and_nothing_is_pulled():
    engine("podman", registry={NAME: INSPECTED})
    docker = engine("docker", local={NAME: INSPECTED | {"Id": ID}})
    assert find() == (docker, Image(NAME, ID, DIGEST))
    assert pulls("podman") == pulls("docker") == []


def test_a_variable_chooses_the_engine(monkeypatch):
    podman = engine("podman", registry={NAME: INSPECTED})
    engine("docker", local={NAME: INSPECTED})
    monkeypatch.setenv("WHEEL_CHECK_ENGINE", "podman")
    assert find() == (podman, Image(NAME, ID, DIGEST))
    assert pulls("podman") == [NAME]


@pytest.mark.parametrize(
    ("name", "known", "digest"),
    [
        ("builder", None, ""),
        ("builder", [f"docker.io/library/base@{OTHER}"], ""),
        ("builder:v1", [f"docker.io/library/builder@{DIGEST}"], DIGEST),
        (f"{NAME}@{OTHER}", [BY_DIGEST], OTHER),
    ],
)
def test_the_digest_is_one_that_the_name_can_be_pulled_by(name, known, digest):
    engine("docker", local={name: {"Id": ID, "RepoDigests": known}})
    assert find(name)[1] == Image(name, ID, digest)


def test_a_recorded_image_is_pulled_by_its_digest_though_its_name_means_another():
    engine("podman", local={NAME: {"Id": OTHER}}, registry={BY_DIGEST: INSPECTED})
    assert find(recorded=Image(NAME, "sha256:its-id-in-another-engine", DIGEST))[1] == Image(NAME, ID, DIGEST)
    assert pulls("podman") == [BY_DIGEST]
    with pytest.raises(RunnerError, match="cannot get the image"):
        find(recorded=Image(NAME, ID))


@pytest.mark.parametrize(("name", "cause"), [(NAME, "pull has failed"), ("localhost/own", "image has failed")])
def test_a_missing_image_is_the_runners_fault(name, cause):
    engine("podman")
    project(config=f'build.image = "{name}"', committed=False)
    result = check("build")
    assert result.status == 3
    assert name in result.says("run-runner-fault") and cause in result.says("run-runner-fault")


def test_a_missing_engine_is_the_runners_fault():
    project(config=f'build.image = "{NAME}"', committed=False)
    result = check("build")
    assert result.status == 3
    assert "podman or docker" in result.says("run-runner-fault")


def test_a_run_folder_that_would_make_the_source_writable_is_refused():
    project(config=f'build.image = "{NAME}"', folder="out/project", committed=False)
    assert check("build", "-C", "out/project", "--out", "out").status == 2


def test_a_name_that_is_an_option_is_refused():
    project(config='build.image = "--privileged"', committed=False)
    assert check("build").status == 2


@pytest.mark.parametrize(
    ("name", "uid", "info", "user"),
    [
        ("podman", 1000, "", "0:0"),
        ("podman", 0, "", "0:100"),
        ("docker", 1000, '{"SecurityOptions":["name=seccomp","name=userns"]}', "1000:100"),
        ("docker", 1000, '{"SecurityOptions":["name=seccomp","name=rootless"]}', "0:0"),
        ("docker", 1000, '{"host":{"security":{"rootless":true}}}', "0:0"),
    ],
)
def test_the_containers_user_is_the_one_that_maps_to_the_caller(monkeypatch, name, uid, info, user):
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    monkeypatch.setattr(os, "getegid", lambda: 100)
    command = engine(name, info=info).run_command("name", Image(NAME, ID), [], ["program", "argument"])
    assert {f"--user={user}", "--userns=host"} <= set(command)
    assert command[-3:] == ["--entrypoint=program", ID, "argument"]


def test_a_path_cannot_add_an_option_to_its_mount():
    path = Path('/a,readonly=false "b":c')
    command = engine("podman").run_command("name", Image(NAME, ID), [Mount(path, path)], ["program"])
    mounts = [word.removeprefix("--mount=") for word in command if word.startswith("--mount")]
    assert list(csv.reader(mounts)) == [["type=bind", f"source={path}", f"target={path}", "readonly"]]


def test_a_container_that_does_not_start_is_explained_and_removed():
    container = Container(engine("podman"), Image(NAME, ID), [], ["program"], Path("errors"))
    container.send(bytes(1 << 20))
    with pytest.raises(RunnerError, match="exited with status 1:\nrun has failed"):
        container.receive()
    assert "rm --force wheel-check-" in Path("bin/podman.calls").read_text()
