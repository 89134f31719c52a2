"""The Machines that ship with jr2."""
