"""Topic templates, and entity ids made safe for a topic."""

import re
from typing import Any, Literal, Self
from urllib.parse import quote

from pydantic import model_validator

from tracker.base.documents import Section
from tracker.errors import Invalid

Inbound = Literal["sensors", "labels", "commands"]
INBOUND: tuple[Inbound, ...] = ("sensors", "labels", "commands")

MAX_LEVELS = 200
"""Mosquitto drops a client that publishes to a deeper topic."""

_NONCHARACTERS = "".join(f"{chr(plane << 16 | 0xFFFE)}{chr(plane << 16 | 0xFFFF)}" for plane in range(17))
# Brokers drop a client that publishes to a topic with a control character or a noncharacter.
_FORBIDDEN = f"+#\x00-\x1f\x7f-\x9f\ufdd0-\ufdef{_NONCHARACTERS}"
_INVALID = re.compile(f"[{_FORBIDDEN}]")
_UNSAFE = re.compile(f"^[$]|[/%{_FORBIDDEN}]")


def escape(entity: str) -> str:
    """One topic level for an entity. Different ids give different levels, and `unquote` undoes it."""
    return _UNSAFE.sub(lambda match: quote(match[0], safe=""), entity)


def is_publishable(topic: str) -> bool:
    """Whether a broker takes a PUBLISH to this topic from an ordinary client."""
    usable = bool(topic) and topic.count("/") < MAX_LEVELS
    return usable and not topic.startswith("$") and not _INVALID.search(topic)


def filter_pattern(subscription: str) -> re.Pattern[str]:
    """Matches the topics of an MQTT filter, with a group for each wildcard."""
    expression = re.escape(subscription).replace(r"/\#", "(?:/|$)(.*)").replace(r"\#", "(.*)")
    return re.compile(expression.replace(r"\+", "([^/]*)"), re.DOTALL)


class Topics(Section):
    """Where messages come from and events go. `{model}` and `{entity}` each stand for a whole level."""

    sensors: str = "sensors/{model}/{entity}"
    """Readings come in here."""
    labels: str = "labels/{model}/{entity}"
    """True values come in here, to score past posteriors."""
    commands: str = "commands/{model}/{entity}"
    """Commands come in here."""
    posterior: str = "beliefs/{model}/{entity}/posterior"
    """Each entity's beliefs, retained. An empty payload means that the entity was removed."""
    alarm: str = "beliefs/{model}/{entity}/alarm"
    """Alarms, and notices about an entity."""
    reply: str = "beliefs/{model}/{entity}/reply"
    """Answers to queries that name no MQTT 5 response topic."""
    calibration: str = "beliefs/{model}/calibration"
    """Each model's scores, retained."""
    drift: str = "beliefs/{model}/drift"
    """Says that a variable's calibration has gone or is back, or that a learnt revision has taken over."""
    rejected: str = "beliefs/rejected"
    """Messages that were refused."""
    status: str = "beliefs/status"
    """`online` or `offline` as plain text, retained."""
    notices: str = "beliefs/status/notices"
    """Notices about the service itself. By default this follows `status`."""

    @model_validator(mode="before")
    @classmethod
    def _follow_status(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(status := data.get("status"), str):
            return {"notices": f"{status}/notices"} | data
        return data

    @model_validator(mode="after")
    def _check_templates(self) -> Self:
        for kind, field in Topics.model_fields.items():
            template = getattr(self, kind)
            needed = sorted(level for level in field.default.split("/") if "{" in level)
            if sorted(level for level in template.split("/") if "{" in level or "}" in level) != needed:
                wanted = " and ".join(needed) + ", each as a whole level" if needed else "no {placeholder}"
                raise Invalid(f"this topic must hold {wanted}, as in {field.default}", kind)
            if not is_publishable(template):
                raise Invalid("a topic cannot be empty, start with $, or hold + or #", kind)
        return self

    @property
    def claims(self) -> str:
        """The filter under which trackers find each other, even if each has a status topic of its own."""
        root = self.posterior.partition("{")[0]
        return (
            f"{root}status/trackers/+"
            if root and self.status.startswith(root)
            else f"{self.status}/trackers/+"
        )

    @property
    def receipts(self) -> str:
        """Under this, a session tests the broker's packet ids, and keeps its count where they do not last."""
        return f"{self.status}/receipts"

    def of(self, kind: str, model: str = "", entity: str = "") -> str:
        """The topic of one kind for an entity. Inbound topics carry the id as it is."""
        template: str = getattr(self, kind)
        return template.format(model=model, entity=entity if kind in INBOUND else escape(entity))

    def filter(self, kind: str, model: str = "+") -> str:
        """The subscription that covers every entity. At the end of a topic, an id may hold slashes."""
        template: str = getattr(self, kind)
        return template.format(model=model, entity="#" if template.endswith("{entity}") else "+")

    def pattern(self, kind: str, model: str) -> re.Pattern[str]:
        """Matches what `filter` subscribes to. Its one group is the entity's id."""
        return filter_pattern(self.filter(kind, model))
