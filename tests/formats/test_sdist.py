import gzip
import tarfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from support import audit
from support.mutations import edits, mutated
from support.wheels import make_sdist

from wheel_check.formats import sdist as sdists
from wheel_check.util.errors import LimitError


@settings(max_examples=60)
@given(edits)
def test_a_mutated_sdist_gives_findings_and_no_traceback(changes):
    sdist = make_sdist()
    sdist.write_bytes(mutated(sdist.read_bytes(), changes))
    assert (result := audit(sdist, pypi=True)).status == bool(result.errors)


READERS = {
    "read": sdists.read_sdist,
    "hash": sdists.hashes_of,
    "extract": lambda path: sdists.extract_sdist(path, Path("out")),
    "repack": lambda path: sdists.repack_sdist(path, Path("out"), epoch=0, changes={}),
}


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.GNUTYPE_LONGNAME])
@pytest.mark.parametrize("reader", READERS)
def test_every_reader_refuses_an_sdist_past_the_limits_before_it_writes(reader, kind, monkeypatch):
    monkeypatch.setattr("wheel_check.formats.zip.FREE_EXPANSION", 4 << 20)
    large = tarfile.TarInfo("demo-1.0/large")
    large.type, large.size = kind, 8 << 20
    Path("large.tar.gz").write_bytes(
        gzip.compress(tarfile.TarInfo("demo-1.0/first").tobuf() + large.tobuf() + bytes(9 << 20))
    )
    with pytest.raises(LimitError):
        READERS[reader](Path("large.tar.gz"))
    assert not Path("out").exists()
    READERS[reader](make_sdist())
