from hypothesis import given, settings
from hypothesis import strategies as st
from support import audit, make_wheel

from wheel_check.formats.metadata import Metadata, with_identity

fields = st.sampled_from(
    [
        "Summary",
        "Requires-Dist",
        "Project-URL",
        "Author-email",
        "Classifier",
        "License-File",
        "Requires-Python",
        "Home-page",
        "Version",
        "X",
    ]
)


@settings(max_examples=100)
@given(st.lists(st.tuples(fields, st.text("ab@:/ ,;<>=[]\"'.1*\n\0é", max_size=16)), max_size=3))
def test_any_metadata_gives_findings_and_no_traceback(lines):
    result = audit(make_wheel(metadata="".join(f"{name}: {value}\n" for name, value in lines)), pypi=True)
    assert result.status == bool(result.errors)


def test_a_new_identity_reaches_extras_but_not_the_description():
    text = b"Name: My.Demo\r\nVersion: 1\r\nRequires-Dist: my-demo[a]\r\nRequires-Dist: my-demo2\r\n\r\nVersion: 1\n"
    metadata = Metadata(with_identity(text, "new", "2"))
    assert metadata.name == "new"
    assert metadata.version == "2"
    assert metadata.raw["description"] == "Version: 1\n"
    assert metadata.raw["requires_dist"] == ["new[a]", "my-demo2"]
