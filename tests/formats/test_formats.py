"""The readers against independent ones, and against mutated input."""

import io
import os
import random
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from email_validator import validate_email
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SUFFIX, audit, compile_c, compile_cuda, extension, hip_library, make_wheel, needs_nvcc
from support.wheels import make_sdist

from wheel_check.config.schema import parse_size
from wheel_check.formats import zip_writer
from wheel_check.formats.archs import parse_targets
from wheel_check.formats.elf import read_elf
from wheel_check.formats.metadata import Metadata, with_identity
from wheel_check.formats.repack import repack
from wheel_check.stages.audit.pypi_metadata import _PLAIN_ADDRESS
from wheel_check.stages.publish.simple_index import parse_html
from wheel_check.util.threads import pool

edits = st.lists(
    st.tuples(st.floats(0, 1), st.sampled_from([b"\0", b"\1", b"\x80", b"\xff", b"\xff" * 8, bytes(8)])),
    min_size=1,
    max_size=6,
)


def mutated(data, changes, span=None):
    result, span = bytearray(data), span or range(len(data))
    for place, new in changes:
        start = span[int(place * (len(span) - 1))]
        result[start : start + len(new)] = new
    return bytes(result)


def test_elf_facts_match_readelf():
    data = extension("-Wl,-rpath,$ORIGIN:/x", "-lm", init='puts("x")', soname="libown.so")
    Path("x.so").write_bytes(data)
    said = subprocess.run(["readelf", "-dVW", "x.so"], capture_output=True, text=True, check=True).stdout
    elf = read_elf(data, every_export=True)
    assert elf.needed == re.findall(r"Shared library: \[(.*)\]", said)
    assert elf.soname == "libown.so"
    assert elf.search_path == ["$ORIGIN", "/x"]
    assert elf.versions["libc.so.6"] == re.findall(r"Name: (GLIBC\S+)", said)
    assert {"puts", "PyModule_Create2"} <= set(elf.imports)
    assert "PyInit__c" in elf.exports


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_symbols_are_found_without_section_headers(style):
    data = extension(f"-Wl,--hash-style={style}")
    stripped = read_elf(data[:40] + bytes(8) + data[48:])
    assert stripped.sections == []
    assert stripped.exports == ["PyInit__c"]
    assert stripped.imports == read_elf(data).imports


@settings(max_examples=150)
@given(edits, st.sampled_from([range(4, 700), range(700, 1800), range(-4500, -1)]))
def test_a_mutated_binary_gives_findings_and_no_traceback(changes, span):
    data = extension(init='puts("x")', against=[compile_c(soname="libfoo.so")])
    data = mutated(data, changes, range(len(data))[span.start : span.stop])
    result = audit(make_wheel({f"demo/_c{SUFFIX}": data}))
    assert result.status == bool(result.errors)


@pytest.mark.parametrize(
    "library",
    [
        pytest.param(lambda: compile_cuda("sm_80 compute_80", flags=("-Xfatbin=-compress-all",)), marks=needs_nvcc),
        lambda: hip_library("gfx90a gfx942", "gfx90a"),
        lambda: hip_library("gfx90a gfx942", "gfx90a", version=3),
    ],
)
@settings(max_examples=300)
@given(changes=edits)
def test_mutated_device_code_is_read_or_called_damaged(library, changes):
    data = library()
    fatbin = read_elf(data).fatbins[-1]
    elf = read_elf(mutated(data, changes, range(fatbin.offset, fatbin.offset + min(fatbin.size, 150))))
    assert elf.device_damage or all(found.offset + found.size <= len(data) for found in elf.fatbins)
    assert elf.device_damage or elf.fatbins


@settings(max_examples=250)
@given(edits)
def test_a_mutated_archive_never_passes_with_other_contents(changes):
    wheel = make_wheel({"demo/__init__.py": "x = 1\n" * 20})
    contents = {name: zipfile.ZipFile(wheel).read(name) for name in zipfile.ZipFile(wheel).namelist()}
    wheel.write_bytes(mutated(wheel.read_bytes(), changes))
    result = audit(wheel, pypi=True)
    assert result.status == bool(result.errors)
    if result.status == 0:
        with zipfile.ZipFile(wheel) as archive:
            assert {name: archive.read(name) for name in archive.namelist()} == contents


@settings(max_examples=60)
@given(edits)
def test_a_mutated_sdist_gives_findings_and_no_traceback(changes):
    sdist = make_sdist()
    sdist.write_bytes(mutated(sdist.read_bytes(), changes))
    assert (result := audit(sdist, pypi=True)).status == bool(result.errors)


