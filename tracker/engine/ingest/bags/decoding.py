"""Turns stored messages into the JSON that a ROS-to-MQTT bridge would send."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from pydantic_core import to_json
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore
from rosbags.typesys.base import normalize_fieldname
from rosbags.typesys.msg import normalize_msgtype
from rosbags.typesys.store import Typestore

from tracker.engine.ingest.bags.formats import Channel

_TYPE_NAME = re.compile(r"[A-Za-z]\w*(?:/\w+)+", re.ASCII)
_IDL_HEADING = re.compile(r"^={80}\nIDL: .*\n", re.MULTILINE)
_PLACEHOLDER = "structure_needs_at_least_one_member"
_ROS1_TIMES = ("builtin_interfaces/msg/Time", "builtin_interfaces/msg/Duration")


def decoder(channel: Channel) -> Callable[[bytes], bytes]:
    """From a stored message to its payload. Raises ValueError, with the remedy, if none can be read."""
    if channel.encoding == "json":
        return bytes
    if channel.encoding not in ("ros1", "cdr"):
        raise ValueError(f"its encoding is {channel.encoding!r}; convert it to ros1, cdr or json")
    # The library writes Python source around this name.
    if not _TYPE_NAME.fullmatch(channel.type):
        raise ValueError(f"{channel.type[:100]!r} is not the name of a ROS type")
    name, ros1 = normalize_msgtype(channel.type), channel.encoding == "ros1"
    try:
        store = _types(name, channel.definition, ros1)
        convert = _converter(store, name, ros1)
    except KeyError as error:
        remedy = "`rosbag fix`" if ros1 else "`ros2 bag convert` to MCAP"
        raise ValueError(
            f"the bag does not define the type {error}; rewrite it with {remedy}, where that is installed"
        ) from None
    except Exception:
        raise ValueError(
            f"the definition of {name} cannot be read; no route should read this topic"
        ) from None
    parse = partial(store.deserialize_ros1 if ros1 else store.deserialize_cdr, typename=name)
    return lambda data: to_json(convert(parse(data)), inf_nan_mode="constants")


@lru_cache(256)
def _types(name: str, definition: str, ros1: bool) -> Typestore:
    """Each definition has a store of its own, since one bag may hold two versions of a type."""
    if not definition.strip() and not ros1:
        # Humble is the last release whose bags have no definitions.
        return get_typestore(Stores.ROS2_HUMBLE)
    store = get_typestore(Stores.EMPTY)
    if _IDL_HEADING.search(definition) or re.search(r"^\s*module \w+\s*\{", definition, re.MULTILINE):
        for part in filter(str.strip, _IDL_HEADING.split(definition)):
            store.register(get_types_from_idl(part))
    else:
        # The header has moved to another package since the earliest bags.
        store.register(get_types_from_msg(definition.replace("roslib/Header", "std_msgs/Header"), name))
    return store


def _converter(store: Typestore, name: str, ros1: bool) -> Callable[[Any], Any]:
    """From the library's object to plain data, without the type's constants."""
    if ros1 and name in _ROS1_TIMES:
        return lambda time: {"secs": time.sec, "nsecs": time.nanosec}

    def for_field(kind: Nodetype, detail: Any) -> Callable[[Any], Any] | None:
        if kind == Nodetype.BASE:
            return None
        if kind == Nodetype.NAME:
            return _converter(store, detail, ros1)
        if each := for_field(*detail[0]):
            return lambda items: [each(item) for item in items]
        return lambda items: items if isinstance(items, list) else items.tolist()

    fields = [
        (key, normalize_fieldname(key), for_field(*about))
        for key, about in store.fielddefs[name][1]
        if key != _PLACEHOLDER
    ]
    return lambda message: {
        key: convert(getattr(message, held)) if convert else getattr(message, held)
        for key, held, convert in fields
    }
