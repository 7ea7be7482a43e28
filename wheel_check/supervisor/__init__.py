"""Schedules and watches pytest processes from outside."""
