from hypothesis import given
from hypothesis import strategies as st

from wheel_check.config.schema import parse_size


@given(st.integers(0, 10**6), st.sampled_from([("", 1), ("MB", 10**6), (" MiB", 2**20), ("k", 1000), (" gib", 2**30)]))
def test_sizes(number, unit):
    assert parse_size(f"{number}{unit[0]}") == number * unit[1]
