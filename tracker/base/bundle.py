"""A config's files in one piece, so that it can be loaded again after an edit, or on another machine.

A bundle never holds code, since whoever can write to a store must not thereby run a program.
"""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory
from weakref import WeakValueDictionary

import msgspec

from tracker.base.files import file_errors
from tracker.base.packing import pack, unpacker
from tracker.errors import TrackerError

MAX_BYTES = 128 * 2**20


class _Contents(msgspec.Struct, array_like=True):
    """A place is a folder's number and a name, as in `0/tracker.yaml`."""

    files: dict[str, bytes] = {}
    """By place, with the config itself first."""
    links: dict[str, str] = {}
    """From a folder's number and a path as it is written there, to the file's place."""


class Recording:
    """The files that are found while one config loads."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._contents = _Contents()
        self._folders: dict[Path, int] = {}
        self._paths: dict[str, Path] = {}
        self._bytes = 0
        self.whole = root.is_file()
        """False once the config needs something that a bundle does not hold."""
        self.add(root.parent, root.name)

    def add(self, folder: Path, written: str) -> None:
        if not (self.whole and (path := folder / written).is_file()):
            return
        place = self._contents.links[self._place(folder, written)] = self._place(path.parent, path.name)
        if place not in self._paths:
            self._paths[place] = path
            with file_errors(path):
                self._bytes += path.stat().st_size
                self.whole = self._bytes <= MAX_BYTES
                self._contents.files[place] = path.read_bytes() if self.whole else b""

    def bundle(self) -> bytes:
        """Empty unless it is whole. Raises if a file is no longer what was loaded."""
        for place, path in self._paths.items() if self.whole else ():
            with file_errors(path):
                if path.read_bytes() != self._contents.files[place]:
                    raise TrackerError(f"{path}: it changed while it was being read; try again")
        return zlib.compress(pack(self._contents), 1) if self.whole else b""

    def _place(self, folder: Path, name: str) -> str:
        return f"{self._folders.setdefault(folder.resolve(), len(self._folders))}/{name}"


class Unpacked:
    """A bundle's files in a temporary folder, which lasts as long as this does."""

    def __init__(self, bundle: bytes) -> None:
        try:
            self._temporary = TemporaryDirectory(prefix="tracker-config-")
        except OSError as error:
            raise TrackerError(f"there is no temporary folder to unpack it in ({error})") from None
        self._folder = Path(self._temporary.name)
        try:
            contents: _Contents = unpacker(_Contents).decode(zlib.decompress(bundle))
            if not all(re.fullmatch(r"\d+/(?!\.\.?\Z)[^/\\\0]+", place) for place in contents.files):
                raise ValueError("a file is out of place")
            self._links = {link: place for link, place in contents.links.items() if place in contents.files}
            self.root = self._folder / next(iter(contents.files), "missing")
        except (zlib.error, msgspec.DecodeError, ValueError) as error:
            raise TrackerError(f"the stored config is damaged ({error})") from None
        for place, content in contents.files.items():
            with file_errors(path := self._folder / place):
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(content)
        _unpacked[self._folder] = self

    def find(self, folder: Path, written: str) -> Path:
        return self._folder / self._links.get(f"{folder.name}/{written}", "missing")


_recording: ContextVar[Recording | None] = ContextVar("recording", default=None)
_unpacked: WeakValueDictionary[Path, Unpacked] = WeakValueDictionary()


@contextmanager
def recording(root: Path) -> Iterator[Recording]:
    """Notes each file that `locate` finds during the block."""
    token = _recording.set(recorded := Recording(root))
    try:
        yield recorded
    finally:
        _recording.reset(token)


def locate(folder: Path, written: str) -> Path:
    """The file that a document in `folder` names."""
    if unpacked := _unpacked.get(folder.parent):
        return unpacked.find(folder, written)
    if recorded := _recording.get():
        recorded.add(folder, written)
    return folder / written


def not_bundled(path: Path) -> Path:
    """Marks a file as code."""
    if path.parent.parent in _unpacked:
        raise ValueError("a stored config cannot bring code with it")
    if recorded := _recording.get():
        recorded.whole = False
    return path
