"""What the Orchestrator and the three programs agree on: wires, settings, and the rules that both sides apply."""
