"""Smoke: imports and loads all of the wheel in a clean environment."""
