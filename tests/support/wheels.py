import base64
import hashlib
import io
import itertools
import platform
import sys
import tarfile
import textwrap
import warnings
import zipfile
from pathlib import Path

PYTHON = f"cp{sys.version_info[0]}{sys.version_info[1]}"


def tagged(system, start=f"{PYTHON}-{PYTHON}"):
    return f"{start}-{system}_{platform.machine()}"


def make_wheel(
    files=None, *, name="demo", version="1.0", tag=None, metadata="", folder=".", after=None, record=None, extra=()
):
    """A sound wheel, unless told otherwise.

    `after` changes members once RECORD is made (None removes one), `record` edits RECORD's text, and `extra`
    adds (name, content) pairs as they are.
    """
    files = {f"{name}/__init__.py": ""} if files is None else files
    is_binary = any(isinstance(data, bytes) and data.startswith(b"\x7fELF") for data in files.values())
    tag = tag or (f"{PYTHON}-{PYTHON}-linux_{platform.machine()}" if is_binary else "py3-none-any")
    info = f"{name}-{version}.dist-info"
    tags = "".join(f"Tag: {'-'.join(each)}\n" for each in itertools.product(*(p.split(".") for p in tag.split("-"))))
    members = {
        f"{info}/METADATA": f"Metadata-Version: 2.4\nName: {name}\nVersion: {version}\n{metadata}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\n{tags}",
    }
    members = {path: _bytes(data) for path, data in (members | files).items()}
    rows = "".join(f"{path},sha256={_hash(data)},{len(data)}\n" for path, data in members.items())
    members[f"{info}/RECORD"] = (record or str)(f"{rows}{info}/RECORD,,\n").encode()
    path = Path(folder, f"{name}-{version}-{tag}.whl").absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive, warnings.catch_warnings(action="ignore"):
        for member, data in [*(members | (after or {})).items(), *extra]:
            if data is not None:
                archive.writestr(zipfile.ZipInfo(member), _bytes(data), zipfile.ZIP_DEFLATED)
    return path


def _bytes(data):
    return data if isinstance(data, bytes) else textwrap.dedent(data).encode()


def _hash(data):
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


def make_sdist(file="demo-1.0.tar.gz", metadata="", members=("demo-1.0/PKG-INFO",)):
    data = f"Metadata-Version: 2.4\nName: Demo\nVersion: 1.0\n{metadata}".encode()
    with tarfile.open(file, "w:gz") as archive:
        for name in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return Path(file)
