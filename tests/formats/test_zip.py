import zipfile

import pytest
from hypothesis import given, settings
from support import audit, make_wheel
from support.mutations import edits, mutated


@settings(max_examples=250)
@given(edits)
@pytest.mark.slow
def test_a_mutated_archive_never_passes_with_other_contents(changes):
    wheel = make_wheel({"demo/__init__.py": "x = 1\n" * 20})
    contents = {name: zipfile.ZipFile(wheel).read(name) for name in zipfile.ZipFile(wheel).namelist()}
    wheel.write_bytes(mutated(wheel.read_bytes(), changes))
    result = audit(wheel, pypi=True)
    assert result.status == bool(result.errors)
    if result.status == 0:
        with zipfile.ZipFile(wheel) as archive:
            assert {name: archive.read(name) for name in archive.namelist()} == contents
