"""The parts of the smoke stage: planning the steps, running them, and reading what they found."""
