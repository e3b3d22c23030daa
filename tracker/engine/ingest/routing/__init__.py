"""Reads devices' own topics and payloads, as the `routes` of a config describe them."""
