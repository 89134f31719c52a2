"""The Effector: the one process that holds Effect secrets, and runs the Effects that need them."""
