"""Reads a network from a YAML file."""

from collections.abc import Mapping
from pathlib import Path

from tracker.base.documents import Document
from tracker.errors import TrackerError
from tracker.networks.formats.source import read_bytes, refusal
from tracker.networks.formats.spec import NetworkSpec
from tracker.networks.network import Network

_OTHER_KINDS = {
    "models": "a tracker config",
    "family": "a model for a tracker config",
    "transition": "a dynamic network",
    "decide": "a decision tree",
    "decision": "a decision tree",
    "options": "a decision tree",
}


def read_yaml(path: Path) -> Network:
    """The network in a YAML file. A file that holds another kind of model is refused as such."""
    document = Document(path, read_bytes)
    for key, kind in _OTHER_KINDS.items():
        if isinstance(document.data, Mapping) and key in document.data:
            raise TrackerError(document.describe(refusal(kind), (key,)))
    return document.validate(NetworkSpec).build()
