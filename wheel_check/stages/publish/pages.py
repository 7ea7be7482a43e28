"""Parses the pages of a simple index, in their JSON and HTML forms, and tells them from other pages."""

import json
import re
from collections.abc import Mapping
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urljoin, urlsplit

from packaging.utils import canonicalize_name

_DISTRIBUTIONS = (".whl", ".tar.gz", ".zip", ".tar.bz2", ".egg")


class Link(NamedTuple):
    """A file on a project's page."""

    url: str
    sha256: str  # empty if the page does not state it
    is_yanked: bool = False
    size: int | None = None  # in bytes, if it is known


Links = dict[str, Link]  # by file name


class Page(NamedTuple):
    """What a server answered with status 200."""

    url: str
    text: str
    is_json: bool

    def files_of(self, project: str) -> Links | None:
        """Return the files that the page lists, or None if it is not a project's page, such as a sign-in form."""
        if self.is_json:
            return _json_links(self.text, self.url)
        html = _Html(self.text, self.url)
        if any(_is_file_of(project, name) for name in html.links):
            return html.links
        if any(_is_file_of(project, word) for word in html.words):
            return None  # it has files, but not the links that a simple index must have
        says_only_its_name = {canonicalize_name(word) for word in html.words} <= {project}
        has_usual_heading = re.search(r"(?i)\b(links for|index of)\b", " ".join(html.words))
        return {} if (says_only_its_name or has_usual_heading) and not html.asks_for_password else None

    def is_project_list(self) -> bool:
        """Return whether this can be the start of an index's root page."""
        if self.is_json:
            return '"projects"' in self.text
        html = _Html(self.text, self.url)
        lists_only_files = bool(html.links) and all(name.lower().endswith(_DISTRIBUTIONS) for name in html.links)
        return not html.asks_for_password and not lists_only_files


def link_of(base: str, attributes: Mapping[str, str | None]) -> Link:
    """Return the link of an <a> element in the page at `base`."""
    parts = urlsplit(urljoin(base, attributes["href"]))
    sha256 = parse_qs(parts.fragment).get("sha256", [""])[0].lower()
    return Link(parts._replace(fragment="").geturl(), sha256, "data-yanked" in attributes)


def visible_text(html: str) -> str:
    """Return the words of a page, or of plain text, on one line."""
    return " ".join(_Html(html, "").words)


def _is_file_of(project: str, name: str) -> bool:
    return name.lower().endswith(_DISTRIBUTIONS) and canonicalize_name(name).startswith(f"{project}-")


def _json_links(text: str, base: str) -> Links | None:
    files = json.loads(text).get("files")
    if files is None:
        return None
    links = {}
    for file in files:
        sha256 = (file["hashes"].get("sha256") or "").lower()
        size = file["size"] if isinstance(file.get("size"), int) else None
        links[file["filename"]] = Link(urljoin(base, file["url"]), sha256, bool(file.get("yanked")), size)
    return links


class _Html(HTMLParser):
    """The links and the words of a page. `base` is its URL."""

    def __init__(self, text: str, base: str) -> None:
        super().__init__()
        self.links: Links = {}
        self.words: list[str] = []
        self.asks_for_password = False
        self._base = base
        self.feed(text)
        self.close()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = dict(attrs)
        if tag == "input" and values.get("type") == "password":
            self.asks_for_password = True
        if tag == "a" and self._base and values.get("href"):
            link = link_of(self._base, values)
            self.links[unquote(urlsplit(link.url).path.rpartition("/")[2])] = link

    def handle_data(self, data: str) -> None:
        if self.cdata_elem not in ("script", "style"):
            self.words += data.split()
