"""Network files."""

from pathlib import Path

from tracker.networks.formats.bif import read_bif
from tracker.networks.formats.source import read_bytes
from tracker.networks.network import Network


def read_network(path: str | Path) -> Network:
    return read_bif(Path(path), read_bytes(Path(path)))
