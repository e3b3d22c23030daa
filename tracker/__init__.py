"""Turns noisy sensor readings into calibrated beliefs."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracker.networks import Network


def load_network(path: str | PathLike[str]) -> "Network":
    """Reads a Bayesian network from a YAML, BIF, XMLBIF, Hugin or GeNIe file."""
    from tracker.networks.formats import read_network

    return read_network(Path(path))
