"""Static indexes for tests, and what an installer would find in them."""

import hashlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import unquote

from wheel_check.stages.publish.destination import LONG, Upload
from wheel_check.stages.publish.static.index import StaticIndex
from wheel_check.util.process import tool

from .wheels import make_wheel


def upload_of(version, channel="nightly", *args, **options):
    wheel = make_wheel(*args, version=version, folder=tempfile.mkdtemp(dir="."), **options)
    return Upload(wheel, hashlib.sha256(wheel.read_bytes()).hexdigest(), channel)


class Place:
    """A folder or a prefix in a bucket."""

    def __init__(self, location):
        self.location = str(location)
        self.store = self.index()._store(LONG)

    def index(self, keep=None):
        return StaticIndex(self.location, 60, keep)

    def publish(self, *versions, channel="nightly", keep=None):
        return self.index(keep).publish([upload_of(version, channel) for version in versions])

    def put(self, files):
        """Store files as another tool would."""
        for key, data in files.items():
            data = data if isinstance(data, bytes) else data.encode()
            if self.location.startswith("s3://"):
                self.store._put(key, data)
            else:
                Path(self.location, key).parent.mkdir(parents=True, exist_ok=True)
                Path(self.location, key).write_bytes(data)

    def get(self, key):
        with self.store.open(key) as file:
            return file.read()

    def names(self, folder="demo/"):
        return set(filter(None, self.store.entries(folder).files))

    def versions(self, project="demo"):
        """Return the versions on the page, after checking that each link and each hash on it is right."""
        versions = []
        for href, rest in re.findall(r'<a href="([^"]*)"([^>]*)>', self.get(f"{project}/index.html").decode()):
            path, _, stated = unquote(href).partition("#sha256=")
            assert hashlib.sha256(self.get(f"{project}/{path}")).hexdigest() == stated or not stated
            if metadata := re.search(r'data-core-metadata="sha256=(\w+)"', rest):
                assert hashlib.sha256(self.get(f"{project}/{path}.metadata")).hexdigest() == metadata[1]
            versions.append(path.removesuffix(".tar.gz").split("-")[1])
        return versions


def install(installer, url, *words):
    """Install by name with pip or uv, from this index alone. Return the folder with the installed files."""
    target = Path(tempfile.mkdtemp(dir=".."))  # outside the test's project, which must stay clean
    programs = {
        "pip": [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "install", "--no-cache-dir"],
        "uv": [tool("uv"), "pip", "install", "--no-config", "--no-cache", "--python", sys.executable],
    }
    variables = {"PIP_CONFIG_FILE": "/dev/null", "HOME": str(target.absolute())}
    subprocess.run([*programs[installer], "--index-url", url, "--target", target, *words], check=True, env=variables)
    return target


def installed_version(installer, url, *words):
    (info,) = install(installer, url, *words).glob("*.dist-info")
    return info.name.removesuffix(".dist-info").partition("-")[2]
