"""Tells test code from a project's other code, by its path. Host and guest both use this one definition."""

# No `re` here: every Python process of the test environment imports this module when it starts.


def is_test_code(path: str) -> bool:
    """Return whether a relative path is in a folder of tests, or is named like a test module or a conftest."""
    *folders, name = path.split("/")
    if any(folder.strip("_") in ("test", "tests") for folder in folders):
        return True
    is_test_module = name.endswith(".py") and (name.startswith("test_") or name.endswith("_test.py"))
    return is_test_module or name in ("test.py", "tests.py", "conftest.py")


def is_test_helper(path: str) -> bool:
    """Return whether a relative path is named like support code for tests, as `testing` and `pytest_plugin` are.

    Unlike test code, such a module may be meant for the package's users.
    """
    return any(part.lstrip("_").startswith("test") or "pytest" in part for part in path.split("/"))
