"""The static index, in a folder and on a real S3 server."""

import random
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import SUPPORT, write
from support.static import Place, installed_version, upload_of
from support.uploads import in_process, passed_folder
from support.wheels import make_sdist

from wheel_check.stages.publish.destination import Upload
from wheel_check.util.errors import Error, RunnerError
from wheel_check.util.files import sha256


def wheel(version):
    return f"demo-{version}-py3-none-any.whl"


def configure(place, more=""):
    write({"wheel-check.toml": f'publish.static-index = "{place.location}"\n{more}'})


def fail_at(monkeypatch, place, method, when):
    """Make one step of an upload fail, as if the job had been killed there."""
    real = getattr(type(place.store), method)

    def step(store, first, *rest):
        if when(first):
            raise OSError("stopped")
        return real(store, first, *rest)

    monkeypatch.setattr(type(place.store), method, step)


@pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=pytest.mark.slow)])
def test_an_installer_takes_the_newest_wheel_for_its_python(place, installer):
    usable = upload_of("1.0+cu130", "stable", name="Demo.Pkg", metadata="Requires-Python: >=3.9,<4\n")
    too_new = upload_of("2.0+cu130", "stable", name="demo_pkg", metadata="Requires-Python: >=3.99\n")
    place.index().publish([usable, too_new])
    page = place.get("demo-pkg/index.html").decode()
    assert f'href="Demo.Pkg-1.0%2Bcu130-py3-none-any.whl#sha256={usable.sha256}"' in page
    assert 'data-requires-python="&gt;=3.9,&lt;4"' in page
    assert place.versions("demo-pkg") == ["1.0+cu130", "2.0+cu130"]
    assert '<a href="demo-pkg/">' in place.get("index.html").decode()
    with place.index().install_source("demo-pkg") as source:
        assert installed_version(installer, source.url, "demo_pkg") == "1.0+cu130"


def test_an_sdist_is_listed_without_a_metadata_file(place):
    sdist = make_sdist(metadata='Requires-Python: >=3.9"><script>\n')
    place.index().publish([Upload(sdist, sha256(sdist), "stable")])
    assert (place.versions(), place.names()) == (["1.0"], {"index.html", sdist.name})
    assert b"<script>" not in place.get("demo/index.html")


def test_a_published_wheel_is_read_in_parts(place):
    place.index().publish([upload_of("1.0", "stable", {"demo/a": random.Random(0).randbytes(300_000), "demo/b": "b"})])
    (link,) = place.index().files("demo").values()
    assert place.index().read(link, lambda file: zipfile.ZipFile(file).read("demo/b")) == b"b"
    assert place.index().sha256(link) == link.sha256
    assert place.index().files("other") == {}


@pytest.mark.parametrize("where", ["listed", "demo/", ""])
def test_a_file_is_never_replaced(place, where):
    configure(place)
    if where == "listed":
        place.publish("1.0", channel="stable")
    else:
        place.put({where + wheel("1.0"): "older bytes"})
    before = place.names(), place.names("")
    passed_folder("1.0", {"demo/__init__.py": "changed = 1"}, channel="stable")
    result = in_process("upload")
    assert (result.status, "has it with sha256" in result.text) == (1, True)
    assert (place.names(), place.names("")) == before


def test_of_two_jobs_with_one_file_name_only_one_wins(place):
    uploads = [upload_of("1.0", "stable", metadata=f"Summary: {number}\n") for number in range(4)]
    with ThreadPoolExecutor(4) as pool:
        errors = [job.exception() for job in [pool.submit(place.index().publish, [each]) for each in uploads]]
    assert sorted(type(error).__name__ for error in errors) == ["Error", "Error", "Error", "NoneType"]
    assert place.versions() == ["1.0"]
    assert place.index().files("demo")[wheel("1.0")].sha256 == uploads[errors.index(None)].sha256


@pytest.mark.parametrize("keep", [None, 2])
def test_jobs_that_publish_at_once_lose_nothing(place, keep):
    versions = [f"1.0.dev{number}" for number in range(6)]
    sets = [[upload_of(version), upload_of("1.0", "stable", name=f"other{version[-1]}")] for version in versions]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(place.index(keep).publish, sets))
    listed = place.versions()
    assert set(listed) >= set(versions[-(keep or 6) :])
    assert len(listed) <= (3 if keep else 6)  # the last job keeps its own version, however old
    assert all(link.sha256 for link in place.index().files("demo").values())
    assert place.names() == {"index.html", *(wheel(each) + end for each in listed for end in ("", ".metadata"))}
    assert place.get("index.html").count(b"<a ") == 7


