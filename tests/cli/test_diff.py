"""The `diff` and `reproduce` commands."""

import datetime
import io
import json
import shutil
import zipfile
from pathlib import Path

import pytest
from support import (
    C_PROJECT,
    CPU,
    PURE_PROJECT,
    SUFFIX,
    check,
    command,
    compile_cuda,
    extension,
    make_wheel,
    needs_nvcc,
    project,
)
from support.binaries import extension_source

from wheel_check.formats.dates import dates_in_file, spellings

pytestmark = pytest.mark.usefixtures("offline")
C = f"demo/_c{SUFFIX}"
TELLING = C_PROJECT | {"c.c": extension_source(extra="const char* made = __DATE__ __TIME__ __TIMESTAMP__ __FILE__;")}


@pytest.mark.slow
def test_reproduce():
    project(TELLING)
    result = check("reproduce")
    assert result.status == 0
    assert "identical bytes" in result.text
    result = check("reproduce", config='build.before = "date +%T > demo/built.py"\nbuild.env.X = "1"')
    assert result.status == 1
    assert "demo/built.py changed; a timestamp" in result.says("reproduce-differs")


@pytest.mark.slow
def test_reproduce_finds_the_day_of_the_build():
    today = datetime.datetime.now(datetime.UTC)
    project(PURE_PROJECT | {"demo/news.txt": f"{today:%Y/%m/%d}"})
    commands = ["date +%F > demo/built.txt", "date -d @$SOURCE_DATE_EPOCH +%F > demo/sound.txt"]
    result = check("reproduce", config=f"build.before = {json.dumps(commands)}")
    assert (result.status, result.errors) == (1, {"reproduce-date"})
    assert [each["where"] for each in result.report["findings"] if each["severity"] == "error"] == ["demo/built.txt"]


@pytest.mark.parametrize(
    ("data", "found"),
    [(b"20270104", {"20270104"}), (b"\0Jan  4 2027\0", {"Jan  4 2027"}), (b"1202701045 14 Jan 2027 2027-01-05", set())],
)
def test_a_date_is_found_unless_it_is_part_of_a_number(data, found):
    assert dates_in_file(io.BytesIO(data), spellings([datetime.date(2027, 1, 4)])) == found


def test_diff_names_the_section_and_the_cause():
    def built(folder, text):
        return make_wheel({C: extension(extra=f'const char* text = "{text}";')}, folder=folder)

    one = built("one", "/home/a/src/x.c 10:00:01")
    assert command("diff", one, shutil.copy(one, ".")).status == 0
    assert command("diff", one, "absent.whl").status == 2
    result = command("diff", one, built("two", "/home/b/src/x.c 10:00:02"))
    assert result.status == 1
    assert C in result.text
    assert "an embedded path in .rodata: /home/a/src/x.c -> /home/b/src/x.c" in result.text
    assert "a timestamp in .rodata: 10:00:01 -> 10:00:02" in result.text


@needs_nvcc
def test_diff_between_two_nights():
    files = {"demo/libk.so": compile_cuda("sm_80 sm_90"), "demo/old.py": ""}
    last = make_wheel(files, version="1.0.dev1", tag=f"py3-none-manylinux_2_28_{CPU}", metadata="Requires-Dist: a>=1\n")
    files = {"demo/libk.so": compile_cuda("sm_90"), "demo/new.py": ""}
    this = make_wheel(files, version="1.0.dev2", tag=f"py3-none-manylinux_2_34_{CPU}", metadata="Requires-Dist: a>=2\n")
    lines = command("diff", last, this).text.splitlines()
    assert {
        "version: 1.0.dev1 -> 1.0.dev2",
        f"platform floor: manylinux_2_28_{CPU} -> manylinux_2_34_{CPU}",
        "requirements: added a>=2",
        "GPU architectures: removed sm_80",
        "files: removed demo/old.py",
        "files: added demo/new.py",
    } <= set(lines)
    assert any(line.startswith("size: ") for line in lines)
    assert any("nvcc's temporary names" in line for line in lines)


def test_diff_of_the_packing_alone():
    one = make_wheel(folder="one")
    with zipfile.ZipFile(one) as source, zipfile.ZipFile(one.name, "w") as target:
        for name in reversed(source.namelist()):
            target.writestr(name, source.read(name))
    said = json.loads(command("diff", one, one.name, "--json").stdout)
    assert said["identical"] is False
    assert all(words in str(said) for words in ("ZIP timestamp", "another order"))


def test_a_secret_in_the_difference_is_masked(offline):
    write_token = "echo $UPLOAD_TOKEN $TZ$$ > demo/token.txt"
    project(config=f"build.before = '{write_token}'")
    result = check("reproduce", env={"UPLOAD_TOKEN": "very-secret-value"})
    assert "****" in result.says("reproduce-differs")
    for report in ("report.json", "report.html", "junit.xml"):
        assert "very-secret-value" not in Path(".wheel-check/default-reproduce", report).read_text()
