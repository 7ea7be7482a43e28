from hypothesis import given
from hypothesis import strategies as st

from wheel_check.stages.publish.pages import Page


@given(st.lists(st.from_regex(r"x-[0-9]{1,5}\.1\.0(\+cu1)?\.whl", fullmatch=True), unique=True))
def test_simple_index_pages(names):
    page = "".join(
        f'<A data-x="&gt;" HREF="../f/{name.replace("+", "%2B")}?a=1&amp;b#sha256=AB">x</a>' for name in names
    )
    links = Page("http://127.0.0.1/simple/x/", page, is_json=False).files_of("x")
    assert {name: link.sha256 for name, link in links.items()} == dict.fromkeys(names, "ab")
