"""A nightly that is the last one again is not published."""

import random
import zipfile

import pytest
from support import write
from support.devpi import Devpi
from support.index import LOGIN, serving
from support.uploads import in_process, passed_folder

from wheel_check.stages.publish.index_server import IndexServer

FIRST, SECOND, THIRD = "20270109031700", "20270110031702", "20270111031701"
LIBRARY = random.Random(0).randbytes(1 << 20)


@pytest.fixture
def server(monkeypatch):
    """The index of a matrix of two cells. Files are put into it directly, since twine is slow to start."""
    server = Devpi()
    monkeypatch.setattr(
        IndexServer,
        "send",
        lambda _, sent, log: server.files.update(as_published(each.path for each in sent if not each.is_listed)),
    )
    with serving(server) as url:
        naming = 'nightly.version = "{base}.dev{run_time}+{part}"\nmatrix.part = ["a", "b"]\n'
        write({"wheel-check.toml": f'{naming}publish.repository-url = "{url}team/dev/"'})
        yield server


def as_published(files):
    return {file.name: file.read_bytes() for file in files}


def night(time, base="1.0", parts="ab", files_of_b=None, metadata=""):
    wheels = []
    for part in parts:
        version = f"{base}.dev{time}+{part}"
        files = {"demo/data.bin": LIBRARY, "demo/version.py": f"V = '{version}', 'dev{time}'"}
        files |= (files_of_b or {}) if part == "b" else {}
        wheels.append(passed_folder(version, files, cell=f"default-part{part}", run_time=time, metadata=metadata))
    return wheels


def sent(server, *words):
    before = set(server.files)
    result = in_process("upload", *words)
    assert result.status == 0
    assert ("nothing new" in result.text) == ("Uploaded" not in result.text)
    return len(server.files.keys() - before)


@pytest.mark.parametrize("has_ranges", [True, False])
def test_the_same_wheels_are_not_published_again(server, has_ranges):
    server.has_ranges = has_ranges
    night(FIRST)
    assert sent(server) == 2
    night(SECOND)
    assert sent(server) == 0
    assert server.bytes_served < (0.4 if has_ranges else 2.1) * len(LIBRARY)


def test_the_date_in_a_calendar_version_is_not_a_change(server):
    server.files = as_published(night(FIRST, base="2027.1.9"))
    night(SECOND, base="2027.1.10")
    assert sent(server) == 0


@pytest.mark.parametrize(
    "change",
    [
        {"files_of_b": {"demo/data.bin": LIBRARY[:-1] + b"!"}},
        {"files_of_b": {"demo/new.py": ""}},
        {"metadata": "Requires-Dist: torch==2.14.*\n"},
        {"base": "1.1"},
    ],
    ids=["content", "member", "requirement", "base"],
)
def test_one_change_publishes_all_cells(server, change):
    server.files = as_published(night(FIRST))
    night(SECOND, **change)
    assert sent(server) == 2


def test_a_new_commit_is_published(server):
    for wheel in night(FIRST):
        with zipfile.ZipFile(wheel, "a") as archive:
            archive.infolist()[0].date_time = (2020, 1, 1, 0, 0, 0)
            archive.comment = b""  # makes it write the directory again
        server.files |= as_published([wheel])
    night(SECOND)
    assert sent(server) == 2


def test_only_the_newest_nightly_counts(server):
    server.files = as_published(night(FIRST) + night(SECOND, metadata="Summary: reverted later\n"))
    night(THIRD)
    assert sent(server) == 2


@pytest.mark.parametrize("fault", ["missing", "mixed", "yanked", "corrupt"])
def test_a_last_nightly_with_a_fault_is_replaced(server, fault):
    server.files = as_published(night(FIRST))
    name = max(server.files)
    if fault == "missing":
        del server.files[name]
    elif fault == "mixed":
        server.files |= as_published(night(SECOND, parts="a"))
    elif fault == "yanked":
        server.yanked.add(name)
    else:
        server.files[name] = b"not a wheel"
    night(THIRD)
    assert sent(server) == 2


def test_a_part_of_the_matrix_is_always_published_and_the_rest_follows(server):
    server.files = as_published(night(FIRST))
    night(SECOND)
    assert sent(server, "--cell=*parta") == 1
    assert sent(server) == 1


def test_cells_of_different_runs_are_refused(server):
    night(FIRST, parts="a")
    night(SECOND, parts="b")
    result = in_process("upload")
    assert (result.status, "WHEEL_CHECK_RUN_TIME" in result.text, server.files) == (1, True, {})


def test_a_private_pypiserver_is_compared_too(index, monkeypatch):
    for name, value in LOGIN.items():
        monkeypatch.setenv(name, value)
    naming = 'nightly.version = "{base}.dev{run_time}+{part}"\nmatrix.part = ["a", "b"]\n'
    write({"wheel-check.toml": f'{naming}publish.repository-url = "{index.url}"'})
    write(as_published(night(FIRST)), index.packages)
    night(SECOND)
    result = in_process("upload", "--json")
    assert (result.status, result.report["unchanged_since"], index.uploads) == (0, sorted(index.files), 0)
