"""Keeps secrets out of logs and reports, and upload credentials out of child processes."""

import os
import re
from collections.abc import Mapping
from urllib.parse import quote, unquote

MASK = "****"
_SHORTEST = 6  # masking shorter values, such as "1" or "true", would garble ordinary text
_SECRET_NAME = re.compile(
    r"SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|APIKEY|(TOKEN|(^|_)(KEYS?|PASS|PAT|AUTH|JWT))(\d|_|$)", re.IGNORECASE
)
_UPLOAD_NAME = re.compile(
    r"TWINE_.*|UV_PUBLISH_.*|ACTIONS_ID_TOKEN_REQUEST_.*|.*_ID_TOKEN|CI_JOB_JWT.*|.*OIDC_TOKEN.*"
    r"|(FLIT|PDM_PUBLISH|MATURIN)_(USERNAME|PASSWORD)|HATCH_INDEX_(USER|AUTH)|.*PYPI.*(TOKEN|PASSWORD).*"
)
_USER_INFO = re.compile(r"://([^/\s'\":]{1,200}:(?!\d+/)[^\s'\"@]{1,4000}|[^/\s'\"]{1,4000})@")
_SIGNED_QUERY = re.compile(r"([?&][\w-]{0,40}(?:token|key|signature|sig|secret|password)=)[^&\s'\"]+", re.I)
_AWS_CREDENTIALS = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"),
    *("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
    *("AWS_CONTAINER_AUTHORIZATION_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
)
_withheld: set[str] = set()  # the names of more variables that would allow an upload
_known: set[str] = set()
_ends: dict[str, str] = {}  # the start or end of a long secret -> a pattern for the shortened secret


def learn(*values: str) -> None:
    """Remember these values as secrets to mask."""
    for value in values:
        # Logs are masked line by line, so each line of a long key is a secret too.
        forms = (value, quote(value, safe="", errors="replace"), *value.splitlines())
        _known.update(form for form in forms if len(form) >= _SHORTEST)
        if re.fullmatch(r"[\w+/=.-]{20,}", value):  # pytest and others shorten long values to their two ends
            _ends[value[:10]] = rf"{re.escape(value[:10])}[\w+/=-]*"
            _ends[value[-10:]] = rf"[\w+/=-]{{0,500}}{re.escape(value[-10:])}"
            for length in range(9, _SHORTEST - 1, -1):  # less than that is left if the value is part of a longer text
                _ends[f"{value[:length]}..."] = rf"{re.escape(value[:length])}(?=\.\.\.)"
                _ends[f"...{value[-length:]}"] = rf"(?<=\.\.\.){re.escape(value[-length:])}"


def learn_urls(text: str) -> None:
    """Remember the passwords of all URLs in the text."""
    for user_info in _USER_INFO.findall(text):
        secret = user_info.split(":", 1)[-1]
        learn(secret, unquote(secret))


def learn_variables(variables: Mapping[str, str]) -> None:
    """Remember the values of variables whose names suggest a secret, and the passwords in URLs."""
    for name, value in variables.items():
        learn_urls(value)
        names_a_file = value.startswith("/") and os.access(value, os.F_OK)
        if _SECRET_NAME.search(name) and not names_a_file:
            learn(value)


def redact(text: str) -> str:
    """Return the text with all known secrets and all passwords in URLs masked."""
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, MASK)
    for end, pattern in list(_ends.items()):
        text = re.sub(pattern, MASK, text) if end in text else text
    if "://" in text:
        text = _SIGNED_QUERY.sub(rf"\1{MASK}", _USER_INFO.sub(f"://{MASK}@", text))
    return text


def withhold_credentials_of(static_index: str, command: str) -> None:
    """Count the variables that this destination's settings need as upload credentials from now on."""
    programs = re.findall(r"[\w-]+", command)
    if static_index.startswith("s3://") or "aws" in programs:
        _withheld.update(_AWS_CREDENTIALS)
    if "gh" in programs:
        _withheld.update(("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"))
    _withheld.update(filter(_SECRET_NAME.search, re.findall(r"\$\{?(\w+)", command)))


def without_upload_credentials(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables without those that would allow an upload."""
    password = variables.get("TWINE_PASSWORD", "")
    return {
        name: value
        for name, value in variables.items()
        if not _UPLOAD_NAME.fullmatch(name)
        and name not in _withheld
        and not (len(password) >= _SHORTEST and (password in value or password in unquote(value)))
    }
