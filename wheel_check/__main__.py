import sys

from wheel_check.cli import main

if not sys.flags.safe_path:
    sys.path.append(sys.path.pop(0))  # so that a project's own build.py cannot hide PyPA's `build`
raise SystemExit(main())
