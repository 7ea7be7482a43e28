import os

import boto3
import pytest
from support.programs import seaweedfs, use_s3
from support.static import Place

NEEDS_S3 = [pytest.mark.slow, pytest.mark.xdist_group("s3")]


@pytest.fixture(autouse=True)
def no_other_s3(monkeypatch):
    use_s3(monkeypatch, "http://127.0.0.1:9")


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("s3")) as url:
        with pytest.MonkeyPatch.context() as patch:
            use_s3(patch, url)
            for name in ("private", "public"):
                boto3.Session().client("s3").create_bucket(Bucket=name)
        yield url


@pytest.fixture
def bucket(s3_server, monkeypatch, no_other_s3):
    """A new prefix in a private bucket."""
    use_s3(monkeypatch, s3_server)
    return Place(f"s3://private/{os.urandom(4).hex()}/whl")


@pytest.fixture
def folder(tmp_path):
    return Place(tmp_path / "the index")


@pytest.fixture(params=["folder", pytest.param("bucket", marks=NEEDS_S3)])
def place(request):
    return request.getfixturevalue(request.param)
