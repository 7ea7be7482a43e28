"""General helpers: processes, logs, secrets, errors, terminal output and safe file removal."""
