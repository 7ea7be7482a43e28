import zipfile

import pytest
from support import audit, compile_c, extension, make_wheel
from support.binaries import C, library
from support.wheels import tagged


@pytest.mark.parametrize(
    ("symbol", "requirement", "is_loose"),
    [
        ("_ZN3c106detail5checkEv", "torch", True),
        ("_ZN3c106detail5checkEv", "torch>=2.1,<3", True),
        ("_ZN3c106detail5checkEv", "torch==2.13.*", False),
        ("_ZN3c106detail5checkEv", "torch~=2.13.1", False),
        ("_ZN3c106detail5checkEv", "torch; sys_platform == 'darwin'", False),
        ("aoti_torch_get_dim", "torch>=2.10", False),
    ],
)
def test_torchs_unstable_abi_needs_a_tight_requirement(symbol, requirement, is_loose):
    data = extension(extra=f"void {symbol}(void);", init=f"{symbol}()", against=[library("libc10.so")])
    result = audit(make_wheel({C: data}, metadata=f"Requires-Dist: {requirement}\n"))
    assert result.errors == ({"metadata-loose-torch"} if is_loose else set())
    assert "metadata-loose-torch" not in result.rules("warning")


@pytest.mark.parametrize(
    ("folders", "requirement", "config", "severity"),
    [
        (["ops", "layers"], "torch", "", "error"),
        (["torch2_12", "torch2_13"], "torch", "", "warning"),
        (["ops"], "torch; extra == 'gpu'\nProvides-Extra: gpu", "", "warning"),
        (["ops"], "torch", "repair.pin-torch = false", "warning"),
    ],
)
def test_a_loose_torch_is_a_warning_where_it_may_be_meant(folders, requirement, config, severity):
    data = extension(extra="void _ZN3c101fEv(void);", init="_ZN3c101fEv()", against=[library("libc10.so")])
    files = {C.replace("/", f"/{folder}/"): data for folder in folders}
    result = audit(make_wheel(files, metadata=f"Requires-Dist: {requirement}\n"), config=config)
    assert "metadata-loose-torch" in result.rules(severity)


@pytest.mark.parametrize(
    ("member", "old", "new", "rule"),
    [
        ("METADATA", "Name: demo", "Name: other", "metadata-mismatch"),
        ("METADATA", "Version: 1.0", "Version: 1.1", "metadata-mismatch"),
        ("METADATA", "Version: 1.0", "Version: 1.0\nRequires-Dist: a >>= 1", "metadata-malformed"),
        ("WHEEL", "py3-none-any", "py3-none-linux_x86_64", "metadata-tags"),
        ("WHEEL", "Wheel-Version: 1.0", "Wheel-Version: 2.0", "metadata-malformed"),
    ],
)
def test_name_metadata_and_wheel_must_agree(member, old, new, rule):
    text = zipfile.ZipFile(make_wheel()).read(f"demo-1.0.dist-info/{member}").decode()
    assert audit(make_wheel({f"demo-1.0.dist-info/{member}": text.replace(old, new)})).errors == {rule}


def test_a_renamed_wheel():
    wheel = make_wheel()
    assert audit(wheel.rename("demo-2.0-py3-none-any.whl")).errors == {"metadata-mismatch"}
    assert audit(make_wheel().rename("demo.whl")).errors == {"metadata-malformed"}


def test_requires_python_must_admit_the_tag():
    files, tag = {"demo/libx.so": compile_c()}, tagged("manylinux_2_17", "cp310-cp310")

    assert audit(make_wheel(files, tag=tag, metadata="Requires-Python: >=3.10.2\n")).status == 0
    assert audit(make_wheel(files, tag=tag, metadata="Requires-Python: >=3.11\n")).errors == {
        "metadata-requires-python"
    }


def test_siblings_must_agree_on_requirements():
    one = make_wheel(tag="cp311-none-any", metadata="Requires-Dist: numpy>=2\n")
    assert audit(one, make_wheel(tag="cp312-none-any", metadata="Requires-Dist: NumPy >= 2\n")).status == 0
    result = audit(one, make_wheel(tag="cp312-none-any", metadata="Requires-Dist: numpy>=1\n"))
    assert result.errors == {"metadata-siblings"}
    assert "numpy>=1" in result.says("metadata-siblings")
