"""The HTTP API's types."""
