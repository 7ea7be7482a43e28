import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.version import Version

from wheel_check.formats import torch_abi


@pytest.mark.parametrize(
    ("symbol", "is_unstable"),
    [
        ("_ZN3c104goneEv", True),
        ("_ZNKR2at6Tensor4sizeEv", True),
        ("_ZTVN5torch8autograd4NodeE", True),
        ("_ZN3c10lsERSoRKNS_6DeviceE", True),  # an operator
        ("_ZN8pybind116detail11type_casterIN2at6TensorEvE4loadENS_6handleEb", True),
        ("_Z6helperRKN2at6TensorE", True),
        ("THPVariableClass", True),
        ("_Z16THPVariable_WrapRKN2at10TensorBaseE", True),
        ("aoti_torch_get_data_ptr", False),
        ("torch_library_impl", False),
        ("_Z6helperN5torch6stable6TensorEPN3c104HalfE", False),
        ("_ZNKSt6vectorIiSaIiEE2atEm", False),
        ("_ZN4mine2atEm", False),
    ],
)
def test_symbols(symbol, is_unstable):
    assert torch_abi.is_unstable(symbol) == is_unstable


@pytest.mark.parametrize(
    ("declared", "built_with", "expected"),
    [
        ("torch", "2.13.0+cpu", "torch==2.13.*"),
        ("Torch[opt]>=2.0,<3,!=2.5.0; extra == 'a'", "2.13.1", "Torch[opt]==2.13.*; extra == 'a'"),
        ("torch>=2.13.1,!=2.13.2", "2.13.1", "torch==2.13.*,>=2.13.1,!=2.13.2"),
        ("torch>2.12.0,<2.14", "2.13.0", "torch==2.13.*"),
        ("torch>=2", "2.6.0+rocm6.2.git1a2b", "torch==2.6.*"),
        ("torch>=2", "2.14.0.dev20270101+cu128", "torch==2.14.0.dev20270101"),
        ("torch==2.11.*", "2.11.0a0+eb65b36.nv26.2", "torch==2.11.0a0+eb65b36.nv26.2"),
        ("torch==2.14.0.dev1+cu128", "2.14.0.dev1+cu128", None),
        ("torch==2.13.0", "2.13.0+cpu", None),
        ("torch>=2.13,<2.14", "2.13.0", None),
        ("torch<2.10", "2.13.0", None),
        ("torch @ file:///torch.whl", "2.13.0", None),
    ],
)
def test_narrowing(declared, built_with, expected):
    assert torch_abi.narrowed(Requirement(declared), Version(built_with)) == (expected and Requirement(expected))


releases = st.builds("{}.{}.{}".format, st.integers(2, 3), st.integers(0, 2), st.integers(0, 2))
versions = st.builds(str.__add__, releases, st.sampled_from(["", "+cpu", ".dev1+cpu", "a0+git1"]))
clauses = st.builds(str.__add__, st.sampled_from([">=", ">", "<", "<=", "!=", "~="]), releases)


@given(st.lists(clauses, max_size=3), versions, st.lists(versions, min_size=10))
def test_narrowing_keeps_the_builds_torch_and_never_widens(declared, built_with, others):
    old = Requirement("torch" + ",".join(declared))
    if new := torch_abi.narrowed(old, Version(built_with)):
        assert new.specifier.contains(built_with, prereleases=True)
        assert torch_abi.narrowed(new, Version(built_with)) is None
        for other in new.specifier.filter(others, prereleases=True):
            assert old.specifier.contains(other, prereleases=True) or Version(other).is_prerelease
            assert Version(other).release[:2] == Version(built_with).release[:2]
