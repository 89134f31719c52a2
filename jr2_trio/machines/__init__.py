"""The Machines that ship with jr2, one module each."""
