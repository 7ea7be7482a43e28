"""Real servers on loopback, from programs that `.ci/run` installs: SeaweedFS for S3, and devpi."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest
import requests

from .index import LOGIN

KEYS = {"AWS_ACCESS_KEY_ID": "nightly-key", "AWS_SECRET_ACCESS_KEY": "not-a-real-secret"}


def use_s3(monkeypatch, endpoint):
    """Make `endpoint` the only S3 server that can be reached, and `KEYS` the only credentials that can be found."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "BOTO_")):
            monkeypatch.delenv(name)
    files = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), os.devnull)
    settings = {"AWS_ENDPOINT_URL": endpoint, "AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}
    for name, value in (KEYS | files | settings).items():
        monkeypatch.setenv(name, value)


@contextmanager
def seaweedfs(folder):
    """Run an S3 server that takes `KEYS`, and lets anyone read the buckets whose names start with `public`."""
    key, secret = KEYS.values()
    identities = [
        {"name": "nightly", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]},
        {"name": "anonymous", "actions": ["Read:public*"]},
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    command = [
        *(_program("weed"), "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"),
        *("-master.volumeSizeLimitMB=256", "-volume.max=1000", "-volume.minFreeSpace=0"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with _running(command, folder, f"http://127.0.0.1:{ports['s3.port']}") as url:
        yield url


@contextmanager
def devpi(folder):
    """Run devpi with one volatile index, which takes `LOGIN` and mirrors nothing. Yields its upload URL."""
    state, (user, password) = ["--serverdir", folder / "state"], LOGIN.values()
    setup = [_program("devpi-init"), *state, "--no-root-pypi", f"--root-passwd={password}"]
    subprocess.run(setup, check=True, capture_output=True)
    (port,) = _free_ports(1)
    command = [_program("devpi-server"), *state, "--offline-mode", "--host=127.0.0.1", f"--port={port}"]
    with _running(command, folder, f"http://127.0.0.1:{port}") as url:
        requests.put(f"{url}/{user}", json={"password": password}, auth=("root", password)).raise_for_status()
        index = {"bases": [], "volatile": True}
        requests.put(f"{url}/{user}/dev", json=index, auth=(user, password)).raise_for_status()
        yield f"{url}/{user}/dev/"


def _program(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def _running(command, folder, url):
    log = folder / "log"
    with log.open("wb") as output, subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as server:
        try:
            deadline = time.monotonic() + 120
            while not _answers(url):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield url
        finally:
            server.kill()


def _answers(url):
    try:
        requests.get(url, timeout=5)
    except requests.RequestException:
        return False
    return True
