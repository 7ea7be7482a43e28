import dataclasses
import os

from support.binaries import SUFFIX, extension
from support.wheels import make_wheel

from wheel_check.formats.wheel import read_wheel

NAME = f"demo/_c{SUFFIX}"


def test_known_members_give_the_same_facts_and_are_not_read():
    path = make_wheel({NAME: extension(), "demo/libtext.so": "INPUT(libm.so.6)", "demo/x.pc": "prefix=/tmp/build"})
    whole = read_wheel(path)
    assert read_wheel(path, known=whole) == whole
    other = dataclasses.replace(whole, hashes={NAME: "sha256=known", "gone.py": "sha256=x"})
    assert read_wheel(path, known=other) == dataclasses.replace(whole, hashes=whole.hashes | {NAME: "sha256=known"})


def test_large_binaries_can_stay_unpacked(tmp_path):
    content = extension() + os.urandom(64) * 150_000
    path = make_wheel({NAME: content, "demo/libsmall.so": extension()})
    assert read_wheel(path).unpacked == {}
    unpacked = read_wheel(path, keep_in=tmp_path).unpacked
    assert {name: file.read_bytes() for name, file in unpacked.items()} == {NAME: content}
