"""The rules and set-up that more than one stage needs."""
