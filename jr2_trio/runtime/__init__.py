"""The Orchestrator: each run's nursery tree, restore and feeds."""
