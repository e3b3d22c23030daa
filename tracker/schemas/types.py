"""The type that annotations give a JSON Schema."""

from typing import Any

Schema = dict[str, Any]
