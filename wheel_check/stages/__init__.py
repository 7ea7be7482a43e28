"""One folder for each stage, with its entry point (`stage.py`), its parts and its rules."""
