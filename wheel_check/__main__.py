"""Runs the command line for `python -m wheel_check`."""

from wheel_check.cli import main

raise SystemExit(main())
