"""Arithmetic that several families share, and the means to compile it."""
