"""Repair: grafts libraries and sets the platform tag."""
