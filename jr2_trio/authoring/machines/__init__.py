"""Machines, their states and events, and how they compile to a chart."""
