"""Tells a reading's id, under which a new version replaces the old, from a device's address.

An address comes with one new reading after another. A corrected reading keeps its time, or changes it once.
"""

import math
import re
from itertools import accumulate

from tracker.engine.ingest.readings import Reading
from tracker.engine.state.entity import Entity, after

STAMPS = 3
"""An id that has come with so many ever later stamps is an address."""
MOST_IDS, MOST_VERSIONS = 64, 32

_HARDWARE_ADDRESS = re.compile(r"(?:[0-9a-f]{2}[:-]){5,7}[0-9a-f]{2}|0x[0-9a-f]{16}", re.IGNORECASE)


def strip_addresses(entity: Entity, readings: list[Reading], at: float | None) -> list[Reading]:
    """The readings, with no id where that is an address, after those that one had wrongly replaced."""
    by_id: dict[str, list[Reading]] = {}
    for reading in readings:
        if reading.id is not None:
            by_id.setdefault(reading.id, []).append(reading)
    restored: list[Reading] = []
    for id, own in by_id.items():
        known = id == entity.name or id in entity.addresses or _HARDWARE_ADDRESS.fullmatch(id)
        if known or _turns_out_an_address(entity, id, own, at, restored):
            for reading in own:
                reading.id = None
    return restored + readings


def _turns_out_an_address(
    entity: Entity, id: str, own: list[Reading], at: float | None, restored: list[Reading]
) -> bool:
    """Notes an id's new versions. If they give it away, adds the earlier ones to `restored`."""
    current = entity.timeline.version(id)
    if current is None and len(own) == 1:
        return False
    revisions = entity.revisions = entity.revisions or {}
    stored = revisions.pop(id, None)
    earlier = (stored or [current]) if current else []
    versions = list(earlier)
    for reading in own:
        last_ts, last_values = versions[-1] if versions else (-math.inf, None)
        if not reading.values:
            continue  # A retraction, or a message about something else.
        if reading.ts is not None and (reading.ts, reading.values) != (last_ts, last_values):
            versions.append((reading.ts, reading.values))
        elif reading.ts is None and reading.values != last_values:
            present = entity.present(at)
            versions.append((present if present > last_ts else after(last_ts), reading.values))
    if len(set(accumulate((ts for ts, _ in versions), max))) < STAMPS:
        revisions[id] = versions[-MOST_VERSIONS:]
        if len(revisions) > MOST_IDS:
            del revisions[next(iter(revisions))]
        return False
    entity.addresses = (*entity.addresses, id)[-MOST_IDS:]
    if current:
        restored += [Reading(current[0], id, {}), *(Reading(ts, None, values) for ts, values in earlier)]
    return True
