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
        return (
            "the bag has it upside down, which mirrors its scans; if their angles are symmetric, route "
            '"merge(@, {ranges: reverse(ranges)})" in place of $'
        )
    found = {"x": place[0], "y": place[1]}
    errors = [value - getattr(mount, key, 0.0) for key, value in found.items()]
    if turns:
        found["theta"] = math.atan2(matrix[1, 0], matrix[0, 0])
        errors.append(math.remainder(found["theta"] - getattr(mount, "theta", 0.0), math.tau))
    if max(map(abs, errors)) < _TOLERANCE:
        return None
    written = ", ".join(f"{key}: {round(value, 3) + 0:g}" for key, value in found.items())
    return f"the bag's transforms do not agree with the config; give this input `mount: {{{written}}}`"


def _parents(bag: Bag) -> dict[str, tuple[str, Any, Any]]:
    """A frame → its parent, and its shift and rotation there."""
    topics = [it.topic for it in bag.channels if it.topic.rpartition("/")[2] in ("tf", "tf_static")]
    messages = (each for topic in topics for each in islice(bag.messages([topic], files=1), _MOST_READ))
    payloads = (parse_json(each.payload) for each in messages if isinstance(each, Message))
    parents = {}
    for link in (each for payload in payloads for each in payload["transforms"]):
        shift = [link["transform"]["translation"][axis] for axis in "xyz"]
        turn = [link["transform"]["rotation"][axis] for axis in "xyzw"]
        if any(turn) and np.isfinite([*shift, *turn]).all():
            parent = link["header"]["frame_id"].lstrip("/")
            parents[link["child_frame_id"].lstrip("/")] = parent, shift, Rotation.from_quat(turn)
    return parents
