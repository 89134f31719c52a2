"""Declares no input, so it takes any object."""

from jr2_trio import Machine

machine = Machine("anything")
machine.final("done")
