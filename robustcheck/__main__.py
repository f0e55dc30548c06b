"""`python -m robustcheck`."""

from robustcheck.cli import main

raise SystemExit(main())
