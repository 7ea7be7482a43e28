import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SUFFIX, audit, compile_c, extension, make_wheel
from support.mutations import edits, mutated

from wheel_check.formats.elf import read_elf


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
