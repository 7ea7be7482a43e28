"""Build: makes the wheel from a clean snapshot of the source."""
