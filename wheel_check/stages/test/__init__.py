"""Test: runs pytest against the installed wheel, under a supervisor."""
