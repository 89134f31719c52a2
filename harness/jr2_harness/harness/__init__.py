"""The Harness: the program that holds conversations, calls the model and runs its tools."""
