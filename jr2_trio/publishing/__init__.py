"""Assemblies and named Charts in a running Orchestrator. This uses only the runtime's facade."""
