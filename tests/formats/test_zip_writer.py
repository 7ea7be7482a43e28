import io
import os
import random
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import audit, make_wheel

from wheel_check.formats import zip_writer
from wheel_check.formats.repack import repack
from wheel_check.util.threads import pool


@pytest.mark.parametrize("size", [0, 1, 2 << 20, (5 << 20) + 3])
def test_parallel_deflate_is_one_valid_stream_whatever_the_cores(size):
    data = (random.Random(1).randbytes(20_000) * 300)[:size]
    outputs = [io.BytesIO(), io.BytesIO()]
    for output, workers in zip(outputs, (1, 4), strict=True):
        with pool(workers) as threads:
            writer = zip_writer.Writer(output, 0, threads)
            writer.add(
                "é", 0, size, [data[start : start + 70_000 * workers] for start in range(0, size, 70_000 * workers)]
            )
            writer.finish()
    assert outputs[0].getvalue() == outputs[1].getvalue()
    assert zipfile.ZipFile(outputs[0]).read("é") == data


@pytest.mark.slow
def test_written_zip64_suits_other_readers(monkeypatch):
    monkeypatch.setattr(zip_writer, "_NEAR_LIMIT", 50)
    source = make_wheel(
        {f"demo/{number}": "" for number in range(66_000)} | {"demo/noise": os.urandom(99)}, folder="in"
    )
    repack(source, Path(source.name), epoch=0, changes={"demo/new": b"x" * 99})
    subprocess.run([sys.executable, "-m", "zipfile", "-t", source.name], check=True)
    assert audit(source.name, pypi=True).report["findings"] == []
