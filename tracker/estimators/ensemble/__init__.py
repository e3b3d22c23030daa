"""The `ensemble` family."""
