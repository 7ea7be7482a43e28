"""Editing pages, and what `keep` removes."""

from contextlib import suppress
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wheel_check.stages.publish.static.keep import expired
from wheel_check.stages.publish.static.listing import Listing
from wheel_check.util.errors import FormatError

PIECES = [
    "<a href='x.whl'>",
    '<A HREF="../y%2B.whl#a">',
    "<a>",
    "</a>",
    "<br>",
    "\n",
    "\r\n",
    "\x0c",
    "é",
    "&amp;",
    "<p>",
]
PIECES += ["</body>", "</html>", "<!--", "-->", "<script>", "</script>", "<a href='//['>", "<", '"', "<![x", "<title>"]
pages = st.lists(st.sampled_from(PIECES), max_size=12).map(lambda parts: "".join(parts).encode())
names = st.text(st.characters(codec="utf-8", exclude_characters="/\0"), min_size=1).filter(
    lambda name: name != "index.html"
)


@settings(max_examples=60)
@given(pages, names, st.text(st.characters(codec="utf-8", exclude_categories=["Cc", "Cn"])))
def test_a_link_can_be_added_to_any_accepted_page_and_removed_again(page, name, value):
    with suppress(FormatError):
        old = Listing(page)
        link = {"href": quote(f"{name}.tar.gz"), "title": value}
        new = Listing(old.edited(put={f"{name}.tar.gz": link}, removing=[name]))
        assert (new.links, new.removing) == (old.links | {f"{name}.tar.gz": link}, {name})
        assert new.edited(put={}, drop=[f"{name}.tar.gz"]) == page
        assert Listing(old.edited(put={}, drop=["x.whl"])).links.keys() == old.links.keys() - {"x.whl"}


@pytest.mark.parametrize(
    ("published", "removed"),
    [
        ("1.0.dev9 1.0.dev10 1.0.dev8", "1.0.dev8 1.0.dev9"),
        ("1.dev1+cpu 1.dev1+cu130 1.dev2+cpu", "1.dev1+cpu"),
        ("1.dev1+cu130.gabc1234 1.dev1+cpu.gabc1234 1.dev2+cu130.g0123def", "1.dev1+cu130.gabc1234"),
        ("1.dev0+fedcba9 1.dev0+1234567 1.dev0+abcdef0", "1.dev0+fedcba9 1.dev0+1234567"),
        ("1+cpu.2026.12.31 1+cpu.2027.1.1 1+git20270101 1+git20270102", "1+cpu.2026.12.31 1+git20270101"),
        ("1.dev1+rocm7.1 1.dev2+rocm7.2 1.dev1+gfx942 1.dev2+gfx90a", ""),
        ("1rc1 1rc2.dev1 1rc2.dev2 1a1", "1rc2.dev1 1a1"),
    ],
)
def test_which_nightlies_go(published, removed):
    def files(versions):
        return [f"demo-{version}-{tag}-none-any.whl" for version in versions.split() for tag in ("py2", "py3")]

    channels = dict.fromkeys(files(published), "nightly")
    newest = [name for name in channels if name not in files(removed)]
    assert expired(channels, 1, newest) == set(files(removed))
    assert expired(channels, 1, files(published)[::2]) == set()
    assert expired(channels, 1, files("9.dev1+other")) == set()
    assert expired(channels | dict.fromkeys(files(published)[::2], "stable"), 1, newest) == set()


@pytest.mark.parametrize(
    ("last_night", "is_removed"),
    [
        ("cp312-cp312-manylinux_2_17_x86_64", True),
        ("cp310-abi3-manylinux_2_28_x86_64", True),
        ("cp311-cp311-manylinux_2_28_x86_64", False),
        ("cp312-cp312-manylinux_2_28_aarch64", False),
    ],
)
def test_a_python_or_platform_whose_cell_fails_keeps_its_last_wheel(last_night, is_removed):
    first, second = (f"demo-1.dev{night}+cu130-{last_night}.whl" for night in (1, 2))
    tonight = "demo-1.dev3+cu130-cp312-cp312-manylinux_2_28_x86_64.whl"
    removed = expired(dict.fromkeys([first, second, tonight], "nightly"), 1, [tonight])
    assert removed == ({first, second} if is_removed else {first})
