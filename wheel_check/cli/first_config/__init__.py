"""Makes the configuration that `init` writes, from what the project already says."""
