import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import C_PROJECT, CPU, PYTHON, SUFFIX, audit, check, compile_c, extension, make_wheel, project, write
from support.binaries import extension_source

from wheel_check.formats.elf import read_elf

C = f"demo/_c{SUFFIX}"
GETRANDOM = {"extra": "#include <sys/random.h>", "init": "char b; getrandom(&b, 1, 0)"}


@pytest.fixture
def on_this_machine(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "lib"))

    def install(name, **options):
        (tmp_path / "lib" / name).write_bytes(data := compile_c(soname=name, **options))
        return data

    return install


def grafted(result):
    names = zipfile.ZipFile(result.wheel()).namelist()
    return sorted(name.removeprefix("demo.libs/").partition("-")[0] for name in names if ".libs/" in name)


def test_it_grafts_the_rest_and_leaves_torch_gpu_and_driver_libraries_out(on_this_machine):
    names = ["libtorch_cpu.so", "libcuda.so.1", "libcudart.so.13", "libamdhip64.so.6", "libgomp.so.1", "libmine.so.2"]
    foo = on_this_machine("libfoo.so.1", against=[on_this_machine("libbar.so.1"), on_this_machine("libnccl.so.2")])
    data = extension(
        "-Wl,-rpath,$ORIGIN/../torch/lib:$ORIGIN/../../../../lib:/build", against=[foo, *map(on_this_machine, names)]
    )
    wheel = make_wheel({C: data, "demo/other.txt": "x"}, metadata="Requires-Dist: torch\n")
    result = check("repair", wheel, config='repair.exclude = ["libmine.so.*"]')
    assert result.status == 0
    assert grafted(result) == ["libbar", "libfoo"]
    assert read_elf(zipfile.ZipFile(result.wheel()).read(C)).search_path == [
        "$ORIGIN/../torch/lib",
        "$ORIGIN/../demo.libs",
        "$ORIGIN/../../../../lib",
    ]
    assert "Repairing" in Path(".wheel-check/default/logs/repair.log").read_text()
    assert check("audit").status == 0
    assert wheel.exists()


def test_a_large_binary_that_needs_no_graft_still_decides_the_tag(on_this_machine):
    large = compile_c(
        "#include <sys/random.h>\nchar data[17 << 20] = {1};\nvoid f(void) { getrandom(data, 1, 0); }",
        soname="libbig.so",
    )
    data = extension("-Wl,-rpath,$ORIGIN", against=[large, on_this_machine("libfoo.so.1")])
    result = check("repair", make_wheel({C: data, "demo/libbig.so": large}))
    assert grafted(result) == ["libfoo"]
    assert result.wheel().name.endswith(f"manylinux_2_26_{CPU}.whl")
    assert check("audit").status == 0


def test_openmp_is_grafted_where_torch_is_not_linked(on_this_machine):
    wheel = make_wheel({C: extension(against=[on_this_machine("libgomp.so.1")])}, metadata="Requires-Dist: torch\n")
    assert grafted(check("repair", wheel)) == ["libgomp"]


def test_a_library_that_is_nowhere():
    wheel = make_wheel({C: extension(against=[compile_c(soname="libfoo.so.1")])})
    assert "libfoo.so.1" in check("repair", wheel).says("link-missing-library")
    waived = f'[[allow]]\nrule = "link-missing-library"\nwhere = "{C}"\nreason = "optional"'
    assert check("repair", wheel, config=waived).status == 0


@pytest.mark.parametrize("tag", ["py3-none-any", f"{PYTHON}-{PYTHON}-manylinux_2_28_{CPU}"])
def test_a_pure_or_correctly_tagged_wheel_keeps_its_bytes(tag):
    wheel = make_wheel(None if tag.endswith("any") else {C: extension()}, tag=tag)
    assert check("repair", wheel).wheel().read_bytes() == wheel.read_bytes()


