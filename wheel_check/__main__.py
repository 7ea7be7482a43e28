from wheel_check.cli import main

raise SystemExit(main())
