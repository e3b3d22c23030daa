"""From a message to checked readings, each with its entity and its time."""
