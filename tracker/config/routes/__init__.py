"""The settings of `routes`, which say where in a device's own message each value is."""
