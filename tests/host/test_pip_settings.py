"""An index that pip can use with some settings works for us with the same settings."""

import os
import socket
import ssl
import subprocess
import threading
from pathlib import Path
from wsgiref.simple_server import make_server

import pypiserver
import pytest
from support import make_wheel, write
from support.index import LOGIN, download_index, serving

from wheel_check.host.pythons import find_python
from wheel_check.host.uv import Query, Uv
from wheel_check.util.errors import RunnerError

KEYRING = """
    import keyring.backend, keyring.credentials
    class Backend(keyring.backend.KeyringBackend):
        priority = 1
        def get_password(self, service, username):
            return "{TWINE_PASSWORD}" if username == "{TWINE_USERNAME}" else None
        def get_credential(self, service, username):
            return keyring.credentials.SimpleCredential("{TWINE_USERNAME}", "{TWINE_PASSWORD}")
        def set_password(self, *_): ...
""".format(**LOGIN)


@pytest.fixture
def resolve(offline, monkeypatch, tmp_path):
    """Return a function that resolves `helper` with only the given settings."""
    for name in (
        "PIP_NO_INDEX",
        "PIP_FIND_LINKS",
        "SSL_CERT_FILE",
        "SSL_CERT_DIR",
        "REQUESTS_CA_BUNDLE",
        "CURL_CA_BUNDLE",
    ):
        monkeypatch.delenv(name, raising=False)
    make_wheel(name="helper", folder="wheels")

    def resolve(name="helper", **settings):
        for variable, value in {"PIP_RETRIES": 0, **settings}.items():
            monkeypatch.setenv(variable, str(value))
        return Uv(tmp_path, tmp_path / "log").resolve(Query(find_python(None), [name])).pins

    return resolve


@pytest.fixture
def https_index(tmp_path):
    """An index whose certificate is signed by the authority in ca.pem."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    script = f"""
        {new} -subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign
        {new} -subj /CN=index -keyout index.key -out index.pem -CA ca.pem -CAkey ca.key \\
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
        mkdir -p hashed wheels; cp ca.pem hashed; openssl rehash hashed
    """
    subprocess.run(["sh", "-ec", script], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("index.pem", "index.key")
    application = pypiserver.app(roots=[tmp_path / "wheels"], disable_fallback=True, backend_arg="simple-dir")
    with make_server("127.0.0.1", 0, application) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}/simple/"
        server.shutdown()


@pytest.mark.parametrize(
    ("variable", "place"),
    [
        ("REQUESTS_CA_BUNDLE", "ca.pem"),
        ("CURL_CA_BUNDLE", "hashed"),
        ("PIP_CERT", "ca.pem"),
        ("SSL_CERT_FILE", "ca.pem"),
    ],
)
def test_a_private_authority_is_trusted_only_when_it_is_named(resolve, https_index, variable, place):
    with pytest.raises(RunnerError, match="certificate"):
        resolve(PIP_INDEX_URL=https_index)
    assert resolve(**{variable: place}) == ["helper==1.0"]


def test_the_systems_certificates_are_trusted(resolve, https_index, monkeypatch):
    system = ssl.get_default_verify_paths()._replace(capath="hashed")
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: system)
    assert resolve(PIP_INDEX_URL=https_index) == ["helper==1.0"]


@pytest.mark.parametrize(("provider", "user"), [("auto", "nightly@"), ("subprocess", "nightly@"), ("import", "")])
def test_the_password_comes_from_the_keyring(resolve, index, tmp_path, provider, user):
    make_wheel(name="helper", folder=index.packages)
    write(
        {"keys/python_keyring/keyringrc.cfg": f"[backend]\nkeyring-path={tmp_path}\ndefault-keyring=keys_of_ci.Backend"}
    )
    write({"keys_of_ci.py": KEYRING})
    url = f"{index.url}simple/".replace("//", f"//{user}")
    with pytest.raises(RunnerError, match=r"40[13]"):
        resolve(PIP_INDEX_URL=url, XDG_CONFIG_HOME=tmp_path / "keys", PIP_KEYRING_PROVIDER="disabled")
    assert resolve(PIP_KEYRING_PROVIDER=provider) == ["helper==1.0"]


def test_a_fractional_timeout_and_an_index_that_is_a_relative_path(resolve):
    (wheel,) = Path("wheels").iterdir()
    write({"a b/helper/index.html": f'<a href="../../wheels/{wheel.name}">{wheel.name}</a>'})
    os.chdir("wheels")
    assert resolve(PIP_INDEX_URL="../a b", PIP_DEFAULT_TIMEOUT="0.5") == ["helper==1.0"]
    with pytest.raises(RunnerError, match="not a number"):
        resolve(PIP_DEFAULT_TIMEOUT="soon")


def broken_index(environ, start_response):
    status, kind = environ["PATH_INFO"].split("/")[1:3]
    start_response(f"{status} Broken", [("Content-Type", f"text/{kind}")])
    return [b"no index"]


def test_unusable_extra_sources_are_skipped_with_a_warning(resolve, tmp_path, capsys):
    with download_index(tmp_path / "wheels") as good, serving(broken_index) as broken, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        refused = f"http://user:hunter22@127.0.0.1:{closed.getsockname()[1]}/simple"
        extras = f"{refused} {broken}503/html/ {broken}200/plain {broken}403/html"
        assert resolve(PIP_INDEX_URL=good, PIP_EXTRA_INDEX_URL=extras, PIP_FIND_LINKS=f"{broken}404/html") == [
            "helper==1.0"
        ]
        warnings = capsys.readouterr().err
        assert warnings.count("going on without") == 4
        assert "hunter22" not in warnings
        with pytest.raises(RunnerError, match="Connection refused"):
            resolve("absent")
        with pytest.raises(RunnerError, match="503"):
            resolve(PIP_INDEX_URL=f"{broken}503/html/main", PIP_EXTRA_INDEX_URL=good)
