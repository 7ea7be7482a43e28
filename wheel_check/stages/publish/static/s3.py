"""Keeps a static index in an S3 bucket. Conditional writes keep jobs from overwriting each other's work."""

import base64
import hashlib
import io
import os
import posixpath
import random
import re
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

import boto3
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from wheel_check.stages.publish.seekable import SeekableReader
from wheel_check.stages.publish.static.store import PAGE, Change, Entries, Store
from wheel_check.util import secrets
from wheel_check.util.errors import RunnerError
from wheel_check.util.threads import pool

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_HINT = "Check `publish.static-index`, the network, and the AWS credentials, region and endpoint."
_MISSING = ("NoSuchKey", "404")
# 412, 409, or the object or the upload has gone. Each means that another write came first, or that a request which
# had worked was sent again.
_LOST_RACE = ("PreconditionFailed", "ConditionalRequestConflict", "OperationAborted", "NoSuchKey", "NoSuchUpload")
_PART, _MOST_PARTS, _PARTS_AT_ONCE = 32 << 20, 10_000, 4
_READ_AHEAD = 64 << 10
_PAGE_HEADERS = {"ContentType": "text/html; charset=utf-8", "CacheControl": "no-cache"}


class _LostRace(Exception):
    """A conditional write was refused, so its condition must be read again."""


class _Object(NamedTuple):
    data: bytes
    etag: str