fields = st.sampled_from(
    [
        "Summary",
        "Requires-Dist",
        "Project-URL",
        "Author-email",
        "Classifier",
        "License-File",
        "Requires-Python",
        "Home-page",
        "Version",
        "X",
    ]
)


@settings(max_examples=100)
@given(st.lists(st.tuples(fields, st.text("ab@:/ ,;<>=[]\"'.1*\n\0é", max_size=16)), max_size=3))
def test_any_metadata_gives_findings_and_no_traceback(lines):
    result = audit(make_wheel(metadata="".join(f"{name}: {value}\n" for name, value in lines)), pypi=True)
    assert result.status == bool(result.errors)


@given(st.from_regex(_PLAIN_ADDRESS, fullmatch=True))
def test_the_shortcut_for_addresses_takes_only_valid_ones(address):
    assert validate_email(address, check_deliverability=False).original == address


@given(st.integers(0, 10**6), st.sampled_from([("", 1), ("MB", 10**6), (" MiB", 2**20), ("k", 1000), (" gib", 2**30)]))
def test_sizes(number, unit):
    assert parse_size(f"{number}{unit[0]}") == number * unit[1]


@given(st.lists(st.integers(50, 129), unique=True), st.sampled_from([";", " ", ", ", ";\r\n"]), st.data())
def test_architectures_in_any_spelling(numbers, separator, data):
    spellings = [
        data.draw(st.sampled_from([f"sm_{n}", f"{n // 10}.{n % 10}", f"{n // 10}.{n % 10}a+PTX", f"{n}-real"]))
        for n in numbers
    ]
    assert [target.name for target in parse_targets([separator.join(spellings)])] == [f"sm_{n}" for n in numbers]


@given(st.lists(st.from_regex(r"[a-z]{1,5}-1\.0(\+cu1)?\.whl", fullmatch=True), unique=True))
def test_simple_index_pages(names):
    page = "".join(
        f'<A data-x="&gt;" HREF="../f/{name.replace("+", "%2B")}?a=1&amp;b#sha256=AB">x</a>' for name in names
    )
    links = parse_html(page, "http://127.0.0.1/simple/x/")
    assert {name: digest for name, (_, digest) in links.items()} == dict.fromkeys(names, "ab")


def test_a_new_identity_reaches_extras_but_not_the_description():
    text = b"Name: My.Demo\r\nVersion: 1\r\nRequires-Dist: my-demo[a]\r\nRequires-Dist: my-demo2\r\n\r\nVersion: 1\n"
    metadata = Metadata(with_identity(text, "new", "2"))
    assert metadata.name == "new"
    assert metadata.version == "2"
    assert metadata.raw["description"] == "Version: 1\n"
    assert metadata.raw["requires_dist"] == ["new[a]", "my-demo2"]


@pytest.mark.parametrize("size", [0, 1, 2 << 20, (5 << 20) + 3])
def test_parallel_deflate_is_one_valid_stream_whatever_the_cores(size):
    data = (random.Random(1).randbytes(20_000) * 300)[:size]
    outputs = [io.BytesIO(), io.BytesIO()]
    for output, workers in zip(outputs, (1, 4), strict=True):
        with pool(workers) as threads:
            writer = zip_writer.Writer(output, 0, threads)
            writer.add(
                "é", 0, size, [data[start : start + 70_000 * workers] for start in range(0, size, 70_000 * workers)]
            )
            writer.finish()
    assert outputs[0].getvalue() == outputs[1].getvalue()
    assert zipfile.ZipFile(outputs[0]).read("é") == data


def test_written_zip64_suits_other_readers(monkeypatch):
    monkeypatch.setattr(zip_writer, "_NEAR_LIMIT", 50)
    source = make_wheel(
        {f"demo/{number}": "" for number in range(66_000)} | {"demo/noise": os.urandom(99)}, folder="in"
    )
    repack(source, Path(source.name), epoch=0, changes={"demo/new": b"x" * 99})
    subprocess.run([sys.executable, "-m", "zipfile", "-t", source.name], check=True)
    assert audit(source.name, pypi=True).report["findings"] == []


def test_repacking_keeps_a_wrong_record_wrong():
    source = make_wheel(after={"demo/__init__.py": "changed"}, folder="in")
    repack(source, Path(source.name), epoch=0, changes={})
    assert audit(source.name).errors == {"archive-record"}
