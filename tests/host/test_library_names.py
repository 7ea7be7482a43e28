import pytest
from support import compile_c

from wheel_check.host import library_names


@pytest.mark.parametrize("piece", [1, 7, 64, 1 << 20])
def test_the_names_in_a_binary_do_not_depend_on_where_its_pieces_end(tmp_path, monkeypatch, piece):
    texts = ("libfirst.so", "libsecond.so.1", "not.sonic", "/opt/libthird.so")
    (tmp_path / "a.so").write_bytes(compile_c("".join(f'const char *t{n} = "{text}";' for n, text in enumerate(texts))))
    monkeypatch.setattr(library_names, "_PIECE", piece)
    assert library_names.named_by(tmp_path / "a.so") - {"libc"} == {"libfirst", "libsecond", "libthird"}
