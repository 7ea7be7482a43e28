"""Keeps secrets out of logs and reports, and upload credentials out of child processes."""

import binascii
import json
import os
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, quote_plus, unquote

MASK = "****"
_SHORTEST = 6  # masking shorter values, such as "1" or "true", would garble ordinary text
_SHORTEST_END = 3  # of a secret that is shortened with "..."; two characters would often match by chance
_SECRET_NAME = re.compile(
    r"SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|APIKEY|(TOKEN|(^|_)(KEYS?|PASS|PAT|AUTH|JWT))(\d|_|$)|_PWD$", re.I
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
_ends: dict[str, str] = {}  # the start or end of a long token -> a pattern for the word that has it


def learn(*values: str) -> None:
    """Remember these values as secrets to mask."""
    for value in values:
        if len(value) < _SHORTEST:
            continue
        # Logs are masked line by line, so each line of a long key is a secret too.
        _known.update(form for form in (value, *value.splitlines(), *_encodings(value)) if len(form) >= _SHORTEST)
        if re.fullmatch(r"[\w+/=.-]{20,}", value):  # a diff or a table may show just one end
            _ends[value[:10]] = rf"{re.escape(value[:10])}[\w+/=-]*"
            _ends[value[-10:]] = rf"[\w+/=-]{{0,500}}{re.escape(value[-10:])}"


def _encodings(value: str) -> Iterator[str]:
    """Yield a value as it appears in a URL, a traceback, JSON and base64, such as that of an Authorization header."""
    data = value.encode(errors="replace")
    yield from (quote(data, safe=""), quote(data), quote_plus(data))
    yield from (repr(value)[1:-1], repr(data)[2:-1], json.dumps(value)[1:-1])
    for before in range(3):  # only the characters that do not depend on the bytes around the value
        encoded = binascii.b2a_base64(bytes(before) + data).decode()
        yield encoded[(before * 4 + 2) // 3 : (before + len(data)) * 4 // 3]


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
    known = sorted(_known, key=len, reverse=True)
    for secret in known:
        text = text.replace(secret, MASK)
    for end, pattern in list(_ends.items()):
        text = re.sub(pattern, MASK, text) if end in text else text
    if "://" in text:
        text = _SIGNED_QUERY.sub(rf"\1{MASK}", _USER_INFO.sub(f"://{MASK}@", text))
    return _mask_shortened(text, known) if known and "..." in text else text


def _mask_shortened(text: str, known: list[str]) -> str:
    """Mask the start of a secret before "...", and its end after. pytest and others shorten values in this way."""
    parts = re.split(r"(\.{3,})", text)
    backwards = [secret[::-1] for secret in known]
    for dots in range(1, len(parts), 2):
        parts[dots - 1] = _mask_cut_secret(parts[dots - 1], known)
        parts[dots + 1] = _mask_cut_secret(parts[dots + 1][::-1], backwards)[::-1]
    return "".join(parts)


def _mask_cut_secret(text: str, known: list[str]) -> str:
    """Mask the longest end of the text with which a secret starts. A short one must be a word of its own."""
    first = len(text)
    for secret in known:
        start = max(0, len(text) - len(secret)) - 1
        while 0 <= (start := text.find(secret[:_SHORTEST_END], start + 1)) < first:
            is_distinct = len(text) - start >= _SHORTEST or not text[start - 1 : start].isalnum()
            if is_distinct and secret.startswith(text[start:]):
                first = start
    return text[:first] + MASK if first < len(text) else text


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
