"""The kinds of notice that the service gives about itself."""

from tracker.schemas.types import Schema

_PERIOD: dict[str, Schema] = {"since": {"type": ["number", "null"]}, "until": {"type": "number"}}

NOTICES: dict[str, dict[str, Schema]] = {
    "reloaded": {"config": {"type": "string"}},
    "event_delayed": {"topic": {"type": "string"}},
    "event_dropped": {"topic": {"type": "string"}, "bytes": {"type": "integer", "minimum": 0}},
    "broker_limit": {
        "limit": {"enum": ["retain", "publish_qos", "subscribe_qos", "session_expiry", "packet_ids", "order"]}
    },
    "reload_refused": {},
    "set_aside": {"topic": {"type": "string"}},
    "messages_lost": {"count": {"type": "integer", "minimum": 1}, **_PERIOD},
    "session_lost": _PERIOD,
    "model_removed": {"model": {"type": "string"}, "entities": {"type": "integer", "minimum": 0}},
    "path_unmatched": {"key": {"type": "string"}},
    "second_tracker": {"active": {"type": "boolean"}, "host": {"type": "string"}},
    "state_behind": {"overtaken": {"type": "integer"}, "unknown": {"type": "integer"}},
}
"""Each kind's own fields."""
