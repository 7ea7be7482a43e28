"""Random changes to a file's bytes, for property tests of the readers."""

from hypothesis import strategies as st

edits = st.lists(
    st.tuples(st.floats(0, 1), st.sampled_from([b"\0", b"\1", b"\x80", b"\xff", b"\xff" * 8, bytes(8)])),
    min_size=1,
    max_size=6,
)


def mutated(data, changes, span=None):
    result, span = bytearray(data), span or range(len(data))
    for place, new in changes:
        start = span[int(place * (len(span) - 1))]
        result[start : start + len(new)] = new
    return bytes(result)
