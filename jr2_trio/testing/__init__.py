"""Tools for testing Workflows."""
