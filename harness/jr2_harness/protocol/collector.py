"""The garbage collector's settings, for each process that jr2 owns. An embedded Orchestrator leaves them alone."""

THRESHOLDS = (50_000, 20, 100)
"""At Python's own, collections take a tenth of a command's start, and stall a server's runs often."""
