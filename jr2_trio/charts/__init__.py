"""Charts: statecharts that are only data."""
