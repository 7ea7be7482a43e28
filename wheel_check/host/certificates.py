"""Collects the certificate authorities that pip trusts. uv by itself trusts only a built-in list, or else one file."""

import os
import re
import ssl
from contextlib import suppress
from pathlib import Path

import certifi

from wheel_check.util.files import expand_home

# For a Python whose OpenSSL was built for another system.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/cert.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def bundle(pip_cert: str) -> str:
    """Return, in PEM format, the certificates of certifi, of the system, of requests' variables and of `pip_cert`."""
    defaults = ssl.get_default_verify_paths()  # these follow SSL_CERT_FILE and SSL_CERT_DIR
    system = _certificates_in(defaults.cafile, defaults.capath) or _certificates_in(*_SYSTEM_BUNDLES)
    for_requests = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    found = system | _certificates_in(certifi.where(), for_requests, pip_cert)
    return b"\n".join([*sorted(found), b""]).decode(errors="replace")


def _certificates_in(*places: str | None) -> set[bytes]:
    """Return the certificates in these files and folders. What cannot be read is left out."""
    found: set[bytes] = set()
    for place in map(expand_home, filter(None, places)):
        for file in (place, *_hashed_files(place)):
            with suppress(OSError):
                found.update(_CERTIFICATE.findall(file.read_bytes()))
    return found


def _hashed_files(folder: Path) -> list[Path]:
    """Return the files that OpenSSL would use in a folder: those that are named after a hash."""
    with suppress(OSError):
        return list(folder.glob("[0-9a-f]" * 8 + ".[0-9]"))
    return []