@pytest.mark.parametrize(
    ("method", "when"),
    [
        ("add", lambda key: "+b" in key),
        ("write", lambda _: True),
        ("update_page", lambda folder: folder == "demo/"),
        ("update_page", lambda folder: folder == ""),
        ("delete", lambda _: True),
    ],
)
def test_an_interrupted_upload_is_finished_by_running_it_again(place, monkeypatch, method, when):
    place.publish("1.0.dev1+a")
    place.store.delete(["index.html"])
    configure(place, 'publish.keep = 1\nmatrix.part = ["a", "b"]')
    for part in "ab":
        passed_folder(f"1.0.dev2+{part}", cell=f"default-part{part}")
    with monkeypatch.context() as patch:
        fail_at(patch, place, method, when)
        result = in_process("upload")
    assert (result.status, "again" in result.text) == (3, True)
    assert place.versions() in (["1.0.dev1+a"], ["1.0.dev2+a", "1.0.dev2+b"])
    assert in_process("upload").status == 0
    assert place.versions() == ["1.0.dev2+a", "1.0.dev2+b"]
    assert len(place.names()) == 5
    assert b"removing" not in place.get("demo/index.html")
    assert b'"demo/"' in place.get("index.html")


def test_a_file_that_one_job_is_removing_is_not_listed_again_by_another(place, monkeypatch):
    place.publish("1.0.dev1")
    with monkeypatch.context() as patch, pytest.raises(RunnerError):
        fail_at(patch, place, "delete", lambda _: True)
        place.publish("1.0.dev2", keep=1)
    assert wheel("1.0.dev1") in place.names()
    place.publish("1.0.dev3")
    assert place.versions() == ["1.0.dev2", "1.0.dev3"]
    assert wheel("1.0.dev1") not in place.names()


def test_a_release_that_is_removed_during_its_upload_is_an_error(folder, monkeypatch):
    monkeypatch.setattr(
        type(folder.store), "write", lambda store, key, _: store.delete([key.removesuffix(".metadata")])
    )
    with pytest.raises(RunnerError, match="another job has removed"):
        folder.publish("1.0", channel="stable")
    assert folder.versions() == []


def test_what_other_tools_wrote_stays(place):
    links = (
        f'<A HREF="../{wheel("0.8")}" data-yanked="a &amp; b">old</A><br/>\r\n'
        f"<a href='https://cdn.example.org/{wheel('0.7')}#md5=00'>\xe9</a>"
    ).encode("latin-1")
    theirs = {
        "index.html": b'<h1>Our wheels</h1><a href="/whl/other/index.html">Other</a>',
        "other/index.html": b"theirs",
        "other/other-1.dev1.tar.gz": b"x",
        "demo/demo_extras-1.dev1.tar.gz": b"x",
        "demo/notes.txt": b"x",
        f"demo/{wheel('0.9')}": b"x",
        wheel("0.8"): b"x",
    }
    place.put(theirs | {"demo/index.html": b"<html><body>" + links + b"</body></html>"})
    place.publish("1.0.dev1", keep=1)
    place.publish("1.0.dev2", keep=1)
    files = place.index().files("demo")
    assert list(files) == [wheel(version) for version in ("0.7", "0.8", "0.9", "1.0.dev2")]
    assert files[wheel("0.8")].is_yanked
    assert place.index().read(files[wheel("0.8")], lambda file: file.read()) == b"x"
    assert place.get("demo/index.html").startswith(b"<html><body>" + links)
    theirs["index.html"] += b'<a href="demo/">demo</a><br>\n'
    assert {key: place.get(key) for key in theirs} == theirs


def test_an_index_without_pages_keeps_its_wheels_and_projects(place):
    place.put({wheel("0.8+cpu"): "x", f"demo/{wheel('0.9')}": "x", "other/other-1.tar.gz": "x"})
    place.publish("1.0.dev1")
    assert place.versions() == ["0.8+cpu", "0.9", "1.0.dev1"]
    root = place.get("index.html").decode()
    assert all(f'href="{href}"' in root for href in ("demo/", "other/", wheel("0.8%2Bcpu")))