@pytest.mark.parametrize("strategy", ["auditwheel", "retag"])
def test_the_tag_is_the_oldest_that_the_binaries_allow(strategy):
    wheel = make_wheel({C: extension(**GETRANDOM)}, tag=f"{PYTHON}-{PYTHON}-manylinux_2_17_{CPU}")
    result = check("repair", wheel, config=f'repair.strategy = "{strategy}"')
    assert result.wheel().name == f"demo-1.0-{PYTHON}-{PYTHON}-manylinux_2_26_{CPU}.whl"
    assert audit(result.wheel().rename(result.wheel().name), pypi=True).report["findings"] == []


@pytest.mark.parametrize("strategy", ["auditwheel", "retag"])
def test_the_platform_is_an_enforced_floor(strategy):
    wheel, config = make_wheel({C: extension(**GETRANDOM)}), f'[repair]\nstrategy = "{strategy}"\nplatform = '
    assert "GLIBC_2.25" in check("repair", wheel, config=config + '"manylinux2014"').says("elf-too-new")
    assert (
        check("repair", wheel, config=config + '"manylinux_2_28"').wheel().name.endswith(f"-manylinux_2_28_{CPU}.whl")
    )
    assert check("repair", wheel, config=config + '"manylinux_2_30"').status == 2


def test_retag_grafts_nothing_and_none_changes_nothing(on_this_machine):
    wheel = make_wheel({C: extension(against=[on_this_machine("libfoo.so.1")])})
    assert check("repair", wheel, config='repair.strategy = "retag"').errors == {"link-missing-library"}
    assert check("repair", wheel, config='repair.strategy = "none"').wheel().read_bytes() == wheel.read_bytes()


@pytest.mark.parametrize("member", ["demo/__init__.py", C])
def test_repair_does_not_hide_a_changed_member(on_this_machine, member):
    files = {"demo/__init__.py": b"", C: extension(against=[on_this_machine("libfoo.so.1")])}
    result = check("run", make_wheel(files, after={member: files[member] + b"#"}))
    assert member in result.says("archive-record")


def test_a_library_made_during_the_build_is_grafted_even_by_a_later_command(offline):
    setup = """
        import os
        from setuptools import Extension, setup
        link = {"libraries": ["foo"], "library_dirs": ["."], "runtime_library_dirs": [os.getcwd()]}
        setup(packages=["demo"], ext_modules=[Extension("demo._c", ["c.c"], **link)])
    """
    files = {
        "setup.py": setup,
        "c.c": extension_source(extra="int foo(void);", init="foo()"),
        "foo.c": "int foo(void) { return 1; }",
    }
    project(C_PROJECT | files, 'build.before = "gcc -shared -fPIC foo.c -o libfoo.so"')
    assert check("build").status == 0
    assert grafted(check("repair")) == ["libfoo"]
    assert "link-build-path" not in check("audit").rules("warning")
    assert check("smoke").status == 0


@pytest.mark.slow
def test_the_linked_library_is_grafted_despite_a_mock_and_a_dependency_of_its_name(offline, tmp_path):
    real = compile_c("int foo(void) { return 1; }", soname="libfoo.so")
    write({"system/libfoo.so": real})
    link = f'libraries=["foo"], library_dirs=["{tmp_path}/system"], runtime_library_dirs=["{tmp_path}/system"]'
    files = {
        "pyproject.toml": C_PROJECT["pyproject.toml"] + '    optional-dependencies = { more = ["pyfoo"] }',
        "setup.py": C_PROJECT["setup.py"].replace('["c.c"]', f'["c.c"], {link}'),
        "c.c": extension_source(extra="int foo(void);", init="if (foo() != 1) abort()"),
        "tests/mocks/libfoo.so": compile_c("int foo(void) { return 0; }", soname="libfoo.so"),
    }
    project(C_PROJECT | files, folder="p")
    result = check("run", "-C", "p")
    assert result.report["verdict"] == "passed"
    assert "libfoo" in result.says("repair-grafted")


