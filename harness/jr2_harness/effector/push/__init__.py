"""Pushing an Agent's commit from a repository that the Agent never touched."""
