"""Starting, bounding and keeping track of the processes that the Harness and the Effector run."""
