"""What a sensor or a process is, apart from any filter."""
