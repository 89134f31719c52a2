"""The cache agent: one on each Sandbox node, keeping the bare clones that its pods borrow from."""
