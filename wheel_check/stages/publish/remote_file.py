"""A published file that is read in parts, so that a look into a large wheel does not download it."""

import re
from http import HTTPStatus
from typing import IO

from wheel_check.stages.publish.client import Client
from wheel_check.stages.publish.seekable import SeekableReader

BLOCK = 64 << 10


class RemoteFile(SeekableReader):
    """Reads a URL with range requests, for `zipfile`. `spool` is an empty file that keeps what has been fetched.

    A server that ignores ranges sends the whole file, once.
    """

    def __init__(self, client: Client, url: str, spool: IO[bytes]) -> None:
        self._client, self._url, self._spool = client, url, spool
        self._fetched: set[int] = set()  # the numbers of the blocks
        self._fetch(0, 0)

    def read(self, size: int = -1) -> bytes:
        """Return the next bytes, and fetch the blocks among them that are missing."""
        end = self._size if size < 0 else min(self._size, self._position + size)
        if end <= self._position:
            return b""
        blocks = range(self._position // BLOCK, (end - 1) // BLOCK + 1)
        if missing := [block for block in blocks if block not in self._fetched]:
            self._fetch(missing[0], missing[-1])
        self._spool.seek(self._position)
        data = self._spool.read(end - self._position)
        self._position += len(data)
        return data

    def _fetch(self, first: int, last: int) -> None:
        start = first * BLOCK
        headers = {"Range": f"bytes={start}-{(last + 1) * BLOCK - 1}", "Accept-Encoding": "identity"}
        response = self._client.get_file(self._url, headers)
        is_part = response.status_code == HTTPStatus.PARTIAL_CONTENT
        self._spool.seek(start if is_part else 0)
        self._spool.writelines(self._client.chunks(response))
        if not is_part:
            self._size = self._spool.tell()
            self._fetched.update(range(self._size // BLOCK + 1))
            return
        stated = re.fullmatch(rf"bytes {start}-\d+/(\d+)", response.headers.get("Content-Range", ""))
        if not stated:
            raise ValueError("the server sent another range than the one that was asked for")
        self._size = int(stated[1])
        self._fetched.update(range(first, last + 1))
