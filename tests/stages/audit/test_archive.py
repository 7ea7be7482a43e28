import struct
import subprocess
import sys
import zipfile

import pytest
from support import PURE_PROJECT, audit, make_wheel, write

INFO = "demo-1.0.dist-info"
FILES = {"demo/__init__.py": "x = 1\n", "demo/data.txt": "data " * 200}


def test_a_sound_wheel_has_no_findings():
    wheel = make_wheel(FILES)
    subprocess.run([sys.executable, "-m", "wheel", "unpack", wheel], check=True)
    result = audit(wheel, pypi=True)
    assert result.status == 0
    assert result.report["findings"] == []
    assert result.report["verdict"] == "incomplete"


@pytest.mark.parametrize(
    ("fault", "rule", "named"),
    [
        ({"after": {"demo/__init__.py": "x = 2\n"}}, "archive-record", "demo/__init__.py its hash"),
        ({"after": {"demo/data.txt": None}}, "archive-record", "demo/data.txt RECORD lists it"),
        ({"after": {"demo/new.py": ""}}, "archive-record", "demo/new.py it is in the wheel, but not in RECORD"),
        ({"after": {f"{INFO}/RECORD": None}}, "archive-record", "RECORD is missing"),
        ({"record": lambda text: text.replace(",1000", ",999")}, "archive-record", "RECORD says 999"),
        ({"record": lambda text: text.replace("sha256=", "md5=")}, "archive-record", "no sha256"),
        ({"record": lambda text: text + "only,two\n"}, "archive-record", "2 fields"),
        ({"extra": [("demo/__init__.py", "x = 1\n")]}, "archive-duplicate", "demo/__init__.py"),
    ],
)
def test_members_against_record(fault, rule, named):
    result = audit(make_wheel(FILES, **fault))
    assert result.status == 1
    assert result.errors == {rule}
    assert named in result.says(rule)


@pytest.mark.parametrize("name", ["../outside.py", "/etc/outside", "demo/../../x", "C:/x", "demo\\..\\x"])
def test_paths_that_escape(name):
    assert name in audit(make_wheel(FILES | {name: ""})).says("archive-path-escapes")


def test_two_members_that_install_to_one_place():
    assert audit(make_wheel(FILES | {"demo-1.0.data/purelib/demo/data.txt": ""})).errors == {"archive-duplicate"}


def test_a_clash_by_case_is_an_error_only_where_file_systems_ignore_case():
    files = FILES | {"demo/Data.txt": ""}
    assert audit(make_wheel(files)).errors == {"archive-case-clash"}
    assert audit(make_wheel(files, tag="py3-none-manylinux_2_17_x86_64")).rules("warning") == {"archive-case-clash"}


@pytest.mark.parametrize("keep", [0, 10, 300, -10])
def test_a_cut_file(keep):
    wheel = make_wheel(FILES)
    wheel.write_bytes(wheel.read_bytes()[:keep])
    assert audit(wheel).errors == {"archive-unreadable"}


def test_a_corrupt_member_is_named_and_the_rest_is_still_audited():
    wheel = make_wheel(FILES | {"demo/x.o": ""})
    data = bytearray(wheel.read_bytes())
    data[data.index(b"demo/data.txt") + 20] ^= 0xFF
    wheel.write_bytes(data)
    result = audit(wheel)
    assert "demo/data.txt" in result.says("archive-unreadable")
    assert "demo/x.o" in result.says("archive-stray-file")


def with_zip64(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    return make_wheel(FILES)


def test_sound_zip64(monkeypatch):
    wheel = with_zip64(monkeypatch)
    assert b"PK\6\6" in wheel.read_bytes()
    assert audit(wheel, pypi=True).status == 0


@pytest.mark.parametrize(
    ("magic", "offset"), [(b"PK\6\6", 0), (b"PK\6\6", 48), (b"PK\6\7", 8), (b"\1\0\x10\0", 2), (b"\1\0\x10\0", 4)]
)
def test_bad_zip64(monkeypatch, magic, offset):
    wheel = with_zip64(monkeypatch)
    data = bytearray(wheel.read_bytes())
    data[data.index(magic) + offset] ^= 0x18
    wheel.write_bytes(data)
    assert audit(wheel).errors & {"archive-unreadable", "archive-irregular"}


def test_limits_are_refused_before_anything_is_inflated():
    wheel = make_wheel(FILES)
    data = bytearray(wheel.read_bytes())
    struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, 3 << 30)
    wheel.write_bytes(data)
    assert "3.0 GiB" in audit(wheel).says("archive-limit")


def test_a_member_that_understates_its_size_is_cut_off():
    wheel = make_wheel({"demo/zeros": bytes(5 << 20)})
    wheel.write_bytes(wheel.read_bytes().replace(struct.pack("<I", 5 << 20), struct.pack("<I", 10)))
    assert "more than the 10 bytes" in audit(wheel).says("archive-unreadable")


def test_max_size_lists_the_largest_members():
    wheel = make_wheel(FILES | {"demo/big.bin": bytes(range(256)) * 9000})
    assert audit(wheel, config='audit.max-size = "1MB"').status == 0
    assert "largest: demo/big.bin" in audit(wheel, config='audit.max-size = "2 KiB"').says("archive-too-large")


def test_require_files():
    result = audit(make_wheel(FILES), config='audit.require-files = ["demo/**/*.txt", "demo/_C*.so"]')
    assert [finding["where"] for finding in result.report["findings"]] == ["demo/_C*.so"]


@pytest.mark.parametrize("base", ["", "src/"])
def test_source_files_that_the_wheel_lacks(base):
    source = {"demo/__init__.py": "", "demo/sub/__init__.py": "", "demo/tests/test_x.py": ""}
    write({"pyproject.toml": PURE_PROJECT["pyproject.toml"]} | {base + name: "" for name in source})
    assert audit(make_wheel(source)).report["findings"] == []
    unused = audit(make_wheel({"demo/__init__.py": "try:\n    from . import sub\nexcept ImportError: pass"}))
    assert unused.status == 0
    assert unused.rules("warning") == {"archive-source-missing"}
    used = audit(make_wheel({"demo/__init__.py": "", "demo/api.py": "from .sub import thing"}))
    assert used.status == 1
    assert "demo/sub/__init__.py" in used.says("archive-source-missing")


def test_a_waiver_covers_one_finding_and_stays_visible():
    wheel = make_wheel(FILES, after={"demo/a.py": "", "demo/b.py": ""})
    result = audit(
        wheel, config='[[allow]]\nrule = "archive-record"\nwhere = "demo/a.py"\nreason = "added by the signer"'
    )
    assert [(f["where"], f["severity"]) for f in result.report["findings"]] == [
        ("demo/a.py", "note"),
        ("demo/b.py", "error"),
    ]
    assert "added by the signer" in result.text


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("demo/./data.txt", "archive-duplicate"),
        ("demo/data.txt/inner.py", "archive-duplicate"),
        ("demo-1.0.data/lib/x", "archive-path-escapes"),
        ("Demo/other.py", "archive-case-clash"),
        ("demo/_c.cp311-win_amd64.pyd", "elf-any-tag"),
    ],
)
def test_members_that_cannot_be_installed_everywhere(name, rule):
    assert audit(make_wheel(FILES | {name: "x"})).errors == {rule}
