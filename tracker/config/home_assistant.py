"""The settings of Home Assistant's MQTT discovery."""

from typing import Any

from pydantic import Field, model_validator

from tracker.base.documents import Section
from tracker.values import Choice


class DiscoveryConfig(Section):
    """Which models' entities appear in Home Assistant as devices."""

    prefix: str = Field(default="homeassistant", pattern=r"^[\w-]+(/[\w-]+)*$")
    """Home Assistant's discovery prefix."""
    models: list[str] | None = None
    """The models whose entities are announced; all of them by default."""

    @model_validator(mode="before")
    @classmethod
    def _may_be_a_switch(cls, data: Any) -> Any:
        if isinstance(data, str | bool):
            return {} if Choice(("true", "false"))(data) == "true" else {"models": []}
        return data
