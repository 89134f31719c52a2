"""The compiled chart and the pure step: no I/O, no Trio, no clock."""
