"""The kinds of notice that the service gives about itself."""

from tracker.schemas.types import Schema

NOTICES: dict[str, dict[str, Schema]] = {
    "reloaded": {"config": {"type": "string"}},
    "event_delayed": {"topic": {"type": "string"}},
    "event_dropped": {"topic": {"type": "string"}, "bytes": {"type": "integer", "minimum": 0}},
    "broker_limit": {
        "limit": {"enum": ["retain", "publish_qos", "subscribe_qos", "session_expiry", "packet_ids"]}
    },
    "reload_refused": {},
    "model_removed": {"model": {"type": "string"}, "entities": {"type": "integer", "minimum": 0}},
    "second_tracker": {"active": {"type": "boolean"}, "host": {"type": "string"}},
    "state_behind": {"overtaken": {"type": "integer"}, "unknown": {"type": "integer"}},
}
"""Each kind's own fields."""
