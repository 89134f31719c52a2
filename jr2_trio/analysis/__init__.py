"""What can be learnt from a compiled chart without running it."""
