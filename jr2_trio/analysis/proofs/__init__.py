"""Searching all that a Machine can do: to prove its rules, and to warn of what it does in vain."""
