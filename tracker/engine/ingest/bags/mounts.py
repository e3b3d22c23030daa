"""Where a bag's transforms put a sensor, to check a config's `mount` against."""

import math
from itertools import islice
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from tracker.engine.ingest.bags.bag import Bag
from tracker.engine.ingest.readings import parse_json
from tracker.engine.messages import Message

_BASES = ("base_link", "base_footprint")
"""The names of a robot's own frame (REP 105 and 120)."""
_MOST_READ = 500
"""Messages of each topic. Older publishers repeat fixed transforms on /tf, several times a second."""
_TOLERANCE = 0.02
"""In metres and radians."""


def mount_warning(bag: Bag, frame: str, mount: Any, *, turns: bool) -> str | None:
    """What is wrong with the `mount` of a sensor in `frame`. Only a sensor that `turns` has a direction."""
    parents = _parents(bag)
    place, rotation, frame = np.zeros(3), Rotation.identity(), frame.lstrip("/")
    while frame not in _BASES:
        if frame not in parents:
            return None
        frame, shift, turn = parents.pop(frame)
        place, rotation = shift + turn.apply(place), turn * rotation
    matrix = rotation.as_matrix()
    if turns and matrix[2, 2] < 0:
        return "the bag has it upside down, so its route must negate angle_min and angle_increment"
    found = {"x": place[0], "y": place[1]} | (
        {"theta": math.atan2(matrix[1, 0], matrix[0, 0])} if turns else {}
    )
    errors = {key: value - getattr(mount, key, 0.0) for key, value in found.items()}
    if all(
        abs(math.remainder(it, math.tau) if key == "theta" else it) < _TOLERANCE for key, it in errors.items()
    ):
        return None
    written = ", ".join(f"{key}: {round(value, 3) + 0:g}" for key, value in found.items())
    return f"the bag's transforms do not agree with the config; give this input `mount: {{{written}}}`"


def _parents(bag: Bag) -> dict[str, tuple[str, Any, Any]]:
    """A frame → its parent, and its shift and rotation there."""
    parents = {}
    for channel in bag.channels:
        if channel.topic.rpartition("/")[2] in ("tf", "tf_static") and channel.encoding != "json":
            for message in islice(bag.messages([channel.topic], files=1), _MOST_READ):
                for each in (
                    parse_json(message.payload).get("transforms", ()) if isinstance(message, Message) else ()
                ):
                    shift, turn = (
                        list(each["transform"][key].values()) for key in ("translation", "rotation")
                    )
                    if any(turn) and np.isfinite([*shift, *turn]).all():
                        parent = each["header"]["frame_id"].lstrip("/")
                        parents[each["child_frame_id"].lstrip("/")] = parent, shift, Rotation.from_quat(turn)
    return parents
