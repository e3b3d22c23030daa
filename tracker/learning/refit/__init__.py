"""Refits the numbers of a given `hmm` or `room` by expectation-maximisation, and keeps its design."""
