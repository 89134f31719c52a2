"""Driving a Turn with another coding agent, over the Agent Client Protocol. `driver` says how the parts fit."""
