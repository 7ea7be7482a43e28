from support import audit, compile_c, extension, make_wheel
from support.binaries import C


def test_the_wheel_is_never_executed(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    assert audit(make_wheel({"demo/__init__.py": code, "demo.pth": f"import os; {code}"})).status == 0
    assert not (tmp_path / "ran").exists()


def test_the_summary_counts_members_and_binaries():
    result = audit(make_wheel({C: extension(), "demo/libx.so": compile_c()}))
    assert result.report["stages"][2]["summary"] == "5 members, 2 binary files"
