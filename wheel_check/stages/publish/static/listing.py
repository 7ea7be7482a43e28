"""Reads and edits one page of a static index. An edit leaves all other bytes as they are, whoever wrote them."""

import html
import re
from collections.abc import Collection, Iterable, Mapping
from html.parser import HTMLParser
from itertools import accumulate
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from wheel_check.util.errors import FormatError

Attributes = dict[str, str | None]
_REMOVING = "wheel-check is removing "
_LINE_END = re.compile(r"(?i)(\s*<br\s*/?>)?[ \t]*\r?\n?")
_NEW_PAGE = """<!DOCTYPE html>
<html>
<head>
<meta charset="utf-8">
<meta name="pypi:repository-version" content="1.0">
<title>{title}</title>
</head>
<body>
</body>
</html>
"""


class _Span(NamedTuple):
    """Where a link, or a note about a removal, is in the page."""

    start: int
    end: int
    name: str | None  # None for a note


class Listing(HTMLParser):
    """A page's links by the name that each leads to, in order, and the files that it notes as being removed.

    Raises `FormatError` for a page that links cannot be added to.
    """

    def __init__(self, data: bytes) -> None:
        super().__init__()
        self.links: dict[str, Attributes] = {}
        self.removing: set[str] = set()
        self._text = data.decode(errors="surrogateescape")
        if "\0" in self._text or self._text.lstrip().startswith(("{", "[")):
            raise FormatError("it is not plain HTML")
        self._line_starts = [0, *accumulate(len(line) + 1 for line in self._text.split("\n"))]
        self._spans: list[_Span] = []
        self._is_in_link = False
        self._end: int | None = None  # where new links go
        try:
            self.feed(self._text)
        except AssertionError as error:  # this is how the parser reports a malformed declaration
            raise FormatError(str(error)) from None
        if self._end is None and (self.cdata_elem or "<" in self.rawdata):
            raise FormatError("it is cut off")

    @classmethod
    def new(cls, title: str) -> "Listing":
        """Return a page with no links."""
        return cls(_NEW_PAGE.format(title=html.escape(title)).encode())

    def edited(
        self, *, put: Mapping[str, Attributes], drop: Collection[str] = (), removing: Iterable[str] = ()
    ) -> bytes:
        """Return the page with the links of `put` at its end, without those of `drop`, and with these notes only."""
        end = len(self._text) if self._end is None else self._end
        lines = [_link(name, attributes) for name, attributes in put.items()]
        lines += [f"<!-- {_REMOVING}{quote(name)} -->\n" for name in sorted(removing)]
        edits = [(end, end, "".join(lines))]
        for span in self._spans:
            if span.name is None or span.name in put or span.name in drop:
                line_end = _LINE_END.match(self._text, span.end)
                edits.append((span.start, line_end.end() if line_end else span.end, ""))
        parts, position = [], 0
        for start, stop, new in sorted(edits):
            parts += [self._text[position:start], new]
            position = max(position, stop)
        return "".join([*parts, self._text[position:]]).encode(errors="surrogateescape")

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        """Note a link."""
        attributes = dict(attrs)
        href = attributes.get("href")
        if tag == "base" and href:
            raise FormatError("its <base> element would make new links lead elsewhere")
        if tag != "a":
            return
        name = _last_part(href or "")
        self._is_in_link = bool(name)
        if name:
            self.links[name] = attributes
            start = self._position()
            self._spans.append(_Span(start, start + len(self.get_starttag_text() or ""), name))

    def handle_endtag(self, tag: str) -> None:
        """Note the end of a link, or of the body."""
        if tag == "a" and self._is_in_link:
            self._spans[-1] = self._spans[-1]._replace(end=self._text.index(">", self._position()) + 1)
            self._is_in_link = False
        elif tag in ("body", "html") and self._end is None:
            self._end, self._is_in_link = self._position(), False

    def handle_comment(self, data: str) -> None:
        """Note a file that is being removed."""
        if data.startswith(f" {_REMOVING}"):
            self.removing.add(unquote(data.strip().removeprefix(_REMOVING)))
            self._spans.append(_Span(self._position(), self._text.index(">", self._position()) + 1, None))
            self._is_in_link = False

    def _position(self) -> int:
        line, column = self.getpos()
        return self._line_starts[line - 1] + column


def _last_part(href: str) -> str:
    """Return the name of the file or folder that a link leads to, or "" for a malformed link."""
    try:
        return unquote(urlsplit(href).path.removesuffix("/index.html").rstrip("/").rpartition("/")[2])
    except ValueError:
        return ""


def _link(text: str, attributes: Attributes) -> str:
    written = "".join(f' {name}="{html.escape(value or "")}"' for name, value in attributes.items())
    return f"<a{written}>{html.escape(text)}</a><br>\n"
