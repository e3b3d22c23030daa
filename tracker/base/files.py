"""Reading files that may be gzipped, and writing files that may exist or hold patient data."""

import gzip
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

from tracker.errors import TrackerError

JSON_START = re.compile(r"""\s*(\{\s*["}]|\[\s*[\[{\]])""")
"""How JSON records begin, unlike a header such as `[time],[temp]` or a stamp such as `[12:00:01]`."""


@contextmanager
def file_errors(path: Path) -> Iterator[None]:
    """Turns what goes wrong with this file into a `TrackerError` that names it."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise TrackerError(f"{path}: the gzip file is damaged or cut short ({error})") from None
    except OSError as error:
        raise TrackerError(f"{path}: {error.strerror}") from None


@contextmanager
def open_unzipped(path: Path) -> Iterator[BufferedIOBase]:
    """A file or a pipe to read, unpacked if its content is gzip, whatever its name."""
    with file_errors(path), path.open("rb") as file:
        yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file


def read_unzipped(path: Path, limit: int, too_large: str) -> bytes:
    """The unpacked content. Past `limit` bytes, reading stops with the message `too_large`."""
    data = bytearray()
    with open_unzipped(path) as file:
        while block := file.read(1 << 20):
            data += block
            if len(data) > limit:
                raise TrackerError(f"{path}: {too_large}")
    return bytes(data)


def write_texts(texts: Mapping[Path, str]) -> None:
    """Writes each file in UTF-8, making its folder if need be."""
    try:
        for path, text in texts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise TrackerError(f"{error.filename}: {error.strerror}") from None


def make_private(path: Path) -> None:
    """Readies a file for writing, so that only its owner can ever read it. Pipes and devices are left."""
    if not path.exists():
        path.touch(0o600)
    elif path.is_file():
        path.chmod(0o600)