@pytest.mark.parametrize("platforms", [f"musllinux_1_2_{CPU}", f"manylinux_2_17_{CPU}.musllinux_1_2_{CPU}"])
def test_a_binary_that_needs_no_libc_keeps_its_tags(platforms):
    wheel = make_wheel({"demo/libx.so": compile_c("int x;", "-nostdlib")}, tag=f"py3-none-{platforms}")
    assert check("repair", wheel).wheel().name == wheel.name


def test_an_abi3_module_that_needs_no_libc(on_this_machine):
    tag = f"cp310-abi3-linux_{CPU}"
    alone = make_wheel({"demo/_c.abi3.so": extension("-nostdlib")}, tag=tag)
    assert "manylinux" in check("repair", alone).wheel().name
    foo = on_this_machine("libfoo.so.1")
    with_library = make_wheel({"demo/_c.abi3.so": extension("-nostdlib", against=[foo])}, tag=tag)
    assert grafted(check("repair", with_library)) == ["libfoo"]


def test_libraries_that_inherit_the_rpath_of_a_large_binary(tmp_path):
    write({"elsewhere/libfoo.so.1": (foo := compile_c(soname="libfoo.so.1"))})
    base = compile_c(soname="libbase.so")
    middle = compile_c(soname="libmiddle.so", against=[base, foo])
    rpath = f"-Wl,--disable-new-dtags,-rpath,$ORIGIN/lib:{tmp_path}/elsewhere"
    large = extension(rpath, extra="char data[17 << 20] = {1};", against=[middle])
    result = check("repair", make_wheel({C: large, "demo/lib/libmiddle.so": middle, "demo/lib/libbase.so": base}))
    assert grafted(result) == ["libfoo"]
    zipfile.ZipFile(result.wheel()).extractall("site")
    (tmp_path / "elsewhere/libfoo.so.1").unlink()
    subprocess.run([sys.executable, "-c", "import demo._c"], cwd="site", check=True)


def test_a_grafted_library_whose_own_library_is_missing(on_this_machine):
    foo = on_this_machine("libfoo.so.1", against=[compile_c(soname="libgone.so.1")])
    assert "libgone.so.1" in check("repair", make_wheel({C: extension(against=[foo])})).says("repair-failed")


def test_a_waiver_never_leaves_a_wheel_unrepaired_in_a_stage_that_passes(on_this_machine):
    missing = make_wheel({C: extension(against=[compile_c(soname="libgone.so.1")])})
    waiver = '[[allow]]\nrule = "link-missing-library"\nmatch = "grafted"\nreason = "matches only after the attempt"'
    assert check("repair", missing, config=waiver).errors == {"repair-failed"}

    too_new = make_wheel({C: extension(**GETRANDOM, against=[on_this_machine("libfoo.so.1")])})
    waiver = 'repair.platform = "manylinux_2_17"\n[[allow]]\nrule = "elf-too-new"\nreason = "never called"'
    result = check("repair", too_new, config=waiver)
    assert grafted(result) == ["libfoo"]
    assert f"manylinux_2_17_{CPU}" in result.wheel().name


def test_binaries_with_the_same_needs_get_the_bytes_that_auditwheel_gives_each(on_this_machine):
    needs = [on_this_machine("libfoo.so.1"), on_this_machine("libpython3.6m.so.1.0"), on_this_machine("libbar.so.1")]
    files = {
        f"demo/{folder}{name}{SUFFIX}": extension("-Wl,-rpath,$ORIGIN/lib:/build", name=name, against=needs)
        for folder, name in (("", "a"), ("", "b"), ("x/", "c"), ("y/", "d"))
    }
    files[f"demo/other{SUFFIX}"] = extension(name="other", against=needs[:1])
    wheel = make_wheel(files)
    result = check("repair", wheel, config="")
    assert result.status == 0
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run([sys.executable, "-m", "auditwheel", "repair", wheel], env=os.environ | {"PATH": path}, check=True)
    ours, theirs = zipfile.ZipFile(result.wheel()), zipfile.ZipFile(next(Path("wheelhouse").iterdir()))
    for name in files:
        assert ours.read(name) == theirs.read(name), name
