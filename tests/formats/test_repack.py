import random
import resource
from pathlib import Path

import pytest
from support import audit, make_wheel
from support.binaries import library

from wheel_check.formats.repack import known_after, repack
from wheel_check.formats.wheel import read_wheel
from wheel_check.util.files import sha256

INFO = "demo-1.0.dist-info"
NOISE = random.Random(0).randbytes(300_000)


def test_repacking_keeps_a_wrong_record_wrong():
    source = make_wheel(after={"demo/__init__.py": "changed"}, folder="in")
    repack(source, Path(source.name), epoch=0, changes={})
    assert audit(source.name).errors == {"archive-record"}


def written_by_us(**options):
    source = make_wheel({"demo/noise": NOISE, "demo/é": "", "demo/": "", "zebra.py": ""}, folder="in", **options)
    path = Path(source.name).absolute()
    return path, repack(source, path, epoch=0, changes={"demo/new": NOISE})


@pytest.mark.parametrize(
    ("changes", "epoch", "is_in_place"),
    [
        ({f"{INFO}/WHEEL": b""}, 0, True),
        ({f"{INFO}/WHEEL": NOISE, f"{INFO}/sboms/a": b"new"}, 0, True),
        ({f"{INFO}/WHEEL": b""}, 10**9, False),
        ({"zebra.py": b"other"}, 0, False),
        ({"demo/added": b""}, 0, False),
    ],
)
def test_writing_only_the_end_gives_the_same_bytes_and_their_hash(changes, epoch, is_in_place):
    source, first = written_by_us()
    assert first.sha256 == sha256(source)
    whole = repack(source, Path("whole"), epoch=epoch, changes=changes)
    inode = source.stat().st_ino
    short = repack(source, Path("short"), epoch=epoch, changes=changes, head=first.head)
    assert short.sha256 == sha256(Path("short")) == whole.sha256 == sha256(Path("whole"))
    assert (Path("short").stat().st_ino == inode) == is_in_place != source.exists()


def test_the_source_is_whole_if_the_new_end_cannot_be_written():
    source, first = written_by_us()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (source.stat().st_size + 1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            repack(source, Path("short"), epoch=0, changes={f"{INFO}/WHEEL": NOISE}, head=first.head)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sha256(source) == first.sha256


@pytest.mark.parametrize("stem", ["", "other-2.0"])
def test_the_facts_that_are_handed_on_are_those_of_the_new_wheel(stem):
    files = {name: library("libold.so") for name in ("demo/a.so", "demo/b.so", "demo/c.so", "demo/wrong.so")}
    files |= {"demo/d.so": "text", "demo-1.0.data/data/e.so": library("libe.so")}
    wheel = read_wheel(make_wheel(files, folder="in", after={"demo/wrong.so": library("libwrong.so")}))
    new = Path("new")
    new.write_bytes(library("libnew.so"))
    changes = dict.fromkeys(["demo/a.so", "demo/d.so", "demo/wrong.so", "demo/new.so"], new) | {"demo/b.so": b"text"}
    target = Path(wheel.path.name)
    written = repack(wheel.path, target, epoch=0, changes=changes, stem=stem, hashes=wheel.hashes)
    assert written.sha256 == repack(wheel.path, Path("plain"), epoch=0, changes=changes, stem=stem).sha256
    known = known_after(wheel, changes, written, every_export=False)
    assert {"demo/a.so", "demo/c.so", "demo/new.so"} <= known.hashes.keys()
    assert read_wheel(target, known=known) == read_wheel(target)
