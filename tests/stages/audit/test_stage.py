import subprocess
import sys
from pathlib import Path

from support import audit, compile_c, extension, make_wheel
from support.binaries import C

from wheel_check.config.indexes import is_pypi, known_indexes


def test_the_wheel_is_never_executed(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    assert audit(make_wheel({"demo/__init__.py": code, "demo.pth": f"import os; {code}"})).status == 0
    assert not (tmp_path / "ran").exists()


def test_the_summary_counts_members_and_binaries():
    result = audit(make_wheel({C: extension(), "demo/libx.so": compile_c()}))
    assert result.report["stages"][2]["summary"] == "5 members, 2 binary files"


def test_a_destination_and_a_waiver_import_no_other_stage():
    waiver = "[[allow]]\nrule = 'archive-stray-file'\nreason = 'a test'"
    Path("wheel-check.toml").write_text(f"publish.repository-url = 'https://wheels.example.org/'\n{waiver}")
    code = "import sys; from wheel_check.cli import main; assert not main(sys.argv[1:]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, "audit", make_wheel()], text=True).split()
    assert "wheel_check.stages.catalog" in loaded
    assert not {"twine", "requests", "wheel_check.stages.smoke"}.intersection(loaded)
    assert all(is_pypi(url) for urls in known_indexes().values() for url in urls)
