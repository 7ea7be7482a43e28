"""The least that any audit must do: inflate and hash every member, on two threads, with the audit's own inflater.

python benchmarks/bare_pass.py WHEEL
"""

import hashlib
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

from zlib_ng import zlib_ng

zipfile.zlib, zipfile.crc32 = zlib_ng, zlib_ng.crc32


def digest(member):
    with archive.open(member) as file:
        return hashlib.file_digest(file, "sha256").digest()


with zipfile.ZipFile(sys.argv[1]) as archive, ThreadPoolExecutor(2) as threads:
    list(threads.map(digest, sorted(archive.infolist(), key=lambda member: -member.file_size)))
