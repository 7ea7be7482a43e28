import io
import os
import struct
import zipfile

import pytest
from email_validator import validate_email
from hypothesis import given
from hypothesis import strategies as st
from support import audit, make_wheel
from support.wheels import make_sdist

from wheel_check.stages.audit.pypi_metadata import _PLAIN_ADDRESS

INFO = "demo-1.0.dist-info"


def refusals(*files, **options):
    return {rule for rule in audit(*files, pypi=True, **options).errors if rule.startswith("pypi-")}


@pytest.mark.parametrize(
    ("refused", "accepted", "rule"),
    [
        (f"Summary: {'x' * 513}", f"Summary: {'x' * 512}", "metadata"),
        ("Summary: a\nSummary: b", "Summary: a", "metadata"),
        ("Author-email: nobody@nowhere", "Author-email: A <a@example.org>, B <b@example.org>", "metadata"),
        ("Maintainer-email: no address", "Maintainer-email: UNKNOWN", "metadata"),
        ("Home-page: example.org", "Home-page: UNKNOWN", "metadata"),
        ("Download-URL: ftp://example.org", "Download-URL: https://example.org", "metadata"),
        (f"Project-URL: {'x' * 33}, https://example.org", f"Project-URL: {'x' * 32}, https://example.org", "metadata"),
        ("Project-URL: Docs, ", "Project-URL: Docs, http://example.org", "metadata"),
        ("License: MIT\nLicense-Expression: MIT", "License-Expression: MIT", "metadata"),
        ("License-Expression: Made-Up", "License: Made-Up", "metadata"),
        ("Requires-Python: three", "Requires-Python: >=3", "metadata"),
        ("Dynamic: Version", "Dynamic: Summary", "metadata"),
        ("Description-Content-Type: text/html", "Description-Content-Type: text/markdown; variant=GFM", "metadata"),
        ("Provides-Dist: not a requirement", "Provides-Dist: other", "metadata"),
        ("Classifier: Private :: Do Not Upload", "Classifier: Typing :: Typed", "classifier"),
        ("Classifier: Natural Language :: Ukranian", "Classifier: Natural Language :: Ukrainian", "classifier"),
        ("Requires-Dist: a @ https://example.org/a.zip ; extra == 'x'", "Requires-Dist: a", "direct-url"),
        ("Obsoletes-Dist: a @ https://example.org/a.zip", "Obsoletes-Dist: a", "direct-url"),
        ("\n`broken <link", "Description-Content-Type: text/markdown\n\n`broken <link", "description"),
        ("License-File: LICENSE", "", "contents"),
    ],
)
def test_metadata(refused, accepted, rule):
    assert refusals(make_wheel(metadata=f"{refused}\n")) == {f"pypi-{rule}"}
    assert refusals(make_wheel(metadata=f"{accepted}\n")) == set()


def with_metadata(text):
    return make_wheel({f"{INFO}/METADATA": f"{text}\nName: demo\nVersion: 1.0\n"})


def test_metadata_versions():
    assert refusals(with_metadata("Metadata-Version: 2.1\nLicense-File: ../absent")) == set()
    assert refusals(with_metadata("Metadata-Version: 2.1\nLicense-Expression: MIT")) == {"pypi-metadata"}
    assert refusals(with_metadata("Metadata-Version: 2.0")) == {"pypi-metadata"}
    assert refusals(with_metadata("Metadata-Version: 2.6")) == {"pypi-metadata"}


def test_a_local_version_is_refused_unless_the_destination_is_another_index():
    wheel = make_wheel(version="1.0+cu128")
    assert refusals(wheel) == {"pypi-local-version"}
    assert refusals(wheel, config='publish.repository = "testpypi"') == {"pypi-local-version"}
    assert refusals(wheel, config='publish.repository-url = "https://packages.example.org/"') == set()


@pytest.mark.parametrize(
    ("platform", "is_taken"),
    [
        *((p, True) for p in ("manylinux_2_99_x86_64", "linux_armv7l", "macosx_14_0_arm64", "win_arm64")),
        *((p, False) for p in ("linux_x86_64", "manylinux1_aarch64", "macosx_14_2_arm64", "any.linux_aarch64")),
    ],
)
def test_platforms(platform, is_taken):
    assert refusals(make_wheel(tag=f"py3-none-{platform}")) == (set() if is_taken else {"pypi-platform"})


