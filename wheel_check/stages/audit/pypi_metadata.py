"""What PyPI, or twine before it, refuses in a file's metadata."""

import email.utils
import io
import re
import sys
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import urlsplit

import packaging.metadata
from packaging.metadata import RawMetadata
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheel_check.formats.metadata import Metadata
from wheel_check.formats.policy import numbers
from wheel_check.run.findings import Finding, Rule

INVALID = Rule(
    "pypi-metadata",
    "error",
    "A metadata field is missing, repeated, malformed, too long, or newer than the Metadata-Version.",
    "Correct the field in pyproject.toml or setup.py.",
)
LOCAL_VERSION = Rule(
    "pypi-local-version",
    "error",
    "PyPI refuses versions with a local part, such as +cu128 or +g1a2b3c.",
    "Set `nightly.version` without one, or name another index under [publish].",
)
CLASSIFIER = Rule(
    "pypi-classifier",
    "error",
    "A classifier is unknown or deprecated. The list is that of the installed trove-classifiers.",
    "Correct or remove it. If it is a new one, upgrade trove-classifiers.",
)
DIRECT_URL = Rule(
    "pypi-direct-url",
    "error",
    "PyPI refuses requirements with a direct URL, even in an extra.",
    "Depend on a released version, or move it to a dependency group.",
)
DESCRIPTION = Rule(
    "pypi-description",
    "error",
    "The description does not render. With no content type it is read as reStructuredText.",
    "Correct the markup, or declare the content type.",
)
RESERVED_NAME = Rule(
    "pypi-reserved-name",
    "warning",
    "PyPI refuses a new project that is named like a module of the standard library.",
    "Choose another name, unless the project is already registered.",
)

# Addresses that are surely valid. They skip the import of email_validator, which makes the audit of a wheel such as
# torchvision's a tenth slower. The reserved top-level domains, such as "test", all have more than three letters.
_PLAIN_ADDRESS = re.compile(
    r"\w{1,20}([.+-]\w{1,20}){0,2}@([a-z0-9]{1,20}[.-]){0,2}[a-z0-9]{1,20}\.[a-z]{2,3}", re.ASCII
)
_VERSIONS = ("1.0", "1.1", "1.2", "2.1", "2.2", "2.3", "2.4", "2.5")


def as_sent(metadata: Metadata) -> RawMetadata:
    """Return the fields that PyPI gets: twine drops License-File before 2.4, and PyPI drops UNKNOWN."""
    raw = metadata.raw.copy()
    if numbers(raw.get("metadata_version", "")) < (2, 4):
        raw.pop("license_files", None)
    for key, value in metadata.raw.items():
        if value in ("UNKNOWN", "") and key not in ("name", "version"):
            del raw[key]  # type: ignore[misc]
    return raw


@lru_cache(maxsize=1)  # the audit calls this early, while other threads inflate the large members
def check(metadata: Metadata, where: str) -> list[Finding]:
    """Return what PyPI or twine would refuse in the metadata."""
    raw = as_sent(metadata)
    findings = [INVALID.at(where, fault) for fault in (*_standard_faults(metadata, raw), *_own_faults(raw))]
    if "+" in metadata.version:
        findings.append(LOCAL_VERSION.at(where, f"the version {metadata.version} has a local part"))
    if canonicalize_name(metadata.name) in {name.replace("_", "-").lower() for name in sys.stdlib_module_names}:
        findings.append(RESERVED_NAME.at(where, f"'{metadata.name}' is a module of the standard library"))
    findings += (DIRECT_URL.at(where, f"'{r}' has a direct URL") for r in metadata.requirements if r.url)
    return [*findings, *_other_requirements(raw, where), *_classifiers(raw, where), *_description(raw, where)]


def _standard_faults(metadata: Metadata, raw: RawMetadata) -> Iterator[str]:
    for key in metadata.unparsed:
        yield f"the field {key} is unknown, repeated or malformed, so twine will not send the file"
    try:
        packaging.metadata.Metadata.from_raw(raw)
    except ExceptionGroup as group:
        for error in group.exceptions:
            field = getattr(error, "field", "")
            yield str(error) if field in str(error).lower() else f"{field}: {error}"


def _own_faults(raw: RawMetadata) -> Iterator[str]:
    if (version := raw.get("metadata_version")) and version not in _VERSIONS:
        yield f"PyPI does not support Metadata-Version {version}"
    if len(summary := raw.get("summary", "")) > 512:
        yield f"Summary has {len(summary)} characters; the limit is 512"
    if raw.get("license") and raw.get("license_expression"):
        yield "License and License-Expression cannot both be given"
    for field, value in (("Author", raw.get("author_email")), ("Maintainer", raw.get("maintainer_email"))):
        address = email.utils.parseaddr(value or "")[1]
        if address and (fault := _address_fault(address)):
            yield f"{field}-email '{address}' is invalid: {fault}"
    urls = {"Home-page": raw.get("home_page"), "Download-URL": raw.get("download_url")}
    for label, address in raw.get("project_urls", {}).items():
        urls[f"Project-URL {label}"] = address
        if not 0 < len(label) <= 32:
            yield f"the Project-URL label '{label}' must have 1 to 32 characters"
    for field, url in urls.items():
        if url is not None and not _is_web_address(url):
            yield f"{field} '{url}' is not an http or https URL"


def _address_fault(address: str) -> str:
    if _PLAIN_ADDRESS.fullmatch(address):
        return ""
    import email_validator

    try:
        email_validator.validate_email(address, check_deliverability=False)
    except email_validator.EmailNotValidError as error:
        return str(error)
    return ""


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and " " not in parts.netloc


def _other_requirements(raw: RawMetadata, where: str) -> Iterator[Finding]:
    for line in (*raw.get("provides_dist", ()), *raw.get("obsoletes_dist", ())):
        try:
            if Requirement(line).url:
                yield DIRECT_URL.at(where, f"'{line}' has a direct URL")
        except InvalidRequirement:
            yield INVALID.at(where, f"Provides-Dist or Obsoletes-Dist '{line}' is not a requirement")


def _classifiers(raw: RawMetadata, where: str) -> Iterator[Finding]:
    import trove_classifiers

    for classifier in raw.get("classifiers", ()):
        if classifier not in trove_classifiers.classifiers:
            state = "deprecated" if classifier in trove_classifiers.deprecated_classifiers else "unknown"
            yield CLASSIFIER.at(where, f"the classifier '{classifier}' is {state}")


def _description(raw: RawMetadata, where: str) -> Iterator[Finding]:
    kind = raw.get("description_content_type", "text/x-rst").partition(";")[0].strip().lower()
    if kind == "text/x-rst" and (text := raw.get("description")):  # Markdown and plain text always render
        import readme_renderer.rst

        complaints = io.StringIO()
        if readme_renderer.rst.render(text, stream=complaints) is None:
            cause = complaints.getvalue().strip().partition("\n")[0].replace("<string>:", "line ")
            yield DESCRIPTION.at(where, f"the description is not valid reStructuredText: {cause}")
