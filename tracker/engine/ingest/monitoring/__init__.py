"""Watches each input of each entity for the faults of real sensors, whatever the model's family."""
