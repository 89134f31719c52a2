"""Bringing a cluster to what an Instance needs, and taking it away again. This runs on the user's machine."""
