"""The number of passes over a large wheel and over a large repository. It is counted in bytes, never in time."""

import pytest
from support import check, command, make_wheel, project
from support.large import FILE_SIZE, counting_command, large_project, many_files_project, passes

SIZE = 24 << 20  # far above the few megabytes by which two runs differ anyway


def count(folder):
    counts = folder.parent / "counts"
    assert command("run", program=counting_command(counts)[1:], cwd=folder).status == 0
    return counts


def passes_over(small, large, size):
    """The reads and the writes of a whole run, with the backend's one of each."""
    count(small)  # fills the caches
    found = passes(count(small), count(large), size)
    print(found)
    return tuple(round(sum(side)) for side in zip(*found.values(), strict=True))


@pytest.mark.parametrize(("kind", "expected"), [("gpu", (7, 4)), pytest.param("data", (6, 3), marks=pytest.mark.slow)])
def test_passes_over_a_large_wheel(offline, kind, expected):
    assert passes_over(large_project("small", kind, 1), large_project("large", kind, SIZE), SIZE) == expected


@pytest.mark.slow
def test_a_repository_is_copied_once(offline):
    _, writes = passes_over(many_files_project("small", 0), many_files_project("large", 3000), 3000 * FILE_SIZE)
    assert writes == 1


def test_the_tests_see_neither_what_the_build_nor_what_the_smoke_stage_changed(offline):
    module = """
        import os, pathlib
        data = pathlib.Path(__file__).with_name("data.txt")
        if "PYTEST_VERSION" not in os.environ:
            old = data.stat()
            data.write_text("changed")  # the size and the time stay the same
            os.utime(data, ns=(old.st_atime_ns, old.st_mtime_ns))
    """
    test = """
        import pathlib, demo
        def test_clean():
            assert demo.data.read_text() == "shipped"
            assert sorted(path.read_text() for path in pathlib.Path("notes").iterdir()) == ["kept", "one", "two"]
            pathlib.Path("notes/kept").write_text("by the test")
    """
    wheel = make_wheel({"demo/__init__.py": module, "demo/data.txt": "shipped"})
    files = {"pyproject.toml": '[project]\nname = "demo"\nversion = "1.0"', "tests/test_a.py": test}
    files |= {"notes/one": "one", "notes/two": "two", "notes/kept": "kept"}
    files["smoke.py"] = "import pathlib; pathlib.Path(__file__).with_name('notes').joinpath('more').touch()"
    config = f"""
        build.command = "echo 1 > notes/one; rm notes/two; touch notes/new; cp {wheel} {{out}}"
        smoke.script = "smoke.py"
        publish.rules = "none"
    """
    folder = project(files, config, "project")
    assert check("run", cwd=folder).tests == {"test_clean": "passed"}
    assert (folder / "notes/kept").read_text() == "kept"