class S3Store(Store):
    """A prefix in a bucket, reached with boto3's settings. Without credentials, a public bucket can still be read."""

    def __init__(self, url: str, *, silence: float, timeout: float) -> None:
        self._url, self._timeout = url, timeout
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self.root = f"/{prefix}"
        with self._errors():
            session = boto3.Session()
            self._credentials = session.get_credentials()
            if self._credentials:
                keys = self._credentials.get_frozen_credentials()
                secrets.learn(keys.secret_key or "", keys.token or "")
            config = Config(
                connect_timeout=silence,
                read_timeout=silence,
                retries={"mode": "standard"},
                signature_version=None if self._credentials else UNSIGNED,
                request_checksum_calculation="when_required",  # we send Content-MD5, which every S3 server knows
                response_checksum_validation="when_required",
            )
            self._client = session.client("s3", config=config)
        self._is_aws = (urlsplit(self._client.meta.endpoint_url).hostname or "").endswith(
            (".amazonaws.com", ".amazonaws.com.cn")
        )

    def check_writable(self) -> None:
        """Raise an error if there are no credentials."""
        if not self._credentials:
            hint = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give the job a role."
            raise RunnerError(f"there are no AWS credentials for {self._url}", hint)

    def entries(self, folder: str) -> Entries:
        """Return what is in a folder, with one request for each 1,000 files."""
        found, prefix = Entries({}, []), self._name(folder)
        with self._errors():
            lister = self._client.get_paginator("list_objects_v2")
            for part in lister.paginate(Bucket=self._bucket, Prefix=prefix, Delimiter="/"):
                found.files.update({each["Key"][len(prefix) :]: each["Size"] for each in part.get("Contents", ())})
                found.folders.extend(each["Prefix"][len(prefix) : -1] for each in part.get("CommonPrefixes", ()))
        return found

    def open(self, key: str) -> IO[bytes]:
        """Open a file that is fetched by range requests."""
        size = self._request("head_object", key)["ContentLength"]
        return io.BufferedReader(_RangeReader(self, key, size), _READ_AHEAD)

    def read_range(self, key: str, start: int, end: int) -> bytes:
        """Return a part of a file."""
        with self._errors():
            return bytes(self._request("get_object", key, Range=f"bytes={start}-{end - 1}")["Body"].read())

    def sha256(self, key: str) -> str:
        """Return a file's hash, or "". A file that wheel-check stored has it in its metadata."""
        try:
            metadata = self._request("head_object", key)["Metadata"]
        except FileNotFoundError:
            return ""
        stated = {name.lower(): str(value) for name, value in metadata.items()}.get("sha256", "")
        return stated if re.fullmatch("[0-9a-f]{64}", stated) else super().sha256(key)

    def read_page(self, folder: str) -> bytes | None:
        """Return a folder's page, or None."""
        page = self._get(folder + PAGE)
        return page.data if page else self.read_page_copy(folder)

    def read_page_copy(self, folder: str) -> bytes | None:
        """Return the page under the folder's own key, or None."""
        page = self._get(folder) if self._name(folder) else None
        return page.data if page and page.data else None  # an empty one only marks a folder

    def add(self, key: str, path: Path, sha256: str) -> str:
        """Upload a file unless the key is taken. Return the hash of the file that has the key."""
        headers = {"ContentType": "application/octet-stream", "Metadata": {"sha256": sha256}}
        attempts = self._attempts(key)
        while not (stored := self.sha256(key)):
            next(attempts)
            with suppress(_LostRace):
                if path.stat().st_size <= _PART:
                    self._put(key, path.read_bytes(), IfNoneMatch="*", **headers)
                else:
                    self._upload_in_parts(key, path, headers)
                return sha256
        return stored

    def write(self, key: str, data: bytes) -> None:
        """Write a small file. Then try to create it again, which shows whether the server obeys conditions."""
        self._update(key, lambda _: data)
        with suppress(_LostRace):
            for _ in range(2):  # the first can be right, if another job has just deleted the file
                self._put(key, data, IfNoneMatch="*")
            message = f"the server of {self._url} ignores conditional writes, so jobs could undo each other's work"
            raise RunnerError(message, "Upgrade the server, or publish with `publish.command`.")

    def update_page(self, folder: str, change: Change) -> None:
        """Change a folder's page, and then its copy under the folder's own key."""
        copy = self.read_page_copy(folder)
        self._update(folder + PAGE, lambda old: change(copy if old is None else old), **_PAGE_HEADERS)
        if self._name(folder):
            self._copy_to_folder_key(folder)

    def delete(self, keys: Collection[str]) -> None:
        """Delete files."""
        for key in keys:
            with suppress(FileNotFoundError):
                self._request("delete_object", key)

    def _copy_to_folder_key(self, folder: str) -> None:
        """Store a page as `demo/` too. Installers ask for that, and S3 does not answer it with `demo/index.html`.

        Servers that have real folders cannot do this. They show the key as an empty object, or refuse to create it.
        """
        if not self._get(folder):
            with suppress(_LostRace):
                self._put(folder, self.read_page(folder) or b"", IfNoneMatch="*", **_PAGE_HEADERS)
        if self._is_aws or self.read_page_copy(folder):  # AWS's console makes empty objects for folders
            self._update(folder, lambda _: self.read_page(folder) or b"", **_PAGE_HEADERS)

    def _update(self, key: str, change: Change, **headers: str) -> None:
        for _ in self._attempts(key):
            old = self._get(key)
            new = change(old.data if old else None)
            with suppress(_LostRace):
                if not old:
                    self._put(key, new, IfNoneMatch="*", **headers)
                elif new != old.data:
                    self._put(key, new, IfMatch=old.etag, **headers)
                return

    def _attempts(self, key: str) -> Iterator[None]:
        """Yield until the time is up, with growing, random pauses so that competing jobs take turns."""
        yield
        deadline, pause = time.monotonic() + self._timeout, 0.05
        while time.monotonic() < deadline:
            time.sleep(random.uniform(0, pause))
            pause = min(2 * pause, 5)
            yield
        raise RunnerError(f"other writes to {self._url}/{key} came first for {self._timeout:g} s", "Try again later.")

    def _upload_in_parts(self, key: str, path: Path, headers: dict[str, Any]) -> None:
        size = path.stat().st_size
        part_size = max(_PART, size // _MOST_PARTS + 1)
        upload_id = self._request("create_multipart_upload", key, **headers)["UploadId"]
        request = partial(self._request, key=key, UploadId=upload_id)

        def send(start: int) -> dict[str, Any]:
            with path.open("rb") as file:
                data = os.pread(file.fileno(), part_size, start)
            number = start // part_size + 1
            answer = request("upload_part", PartNumber=number, Body=data, ContentMD5=_md5(data))
            return {"PartNumber": number, "ETag": answer["ETag"]}

        try:
            with pool(_PARTS_AT_ONCE) as threads:
                parts = list(threads.map(send, range(0, size, part_size)))
            request("complete_multipart_upload", MultipartUpload={"Parts": parts}, IfNoneMatch="*")
        except BaseException:
            with suppress(RunnerError, OSError):
                request("abort_multipart_upload")  # or the parts would be stored, and paid for
            raise

    def _get(self, key: str) -> _Object | None:
        with suppress(FileNotFoundError), self._errors():
            answer = self._request("get_object", key)
            return _Object(answer["Body"].read(), answer["ETag"])
        return None

    def _put(self, key: str, data: bytes, **parameters: Any) -> Any:
        return self._request("put_object", key, Body=data, ContentMD5=_md5(data), **parameters)

    def _request(self, operation: str, key: str, **parameters: Any) -> Any:
        with self._errors():
            try:
                return getattr(self._client, operation)(Bucket=self._bucket, Key=self._name(key), **parameters)
            except ClientError as error:
                code = error.response.get("Error", {}).get("Code")
                if code in _LOST_RACE and parameters.keys() & {"IfMatch", "IfNoneMatch"}:
                    raise _LostRace from None
                is_folder_key = "IfNoneMatch" in parameters and self._name(key).endswith("/")
                if is_folder_key and error.response["ResponseMetadata"]["HTTPStatusCode"] == HTTPStatus.BAD_REQUEST:
                    raise _LostRace from None
                if code in _MISSING:
                    raise FileNotFoundError(f"there is no {self._url}/{key}") from None
                raise

    def _name(self, key: str) -> str:
        """Return the key in the bucket."""
        name = posixpath.normpath(posixpath.join(self.root, key)).lstrip("/")
        return f"{name}/" if name and (not key or key.endswith("/")) else name

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError, ValueError) as error:  # a ValueError is about a malformed endpoint
            raise RunnerError(f"cannot use {self._url}: {secrets.redact(str(error))}", _HINT) from None


class _RangeReader(SeekableReader):
    def __init__(self, store: S3Store, key: str, size: int) -> None:
        self._store, self._key, self._size = store, key, size

    def readall(self) -> bytes:
        return self._next(self._size)

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self._next(len(view))
        view[: len(data)] = data
        return len(data)

    def _next(self, most: int) -> bytes:
        start, end = self._position, min(self._size, self._position + most)
        data = self._store.read_range(self._key, start, end) if start < end else b""
        self._position += len(data)
        return data


def _md5(data: bytes) -> str:
    return base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
