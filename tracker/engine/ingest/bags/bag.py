"""A bag of one file or several, as a stream of messages."""

import re
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import zstandard

from tracker.base.documents import Document
from tracker.base.files import file_errors, open_unzipped
from tracker.engine.ingest.bags.decoding import decoder
from tracker.engine.ingest.bags.formats import (
    BAG_ENDING,
    MCAP,
    METADATA,
    ROS1,
    SQLITE,
    ZSTD,
    Channel,
    Storage,
)
from tracker.engine.ingest.bags.mcap_file import McapStorage
from tracker.engine.ingest.bags.ros1 import Ros1Storage
from tracker.engine.ingest.bags.sqlite_file import SqliteStorage
from tracker.engine.messages import Message
from tracker.errors import TrackerError

_GZIP = b"\x1f\x8b"


class Bag:
    """Its files are open one at a time, since a long recording is split into thousands.

    The last stays open on `stack`, since opening one may mean unpacking or searching it.
    """

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self._stack = stack.enter_context(ExitStack())
        self._opened: dict[Path, Storage] = {}
        self.path = path = path.parent if path.name == METADATA else path
        self._files = _files_in(path) if path.is_dir() else [path]
        found: dict[tuple[str, str], Channel] = {}
        failures = []
        for file in self._files:
            try:
                found |= {(channel.topic, channel.type): channel for channel in self._storage(file).channels}
            except TrackerError as error:
                failures.append(error)
        if len(failures) == len(self._files):
            raise failures[0]
        self.channels = [found[key] for key in sorted(found)]

    def messages(self, topics: Collection[str], files: int | None = None) -> Iterator[Message | TrackerError]:
        """Those of some topics in the first `files`, and an error for each part that cannot be read.

        A second call ends the first.
        """
        decoders: dict[Channel, Callable[[bytes], bytes] | None] = {}
        for file in self._files[:files]:
            try:
                yield from _read(file, self._storage(file), topics, decoders)
            except TrackerError as error:
                yield error

    def _storage(self, file: Path) -> Storage:
        if file not in self._opened:
            self._stack.close()
            self._opened.clear()
            self._opened[file] = self._stack.enter_context(_open(file))
        return self._opened[file]


def _read(
    path: Path,
    storage: Storage,
    topics: Collection[str],
    decoders: dict[Channel, Callable[[bytes], bytes] | None],
) -> Iterator[Message | TrackerError]:
    count = 0
    try:
        for time, channel, data in storage.records(topics):
            count += 1
            if channel not in decoders:
                try:
                    decoders[channel] = decoder(channel)
                except ValueError as error:
                    decoders[channel] = None
                    yield TrackerError(f"{path}: all of {channel.topic}, since {error}")
            if decode := decoders[channel]:
                try:
                    packed = channel.encoding == "cdr" and data.startswith(ZSTD)
                    yield Message(
                        channel.topic, decode(zstandard.decompress(data) if packed else data), time / 1e9
                    )
                except Exception as error:
                    yield TrackerError(f"{path}: {channel.topic} at {time / 1e9:.3f}: {_cause(error)}")
    except Exception as error:  # The libraries pass on whatever their parsers and decompressors raise.
        yield TrackerError(
            f"{path}: the file is cut short or damaged ({_cause(error)}), and {count:,} messages could be "
            f"read; {storage.remedy}"
        )


def _cause(error: Exception) -> str:
    return str(error)[:200].rstrip(".") or type(error).__name__


def _files_in(folder: Path) -> list[Path]:
    """Those that `metadata.yaml` lists. A recorder that was killed has not written it."""
    with file_errors(folder):
        files = [each for each in folder.iterdir() if BAG_ENDING.search(each.name)]
    if (metadata := folder / METADATA).is_file() and metadata.stat().st_size:
        try:
            names = Document(metadata).data["rosbag2_bagfile_information"]["relative_file_paths"]
            if listed := [folder / Path(name).name for name in names]:
                return listed
        except (KeyError, TypeError):
            raise TrackerError(f"{metadata} lists no files; `ros2 bag reindex` writes it anew") from None
    if not files:
        raise TrackerError(f"{folder} is a folder, and holds no ROS 2 bag; name a file")
    if len({re.sub(r"_\d+$", "", BAG_ENDING.sub("", each.name)) for each in files}) > 1:
        raise TrackerError(f"{folder} holds several bags, such as {min(files).name}; name one")
    return sorted(files, key=lambda each: (len(each.name), each.name))


@contextmanager
def _open(path: Path) -> Iterator[Storage]:
    """By its content. A file that is compressed as a whole is first unpacked into a temporary one."""
    with ExitStack() as stack:
        with file_errors(path):
            file = stack.enter_context(path.open("rb"))
        storage: Storage
        try:
            plain = path
            if file.peek(4).startswith((_GZIP, ZSTD)):
                plain = Path(stack.enter_context(TemporaryDirectory())) / "bag"
                with open_unzipped(path) as source, plain.open("wb") as target:
                    packed = file.peek(4).startswith(ZSTD)
                    shutil.copyfileobj(zstandard.open(file) if packed else source, target)
                file = stack.enter_context(plain.open("rb"))
            if (start := file.peek(len(SQLITE))).startswith(ROS1):
                storage = Ros1Storage(file)
            elif start.startswith(MCAP):
                storage = McapStorage(file)
            elif start.startswith(SQLITE):
                storage = SqliteStorage(plain, stack)
            elif start.startswith(b"version https://git-lfs"):
                raise ValueError("it is a Git LFS pointer; fetch the file with `git lfs pull`")
            else:
                raise ValueError(
                    "it starts like no ROS 1 bag, MCAP or SQLite file" if start else "it is empty"
                )
        except TrackerError:
            raise
        except Exception as error:
            raise TrackerError(f"{path} cannot be read as a bag: {_cause(error)}") from None
        yield storage
