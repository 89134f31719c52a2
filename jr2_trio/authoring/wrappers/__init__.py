"""What makes one Machine of another: a Workspace, a pool, an Open body, a customized copy."""
