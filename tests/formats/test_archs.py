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
    ],
)
def test_which_image_runs_on_which_gpu(image, gpu, expected):
    assert support([image], gpu) == expected
