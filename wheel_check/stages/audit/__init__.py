"""Audit: checks the files without running them. Each module has one group of rules and their checks."""
