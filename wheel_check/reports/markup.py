"""Builds HTML and XML from parts. Every string is escaped, so text can never turn into markup."""

import html

from wheel_check.util.text import printable


class Markup(str):
    """Text that is markup already."""


def element(tag: str, /, *children: str, **attributes: object) -> Markup:
    """Return an element with escaped children and attributes. `class_` is written as `class`."""
    stated = "".join(f' {name.rstrip("_")}="{_escape(str(value))}"' for name, value in attributes.items())
    inner = "".join(child if isinstance(child, Markup) else _escape(child) for child in children)
    return Markup(f"<{tag}{stated}>{inner}</{tag}>")


def _escape(text: str) -> str:
    return html.escape(text if text.isprintable() else printable(text))
