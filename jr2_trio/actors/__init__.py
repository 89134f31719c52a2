"""What a state runs: a Turn, each kind of Effect, a Workspace."""
