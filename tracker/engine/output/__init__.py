"""From a belief to the events that subscribers get."""
