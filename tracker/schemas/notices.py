"""The kinds of notice that the service gives about itself."""

from tracker.schemas.types import Schema

NOTICES: dict[str, dict[str, Schema]] = {
    "reloaded": {"config": {"type": "string"}},
    "reload_refused": {},
}
"""Each kind's own fields."""
