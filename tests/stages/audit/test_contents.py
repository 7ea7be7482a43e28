import pytest
from support import audit, compile_c, extension, make_wheel
from support.binaries import C, library, program

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 123\n"
REAL = {"demo/libreal.so.1": library("libreal.so.1")}


def places(result, rule):
    return {finding["where"]: finding["severity"] for finding in result.report["findings"] if finding["rule"] == rule}


def test_lfs_pointers():
    names = ["demo/weights.bin", "demo/table.py", "demo/tests/a.npy", "demo/tests/liba.so"]
    result = audit(make_wheel(dict.fromkeys(names, POINTER) | {"demo/lfs.md": f"It looks like this:\n{POINTER}"}))
    assert places(result, "archive-lfs-pointer") == dict(zip(names, ["error"] * 2 + ["warning"] * 2, strict=True))


def test_an_lfs_pointer_with_windows_line_ends_in_a_windows_wheel():
    wheel = make_wheel({"demo/_c.cp311-win_amd64.pyd": POINTER.replace("\n", "\r\n")}, tag="cp311-cp311-win_amd64")
    assert audit(wheel).errors == {"archive-lfs-pointer"}


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("demo/libreal.so", "libreal.so.1", "symbolic link"),
        ("demo/libx.so.2", "\n<!DOCTYPE html><title>404</title>", "web page"),
        ("demo/libx.so", "!<arch>\n", "static library"),
        ("demo/_plain.so", "Not Found", "not an ELF file"),
        ("demo/libx.so", b"\xcf\xfa\xed\xfe", "macOS"),
        ("demo/libx.so.2", "INPUT(libreal.so.1)", "linker script"),
        ("demo/libx.so", "/* GNU ld script */\nGROUP ( /usr/lib/libx.so.2 )", "linker script"),
        ("demo/libx.so", compile_c()[:40], "cut short"),
        ("demo/libx.so", compile_c("int x;", "-c"), "object file"),
        ("demo/libx.so", program(), "a program"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_named_like_libraries(name, content, said):
    result = audit(make_wheel(REAL | {name: content}))
    assert places(result, "elf-damaged") == {name: "error"}
    assert said in result.says("elf-damaged")


def test_a_false_library_in_a_pure_wheel():
    assert audit(make_wheel({"demo/libx.so": "<html>"})).errors == {"elf-damaged"}


def test_files_with_such_names_that_nothing_loads():
    files = {
        "demo/libreal.so": "INPUT(libreal.so.1)",
        "demo/tests/data/broken.so": "",
        "demo/darwin/libx.so": b"\xcf\xfa\xed\xfe",
        "demo/share/man8/ld.so.8": ".TH LD.SO 8",
        "demo/libreal.so.1-gdb.py": "",
    }
    assert audit(make_wheel(REAL | files)).report["findings"] == []


@pytest.mark.parametrize(
    "user", [{"demo/__init__.py": "ctypes.CDLL('libreal.so')"}, {C: extension(against=[library("libreal.so")])}]
)
def test_a_linker_script_that_is_loaded(user):
    result = audit(make_wheel(REAL | {"demo/libreal.so": "INPUT(libreal.so.1)"} | user))
    assert "linker script" in result.says("elf-damaged")


@pytest.mark.parametrize(
    ("name", "text", "path", "sound"),
    [
        ("a.cmake", 'set(A "{}/include")', "/mnt/big/wheel-check-demo-default-3.11/w/src", "${_IMPORT_PREFIX}"),
        ("a.cmake", 'set(A "x;{}/lib")', "/project/build", "${ROOT}/project/build"),
        ("a.cmake", 'set(A "{}")', "/tmp/build", "<prefix>/tmp/a;/tmp/${NAME}"),
        ("a.cmake", "#[=[\n/home/me/example\n]=]\nset(A {})", "/io/build", "/usr"),
        ("a.pc", "prefix={}\n", "/tmp/tmpa1b2c3d4/wheel", "${pcfiledir}/../build"),
        ("a.pc", "Cflags: -I{}", "/home/runner/work/demo", "/usr/include/io"),
        ("a.pc", "Cflags: -isystem{}", "/var/tmp/b/include", "/usr/include/tmp/b"),
        ("a.cmake", "set(A {})", "/opt/actions-runner/_work/demo/demo", "/opt/my_work/demo"),
        ("a.py", "ROOT = '{}'", "/home/runner/work/demo/demo/build", "see /home/runner/work/demo"),
        ("a.py", "ROOT = '{}'", "/tmp/wheel-check-demo/w", "/tmp/wheel-check-demo/work"),
        ("a.py", "ROOT = '{}'", "/tmp/wheel-check-demo+2/w", "/tmp/wheel-check-demo+2/work"),
        ("a.py", "TORCH = '{}'", "/tmp/pip-build-env-ab_d1234/overlay", "/tmp/cache"),
        ("tool", "#!{}/bin/python", "/root/.cache/uv/builds-v0/.tmpAbC123", "/usr"),
    ],
)
def test_paths_of_the_build_machine(name, text, path, sound):
    result = audit(make_wheel({f"demo/{name}": f"{text.format(path)}\n"}))
    assert result.status == 0
    assert f"demo/{name} it names {path}" in result.says("archive-build-path")
    twin = f"{text.format(sound)}\n  # made in {path}/x\n"
    assert audit(make_wheel({f"demo/{name}": twin})).report["findings"] == []
