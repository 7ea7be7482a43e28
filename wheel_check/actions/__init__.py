"""The commands that are not stages. Each has `main`, which returns the exit status."""