@pytest.mark.parametrize("key", ["index.html", "demo/index.html"])
@pytest.mark.parametrize("page", [b'<base href="/x/">', b"\x1f\x8b\x08\x00", b'{"files": []}', b"<body><!-- cut"])
def test_a_page_that_cannot_take_links_is_refused_before_anything_is_written(folder, key, page):
    configure(folder)
    folder.put({key: page})
    passed_folder("1.0.dev1")
    result = in_process("upload")
    assert (result.status, "cannot add links" in result.text) == (3, True)
    assert [path.read_bytes() for path in Path(folder.location).rglob("*.*")] == [page]


def test_a_yank_stays_and_a_deleted_file_loses_its_link(place):
    place.publish("1.0.dev1", "1.0.dev2")
    place.put({"demo/index.html": place.get("demo/index.html").replace(b" data-core", b" data-yanked data-core")})
    place.store.delete([f"demo/{wheel('1.0.dev1')}"])
    place.publish("1.0.dev2", channel="stable")
    assert [(name, link.is_yanked) for name, link in place.index().files("demo").items()] == [(wheel("1.0.dev2"), True)]


def test_keep_spares_releases_and_calendar_versions_of_unknown_origin(place):
    place.put({f"demo/{wheel('2026.1.1')}": "x", f"demo/{wheel('0.1.dev1')}": "x"})
    place.publish("2026.6.1", "0.2.dev1", channel="stable")
    place.publish("2026.7.1rc1", channel="rc")
    place.publish("2026.12.30", "2026.12.31", "2027.1.9", "2026.6.1")
    place.publish("2026.12.30", channel="stable")
    removed = place.publish("2027.1.10", keep=2)
    assert removed == {wheel("0.1.dev1"), wheel("2026.12.31")}
    assert set(place.versions()) == {
        "2026.1.1",
        "2026.6.1",
        "0.2.dev1",
        "2026.7.1rc1",
        "2026.12.30",
        "2027.1.9",
        "2027.1.10",
    }
    assert not [name for name in place.names() if name.startswith(tuple(removed))]


def test_adding_to_many_wheels_opens_none_of_them(folder, monkeypatch):
    folder.put({f"demo/{wheel(f'0.{number}')}": "" for number in range(2000)})
    opened, real = [], type(folder.store).open
    monkeypatch.setattr(type(folder.store), "open", lambda store, key: opened.append(key) or real(store, key))
    configure(folder)
    passed_folder("1.0.dev1")
    assert in_process("upload").status == 0
    assert set(opened) == {f"demo/{wheel('1.0.dev1')}"}
    assert len(folder.index().files("demo")) == 2001


def test_a_night_with_nothing_new_sends_nothing_but_an_unlisted_night_does_not_count(place, monkeypatch):
    configure(place, 'nightly.version = "{base}.dev{run_time}"')
    times = [f"2027010{day}030000" for day in (1, 2, 3)]
    results = []
    for time in times:
        passed_folder(f"1.0.dev{time}", run_time=time)
        with monkeypatch.context() as patch:
            fail_at(patch, place, "update_page", lambda _, time=time: time == times[0])
            results.append(in_process("upload"))
    assert [(each.status, "nothing new" in each.text) for each in results] == [(3, False), (0, False), (0, True)]
    assert place.versions() == [f"1.0.dev{time}" for time in times[:2]]


def test_an_index_that_the_first_release_wrote_can_be_continued():
    place = Place(shutil.copytree(SUPPORT / "format-1/static-index", Path("index").absolute()))
    assert place.versions() == ["2027.1.1+cpu", "1.0+cpu", "2027.1.2+cpu"]
    assert place.publish("2027.1.3+cpu", keep=2) == {wheel("2026.12.31+cpu"), wheel("2027.1.1+cpu")}
    assert place.versions() == ["1.0+cpu", "2027.1.2+cpu", "2027.1.3+cpu"]
    assert installed_version("uv", Path(place.location).as_uri(), "demo<2") == "1.0+cpu"


def test_a_damaged_wheel_is_not_stored(folder):
    upload = upload_of("1.0")
    upload.path.write_bytes(b"no ZIP file")
    with pytest.raises(Error, match="cannot read the metadata"):
        folder.index().publish([upload])
    assert folder.names() == set()
