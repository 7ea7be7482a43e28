"""Publish: rehearses the upload, and performs it for `upload` and `release`."""
