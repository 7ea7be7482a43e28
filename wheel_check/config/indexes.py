"""Recognizes the public indexes that `publish.repository` can name."""

from urllib.parse import urlsplit


def known_indexes() -> dict[str, tuple[str, str]]:
    """Return the upload URL and the site's URL of each, as twine has them."""
    from twine import repository, utils  # slow to import, and most commands never get here

    return {
        "pypi": (utils.DEFAULT_REPOSITORY, repository.WAREHOUSE_WEB),
        "testpypi": (utils.TEST_REPOSITORY, repository.TEST_WAREHOUSE),
    }


def is_pypi(url: str) -> bool:
    """Return whether a URL is on one of the hosts of PyPI or TestPyPI."""
    host = urlsplit(url).hostname or ""
    if "pypi" not in host:  # the usual case, which needs no import
        return False
    return any(host == urlsplit(known).hostname for urls in known_indexes().values() for known in urls)
