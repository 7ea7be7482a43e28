"""The parts of the build and repair stages."""
