"""A short name for all that some settings say, which is the same in any process and folder."""

import hashlib
import json
from collections.abc import Mapping, Set
from datetime import tzinfo
from pathlib import Path

from pydantic import BaseModel

from tracker.estimators import Estimator


def fingerprint(settings: object) -> str:
    """Walks the settings themselves, since pydantic's dump leaves out what a model's `version` ignores."""
    return hashlib.sha256(json.dumps(_plain(settings)).encode()).hexdigest()[:12]


def _plain(value: object) -> object:
    match value:
        case None | str() | int() | float():
            return value
        case Estimator():
            return value.version, _plain(value.config)
        case BaseModel():
            return {name: _plain(getattr(value, name)) for name in type(value).model_fields}
        case Mapping():
            return _plain(list(value.items()))
        case list() | tuple():
            return [_plain(item) for item in value]
        case Set():
            return sorted(map(fingerprint, value))
        case Path():
            return hashlib.sha256(value.read_bytes()).hexdigest()
        case tzinfo():
            return str(value)
    # Paths and patterns keep the text that they were parsed from. Anything else is part of a version.
    return str(getattr(value, "text", type(value).__name__))
