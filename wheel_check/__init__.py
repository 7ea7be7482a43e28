"""One pipeline for pull requests and nightlies: build, repair, audit, smoke, test, publish."""

__version__ = "0.2.0"
