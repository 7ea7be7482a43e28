"""Tells test code from a project's other code, by its path. Host and guest both use this one definition."""

import re

_TEST_CODE = re.compile(r"(^|/)(_*tests?_*/|(tests?|conftest|test_[^/]*|[^/]*_test)\.py$)")


def is_test_code(path: str) -> bool:
    """Return whether a relative path is in a folder of tests, or is named like a test module or a conftest."""
    return _TEST_CODE.search(path) is not None
