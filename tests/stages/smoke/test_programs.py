"""Shipped scripts and programs can be started."""

import subprocess
import zipfile
from pathlib import Path

import pytest
from support import CPU, check, compile_c, make_wheel, write

from wheel_check.formats.wheel import read_wheel
from wheel_check.stages.smoke.programs import read_trace
from wheel_check.stages.smoke.scripts import check_scripts

TOOL = "demo-1.0.data/scripts/tool"


def wheel_with(files, not_executable=()):
    """A wheel in which all files are executable, apart from the named ones."""
    source = make_wheel({"demo/__init__.py": ""} | files, folder="plain")
    with zipfile.ZipFile(source) as plain, zipfile.ZipFile(source.name, "w") as target:
        for member in plain.infolist():
            data = plain.read(member)
            member.external_attr = (0o100644 if member.filename in not_executable else 0o100755) << 16
            target.writestr(member, data)
    return Path(source.name).absolute()


def program(*flags, libraries=()):
    """A program that leaves the file `ran` behind if its main or its constructor runs."""
    call = "int answer(void); return answer();" if libraries else "return 0;"
    source = f"""#include <stdio.h>
        __attribute__((constructor)) void mark(void) {{ fopen("{Path.cwd()}/ran", "w"); }}
        int main(void) {{ {call} }}"""
    write({"main.c": source} | {f"input{number}.so": data for number, data in enumerate(libraries)})
    inputs = [f"input{number}.so" for number in range(len(libraries))]
    subprocess.run(["gcc", "main.c", "-o", "main", *inputs, *flags], check=True)
    return Path("main").read_bytes()


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (TOOL, b"#!python\nimport demo\n", None),
        (TOOL, b"#!python\r\nimport demo\r\n", None),  # installers replace the whole line
        (TOOL, b"#!/usr/bin/env python3\nimport demo\n", None),
        (TOOL, b"#! /bin/sh -e\necho\n", None),
        (TOOL, b"#!/usr/bin/env -S python3 -u\n", None),
        (f"{TOOL}.bat", b"@echo off\r\n", None),
        (f"{TOOL}_completion.sh", b"complete -F _tool tool\n", None),
        (f"{TOOL}_helper.py", b"import os\n", None),
        (TOOL, b"#!/bin/sh\r\necho\r\n", ("error", "CRLF")),
        (TOOL, b"#!/tmp/build-env/bin/python\n", ("error", "/tmp/build-env/bin/python")),
        (TOOL, b"#!/usr/bin/env python3 -u\n", ("error", "as one word")),
        (TOOL, b"#!\n", ("error", "no interpreter")),
        (TOOL, b"\xef\xbb\xbf#!python\n", ("error", "byte order mark")),
        (TOOL, b"from demo import main\nmain()\n", ("error", "without a #! line")),
        (TOOL, b"#!/usr/bin/python3\nimport demo.cli\n", ("error", "not by the Python")),
        (TOOL, b"#!/usr/bin/python3\nimport os\n", ("warning", "not by the Python")),
        (TOOL, b"#!/usr/bin/env python2\nimport demo\n", ("error", "not by the Python")),
        (TOOL, b"#!/usr/bin/env no-such-shell\n", ("warning", "this machine does not have")),
        (TOOL, b"echo\n", ("warning", "only a shell")),
        ("demo-1.0.data/data/bin/tool", b"#!python\n", ("error", "users do not have")),  # it is not replaced there
        ("demo/helper.sh", b"#!/bin/sh\r\n", ("warning", "CRLF")),
    ],
)
def test_the_first_line_of_a_script(name, text, expected):
    findings = list(check_scripts(read_wheel(wheel_with({name: text}))))
    assert [finding.severity for finding in findings] == ([expected[0]] if expected else [])
    if expected:
        assert expected[1] in findings[0].message


