"""The kinds of Effect, one module for each."""
