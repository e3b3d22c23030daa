"""One config as several engines."""
