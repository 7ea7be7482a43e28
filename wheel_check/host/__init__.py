"""The machine that runs the pipeline: its sources, Pythons, compilers and GPUs."""
