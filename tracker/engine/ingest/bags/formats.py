"""How a bag is recognised, and what every kind of storage has in common."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from tracker.base.files import open_unzipped

ROS1, MCAP, SQLITE, ZSTD = b"#ROS", b"\x89MCAP", b"SQLite format 3", b"\x28\xb5\x2f\xfd"
SIGNATURES = (b"#ROSBAG ", MCAP)
"""The first bytes that mark a bag, whatever its name."""
BAG_ENDING = re.compile(r"\.(?:bag|db3|mcap)(?:\.(?:active|gz|zstd?))?$", re.IGNORECASE)
METADATA = "metadata.yaml"
MAX_CHUNK = 1 << 30
"""The bytes that one chunk or message may unpack to. Recorders write chunks of about a megabyte."""


class Channel(NamedTuple):
    """A topic, and how its messages are written."""

    topic: str
    type: str
    encoding: str
    """`ros1`, `cdr` or `json`, or one that cannot be read."""
    definition: str = ""
    """The type's fields, as .msg or IDL text. ROS 2 stores them only since Iron."""


Record = tuple[int, Channel, bytes]
"""The time of recording in nanoseconds, and a message as it is stored."""


class Storage(Protocol):
    """One open file of a bag."""

    channels: list[Channel]
    """Those that have messages."""
    remedy: str
    """What mends such a file."""

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        """In order of time where the file allows. Damage raises, after all that could be read."""


def is_bag(path: Path) -> bool:
    """By its name or its first bytes. Any folder counts, since nothing else that is read is one."""
    if not path.is_file():
        return path.is_dir()
    if BAG_ENDING.search(path.name) or path.name == METADATA:
        return True
    with open_unzipped(path) as file:
        return file.read(8).startswith(SIGNATURES)


def bag_name(path: Path) -> str:
    """The name without its endings, fit to be one level of a topic."""
    return re.sub(r"[^\w .-]", "_", BAG_ENDING.sub("", path.absolute().name)) or "bag"
