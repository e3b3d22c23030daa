"""JSON Schemas, of draft 2020-12, for the config and for each event."""

from tracker.schemas.types import Schema

__all__ = ["SCHEMAS", "Schema", "json_schema"]

SCHEMAS = {
    "config": "A tracker.yaml file",
    "posterior": "An entity's beliefs",
    "alarm": "An alarm raised or cleared, or a notice about an entity",
    "reply": "The answer to a what-if query",
    "calibration": "A model's scores against labels and later readings",
    "drift": "A variable's calibration has gone or is back, or a learnt revision has taken over",
    "rejected": "A message that was refused",
    "notices": "A notice about the service itself",
}
"""An event's schema is named as its key under `topics`."""


def json_schema(name: str) -> Schema:
    """One of `SCHEMAS`, whole: it refers to no other file."""
    if name == "config":
        from tracker.schemas.config import config_schema

        body = config_schema()
    else:
        from tracker.schemas.events import EVENTS
        from tracker.schemas.meanings import described

        body = described(EVENTS[name], (name,))
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": f"belief-tracker {name}"}
    return head | body | {"description": SCHEMAS[name]}
