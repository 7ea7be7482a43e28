"""One module a stage. Each has `execute(run)`, which yields findings."""
