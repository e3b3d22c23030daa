"""Arithmetic that users write: parsed to a graph, differentiated there, and run from a tape."""
