"""Finds a given day's date in files, in the forms that build scripts write."""

import re
import zipfile
from collections.abc import Iterable, Iterator
from datetime import date
from pathlib import Path
from typing import IO

_FORMS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%m/%d/%y", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y")
_FORMS_WITH_MONTH = ("%b %e %Y", "%b %d %Y", "%b %-d, %Y", "%b %d, %Y", "%-d %b %Y", "%d %b %Y")
_CHUNK = 4 << 20
_OVERLAP = 32  # longer than any form


def spellings(days: Iterable[date]) -> set[str]:
    """Return the usual ways to write these days."""
    forms = [*_FORMS, *_FORMS_WITH_MONTH, *(form.replace("%b", "%B") for form in _FORMS_WITH_MONTH)]
    return {day.strftime(form) for day in days for form in forms}


def dates_in_file(file: IO[bytes], wanted: set[str]) -> set[str]:
    """Return the spellings that are in a file, other than as part of a longer number."""
    found: set[str] = set()
    data, is_last = b" ", False
    while not is_last:
        chunk = file.read(_CHUNK)
        data, is_last = data[-_OVERLAP:] + (chunk or b" "), not chunk
        candidates = (text for text in wanted if text.encode() in data)
        found.update(text for text in candidates if re.search(rb"\D%s\D" % re.escape(text.encode()), data))
    return found


def dates_in_wheel(path: Path, wanted: set[str]) -> Iterator[tuple[str, set[str]]]:
    """Yield each member that has some of these spellings, and those that it has."""
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                if found := dates_in_file(file, wanted):
                    yield member, found
