from pathlib import Path

from support import audit, make_wheel

from wheel_check.formats.repack import repack


def test_repacking_keeps_a_wrong_record_wrong():
    source = make_wheel(after={"demo/__init__.py": "changed"}, folder="in")
    repack(source, Path(source.name), epoch=0, changes={})
    assert audit(source.name).errors == {"archive-record"}
