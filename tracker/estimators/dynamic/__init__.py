"""The `dynamic_network` family."""
