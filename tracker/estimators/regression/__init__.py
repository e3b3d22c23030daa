"""The `regression` family."""
