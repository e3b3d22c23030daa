"""Network files: YAML, BIF, XMLBIF, Hugin `.net` and GeNIe `.xdsl`, gzipped or not."""

import gzip
from pathlib import Path

from tracker.base.files import file_errors
from tracker.errors import TrackerError
from tracker.networks.formats.bif import read_bif
from tracker.networks.formats.hugin import read_hugin
from tracker.networks.formats.source import read_bytes, refusal
from tracker.networks.formats.xml_files import read_xml
from tracker.networks.network import Network

__all__ = ["read_network", "write_network"]

_YAML = (".yaml", ".yml", ".json")
_READERS = {".bif": read_bif, ".net": read_hugin} | dict.fromkeys(
    (".xml", ".bifxml", ".xmlbif", ".xbif", ".xdsl"), read_xml
)
_OTHER_KINDS = {".oobn": "an object-oriented network", ".csv": "a table", ".jsonl": "a recording"}


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_network(path: str | Path) -> Network:
    """Reads a network in the format that the end of the file's name gives."""
    path = Path(path)
    if (suffix := _suffix(path)) in _YAML:
        from tracker.networks.formats.yaml_file import read_yaml

        return read_yaml(path)
    data = read_bytes(path)
    start = data[:100].lstrip(b"\xef\xbb\xbf \t\r\n")
    if kind := "a Markov network" if start.startswith(b"MARKOV") else _OTHER_KINDS.get(suffix):
        raise TrackerError(f"{path}: {refusal(kind)}")
    if suffix not in _READERS:
        raise TrackerError(
            f"{path}: cannot read a network from a {suffix or 'suffixless'} file; "
            "the formats are YAML (.yaml), BIF (.bif), XMLBIF (.xml, .bifxml), Hugin (.net) and GeNIe (.xdsl)"
        )
    # Weka and JavaBayes save XMLBIF as .bif.
    return read_xml(path, data) if start.startswith(b"<") else _READERS[suffix](path, data)


def write_network(network: Network, path: str | Path) -> None:
    """Writes YAML or BIF, as the end of the file's name says. Numbers keep every digit."""
    from tracker.networks.formats.writing import bif_text, yaml_text

    path = Path(path)
    if (suffix := _suffix(path)) not in (".yaml", ".yml", ".bif"):
        raise TrackerError(f"{path}: a network is written as .yaml or .bif, with or without .gz")
    data = (bif_text if suffix == ".bif" else yaml_text)(network).encode()
    with file_errors(path):
        path.write_bytes(gzip.compress(data, mtime=0) if path.suffix.lower() == ".gz" else data)