def test_file_names():
    assert refusals(make_wheel(name="My.Demo")) == {"pypi-file-name"}
    assert refusals(make_wheel().rename("demo-1.0.0-py3-none-any.whl")) == {"pypi-contents"}
    assert audit(make_wheel(name="json"), pypi=True).rules("warning") == {"pypi-reserved-name"}


def test_size_limit():
    wheel = make_wheel({"demo/noise": os.urandom(3000)})
    assert refusals(wheel) == set()
    assert refusals(wheel, config='publish.size-limit = "2 KiB"') == {"pypi-too-large"}


@pytest.mark.parametrize("text", ["[console_scripts]\na = b:c\na = b:d", "[console_scripts]\na/b = b:c", "no section"])
def test_entry_points(text):
    assert refusals(make_wheel({f"{INFO}/entry_points.txt": text})) == {"pypi-contents"}
    assert refusals(make_wheel({f"{INFO}/entry_points.txt": "[console_scripts]\na = b:c\nA = b:d"})) == set()


def rewritten(stream=io.BytesIO, comment=b"", **fields):
    wheel, output = make_wheel(), stream()
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(output, "w") as target:
        target.comment = comment
        for member in source.infolist():
            data = source.read(member)
            for name, value in fields.items():
                setattr(member, name.removeprefix("member_"), value)
            target.writestr(member, data)
    wheel.write_bytes(output.getvalue())
    return wheel


class Pipe(io.BytesIO):
    def seek(self, *_):
        raise OSError


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stream": Pipe}, "data descriptor"),
        ({"member_comment": b"hello"}, "has a comment"),
        ({"compress_type": zipfile.ZIP_BZIP2}, "neither stored nor deflated"),
        ({"extra": b"\x99\x99\x08\x00ab"}, "cut short"),
    ],
)
def test_zip_details(options, cause):
    assert cause in audit(rewritten(**options), pypi=True).says("pypi-zip")


def test_what_only_pypi_minds_is_no_error_elsewhere():
    assert audit(rewritten(stream=Pipe)).status == 0
    assert audit(rewritten(comment=b"the archive's own comment passes"), pypi=True).status == 0


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda data: b"#!/bin/sh\n" + data, "before the first member"),
        (lambda data: data + b"more", "follow the end record"),
        (lambda data: data[:-14] + struct.pack("<2H", 9, 9) + data[-10:], "counts 9 members"),
        (lambda data: data[:22] + struct.pack("<I", 7) + data[26:], "sizes differ"),
    ],
)
def test_stray_and_contradicting_bytes(edit, cause):
    wheel = make_wheel()
    wheel.write_bytes(edit(wheel.read_bytes()))
    assert cause in audit(wheel, pypi=True).says("pypi-zip")


def test_expansion():
    assert refusals(make_wheel({"demo/zeros": bytes(63 << 20)})) == set()
    assert refusals(make_wheel({"demo/zeros": bytes(65 << 20)})) == {"pypi-zip"}


@pytest.mark.parametrize(
    ("options", "rules"),
    [
        ({}, set()),
        ({"file": "Demo-1.0.tar.gz"}, {"pypi-file-name"}),
        ({"file": "demo-1.0.zip"}, {"pypi-file-name"}),
        ({"members": ["demo-1.0/PKG-INFO", "other/file"]}, {"pypi-contents"}),
        ({"members": ["demo-1.0/setup.py"]}, {"pypi-contents"}),
        ({"metadata": "License-File: LICENSE\n"}, {"pypi-contents"}),
        ({"metadata": "License-File: LICENSE\n", "members": ["demo-1.0/PKG-INFO", "demo-1.0/LICENSE"]}, set()),
        ({"metadata": "Classifier: Made :: Up\n"}, {"pypi-classifier"}),
    ],
)
def test_sdists(options, rules):
    assert refusals(make_sdist(**options)) == rules


def test_a_cut_sdist_and_a_second_one():
    assert "pypi-second-sdist" in refusals(make_sdist(), make_sdist("demo-1.0.0.tar.gz"))
    sdist = make_sdist()
    sdist.write_bytes(sdist.read_bytes()[:-6])
    assert audit(sdist).errors == {"archive-unreadable"}


@given(st.from_regex(_PLAIN_ADDRESS, fullmatch=True))
def test_the_shortcut_for_addresses_takes_only_valid_ones(address):
    assert validate_email(address, check_deliverability=False).original == address
