"""The Custodian: the one process beside an Agent that holds keys, and its only way out."""
