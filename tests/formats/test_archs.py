import pytest
from hypothesis import given
from hypothesis import strategies as st

from wheel_check.formats.archs import parse_targets, support


@given(st.lists(st.integers(50, 129), unique=True), st.sampled_from([";", " ", ", ", ";\r\n"]), st.data())
def test_architectures_in_any_spelling(numbers, separator, data):
    spellings = [
        data.draw(st.sampled_from([f"sm_{n}", f"{n // 10}.{n % 10}", f"{n // 10}.{n % 10}a+PTX", f"{n}-real"]))
        for n in numbers
    ]
    assert [target.name for target in parse_targets([separator.join(spellings)])] == [f"sm_{n}" for n in numbers]


@pytest.mark.parametrize(
    ("image", "gpu", "expected"),
    [
        ("sm_80", "sm_80", "native"),
        ("sm_80", "sm_89", "compatible"),
        ("sm_86", "sm_80", "missing"),
        ("sm_80", "sm_90", "missing"),
        ("sm_90a", "sm_90", "native"),
        ("sm_100a", "sm_103", "missing"),
        ("sm_100f", "sm_103", "compatible"),
        ("sm_100f", "sm_120", "missing"),
        ("compute_80", "sm_120", "PTX only"),
        ("compute_100", "sm_90", "missing"),
        ("compute_90a", "sm_100", "missing"),
        ("compute_100f", "sm_103", "PTX only"),
        ("compute_100f", "sm_120", "missing"),
        ("gfx90a", "gfx90a", "native"),
        ("gfx90a", "gfx942", "missing"),
        ("gfx11-generic", "gfx1102", "compatible"),
        ("sm_80", "sm_87", "missing"),
        ("sm_87", "sm_89", "missing"),
        ("sm_87", "sm_87", "native"),
        ("compute_80", "sm_87", "PTX only"),
        ("sm_100f", "sm_101", "missing"),
        ("sm_101", "sm_103", "missing"),
        ("sm_101", "sm_110", "native"),
        ("sm_120", "sm_121", "compatible"),
        ("sm_90", "gfx90a", "missing"),
        ("amdgcnspirv", "sm_90", "missing"),
        ("gfx90a", "gfx90a:sramecc+:xnack-", "native"),
        ("gfx90a:xnack-", "gfx90a:sramecc+:xnack-", "native"),
        ("gfx90a:xnack+", "gfx90a:sramecc+:xnack-", "missing"),
        ("gfx90a:sramecc-", "gfx90a:sramecc+:xnack-", "missing"),
        ("gfx90a:sramecc+:xnack-", "gfx90a", "native"),
        ("gfx90a:xnack+", "gfx90a", "missing"),
        ("gfx9-generic", "gfx90a", "missing"),
        ("gfx9-4-generic:xnack+", "gfx942:xnack-", "missing"),
        ("gfx12-generic", "gfx1250", "missing"),
        ("gfx942", "gfx9-4-generic", "missing"),
        ("gfx942 gfx950", "gfx9-4-generic", "native"),
        ("amdgcnspirv", "gfx942:sramecc+:xnack-", "PTX only"),
    ],
)
def test_which_image_runs_on_which_gpu(image, gpu, expected):
    assert support(image.split(), gpu) == expected
