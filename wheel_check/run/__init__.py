"""One run: its options, its folder, its record and its findings, and how several runs are merged."""
