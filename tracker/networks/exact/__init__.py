"""Exact inference over discrete variables: junction tree, variable elimination and enumeration."""
