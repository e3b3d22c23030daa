"""Tells a reading's id, under which a new version replaces the old, from a device's address.

An address comes with one new reading after another. A corrected reading keeps its time, or changes it once.
"""

import re

from tracker.engine.entity import Entity, Revision
from tracker.engine.readings import Reading

MOST_REMEMBERED = 64

_HARDWARE_ADDRESS = re.compile(r"(?:[0-9a-f]{2}[:-]){5,7}[0-9a-f]{2}|0x[0-9a-f]{16}", re.IGNORECASE)


def without_addresses(name: str, entity: Entity, readings: list[Reading], at: float | None) -> list[Reading]:
    """The readings, with no id where that is an address, and with those that one had wrongly replaced."""
    result: list[Reading] = []
    listed: dict[str, Reading] = {}
    for reading in readings:
        if (id := reading.id) is None:
            pass
        elif id == name or id in entity.addresses or _HARDWARE_ADDRESS.fullmatch(id):
            reading.id = None
        else:
            if id not in listed and (version := entity.timeline.version(id)):
                listed[id] = Reading(version[0], id, version[1])
            if id in listed:
                result += _revise(entity, id, listed[id], reading, at, result)
            listed[id] = reading
        result.append(reading)
    return result


def _revise(
    entity: Entity, id: str, old: Reading, new: Reading, at: float | None, listed: list[Reading]
) -> list[Reading]:
    """Notes a version that could be a new reading. At the second in a row, restores those replaced."""
    if new.values == old.values and new.ts in (None, old.ts):
        return []
    revisions = entity.revisions = entity.revisions or {}
    first = revisions.pop(id, None)
    if not new.values or (new.ts is not None and old.ts is not None and new.ts <= old.ts):
        return []
    if first is None:
        revisions[id] = Revision(old.ts, old.values, entity.present(at) if new.ts is None else new.ts)
        if len(revisions) > MOST_REMEMBERED:
            del revisions[next(iter(revisions))]
        return []
    entity.addresses, new.id = (*entity.addresses, id)[-MOST_REMEMBERED:], None
    if id not in entity.timeline.ids:
        for earlier in listed:
            earlier.id = None if earlier.id == id else earlier.id
        return []
    return [Reading(first.ts, id, first.values), Reading(first.replaced, None, old.values)]
