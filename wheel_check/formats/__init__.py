"""Bytes to facts, with no opinions."""