@pytest.mark.usefixtures("offline")
def test_sound_programs_pass_and_are_not_run():
    library = compile_c(soname="libanswer.so")
    files = {
        "demo/libanswer.so": library,
        "demo/bin/linked": program("-Wl,-rpath,$ORIGIN/..", libraries=[library]),
        "demo/bin/wrapped": program(libraries=[library]),
        "demo/wrapper.py": "VARIABLE = 'LD_LIBRARY_PATH'",
        "demo/tests/fixture": program(),
        f"{TOOL}-binary": program(),
        TOOL: "#!python\nimport demo\n",
    }
    result = check("smoke", wheel_with(files, not_executable=["demo/tests/fixture"]))
    assert result.report["findings"] == []
    assert "3 programs" in result.text
    assert not Path("ran").exists()


@pytest.mark.usefixtures("offline")
def test_programs_and_scripts_that_cannot_start():
    library = compile_c(soname="libanswer.so")
    outside = write({"libanswer.so": library}, "outside")
    files = {
        "demo/old/libanswer.so": compile_c("int other;", soname="libanswer.so"),
        "demo/bin/undefined": program("-Wl,-rpath,$ORIGIN/../old,-z,lazy", libraries=[library]),
        "demo/bin/unlinked": program(libraries=[library]),
        "demo/bin/from-host": program(f"-Wl,-rpath,{outside}", libraries=[library]),
        "demo/bin/other-loader": program(f"-Wl,--dynamic-linker=/opt/conda/ld-linux-{CPU}.so.2"),
        "demo/bin/plain": program(),
        TOOL: "#!/bin/sh\r\n",
    }
    result = check("smoke", wheel_with(files, not_executable=["demo/bin/plain", TOOL]))
    assert {(each["rule"], each["where"]) for each in result.report["findings"] if each["severity"] == "error"} == {
        ("smoke-program", "demo/bin/undefined"),
        ("link-missing-library", "demo/bin/unlinked"),
        ("smoke-host-library", "demo/bin/from-host"),
        ("smoke-program", "demo/bin/other-loader"),
        ("smoke-not-executable", "demo/bin/plain"),
        ("smoke-not-executable", TOOL),
        ("smoke-shebang", TOOL),
    }
    assert "undefined symbol answer" in result.says("smoke-program")
    assert not Path("ran").exists()


@pytest.mark.usefixtures("offline")
def test_a_program_that_the_wheel_makes_executable_only_warns():
    files = {"demo/tool": program(), "demo/cli.py": "import os\ndef main(path): os.chmod(path, 0o755)"}
    result = check("smoke", wheel_with(files, not_executable=["demo/tool"]))
    assert result.status == 0
    assert result.rules("warning") == {"smoke-not-executable"}


@pytest.mark.parametrize(
    ("output", "status", "field", "expected"),
    [
        ("Error relocating ./a: answer: symbol not found", 127, "undefined", ["answer"]),
        (
            "Error loading shared library libz.so.1: No such file or directory (needed by a)",
            127,
            "missing",
            ["libz.so.1"],
        ),
        (
            "a: /lib/libc.so.6: version `GLIBC_9' not found (required by a)",
            0,
            "error",
            "libc.so.6: version `GLIBC_9' not found",
        ),
        ("", -11, "error", "the loader was killed by SIGSEGV"),
    ],
)
def test_other_answers_of_the_loader(output, status, field, expected):
    assert getattr(read_trace(output, status), field) == expected


@pytest.mark.usefixtures("offline")
def test_a_static_program_and_a_script_in_a_bin_folder_need_their_execute_bits():
    static, script = program("-static-pie"), b"#!/bin/sh\n"
    faulty = {"demo/bin/static": static, "demo/bin/run.sh": script}
    sound = {"demo/bin/sound": static, "demo/bin/sound.sh": script, "demo/data/sample.sh": script}
    result = check("smoke", wheel_with(faulty | sound, [*faulty, "demo/data/sample.sh"]))
    found = {each["where"]: each["severity"] for each in result.report["findings"]}
    assert found == {"demo/bin/static": "error", "demo/bin/run.sh": "warning"}
