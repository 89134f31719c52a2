"""The work in a Sandbox, kept outside it: captured at each checkpoint, then reviewed or exported from that copy."""
