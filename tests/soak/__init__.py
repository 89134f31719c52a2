"""Kills real processes at random moments under load, and counts what the world saw: `python -m tests.soak`."""
