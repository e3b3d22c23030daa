"""Files that may hold patient data."""

from pathlib import Path


def make_private(path: Path) -> None:
    """Readies a file for writing, so that only its owner can ever read it. Pipes and devices are left."""
    if not path.exists():
        path.touch(0o600)
    elif path.is_file():
        path.chmod(0o600)
