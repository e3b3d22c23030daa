"""Home Assistant's discovery messages, which name the values on other topics and give their units."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tracker.discovery.payloads import Steps

CONFIG_TOPIC = re.compile(r"[^/]+/(?P<platform>[a-z_]+)/(?:[^/]+/){1,2}config")

_SHORT = {
    "avty": "availability",
    "avty_t": "availability_topic",
    "cmd_t": "command_topic",
    "cmps": "components",
    "dev_cla": "device_class",
    "ent_cat": "entity_category",
    "o": "origin",
    "p": "platform",
    "pl_avail": "payload_available",
    "pl_not_avail": "payload_not_available",
    "pl_off": "payload_off",
    "pl_on": "payload_on",
    "stat_t": "state_topic",
    "t": "topic",
    "unit_of_meas": "unit_of_measurement",
    "val_tpl": "value_template",
}
_STEP = r"""\.(?!get\()(\w+)|\[\s*(\d+)\s*\]|(?:\[|\.get\()\s*(?:'([^']*)'|"([^"]*)")\s*[\])]"""
_REFERENCE = re.compile(rf"value_json(?:{_STEP})+|\bvalue\b")
_HARMLESS = re.compile(r"\|\s*(?:float|int|round|default|is_defined|trim)\s*(?:\([^()]*\))?|[{}()\s]")


class Hint(NamedTuple):
    """What is announced of one value."""

    name: str | None
    unit: str | None
    scale: float
    chore: str | None
    """Why it is no measurement."""
    states: tuple[str, ...]


@dataclass
class Announcements:
    """All that was announced, by the topic that it is about."""

    hints: dict[str, dict[Steps, Hint]] = field(default_factory=lambda: defaultdict(dict))
    availability: dict[str, str] = field(default_factory=dict)
    words: dict[str, dict[str, str]] = field(default_factory=dict)
    """An availability topic → its own words for `online` and `offline`."""
    unread: dict[str, str] = field(default_factory=dict)
    """Topic → why."""

    def add(self, topic: str, payload: Any) -> bool:
        """False if the message is no announcement."""
        if not (match := CONFIG_TOPIC.fullmatch(topic)) or not isinstance(payload, dict):
            return False
        whole = {"platform": match["platform"]} | _spelled_out(payload)
        parts = whole.get("components")
        entities = [whole | _spelled_out(it) for it in parts.values()] if isinstance(parts, dict) else [whole]
        for entity in entities:
            self._add(entity)
        return any("state_topic" in each or "command_topic" in each for each in entities)

    def _add(self, entity: dict[str, Any]) -> None:
        def text(key: str, source: dict[str, Any] = entity) -> str | None:
            return value if isinstance(value := source.get(key), str) and value else None

        def topic(key: str, source: dict[str, Any] = entity) -> str:
            return re.sub(r"^~|~$", lambda _: text("~") or "~", (text(key, source) or "")[:512])

        state, command = topic("state_topic"), topic("command_topic")
        if command and command != state:
            self.unread[command] = "commands and replies"
        if not state:
            return
        if _spelled_out(entity.get("origin")).get("name") == "belief-tracker":
            self.unread[state] = "the tracker's own topics"
        listed = entity.get("availability")
        sources = [_spelled_out(it) for it in listed] if isinstance(listed, list) else [_spelled_out(listed)]
        # A bridge's topic comes before the device's own.
        for source in (*sources, entity | {"topic": entity.get("availability_topic")}):
            if own := topic("topic", source):
                self.availability[state] = own
                words = {"payload_available": "online", "payload_not_available": "offline"}
                self.words[own] = {str(source[key]): word for key, word in words.items() if key in source}
        platform, category = text("platform"), text("entity_category")
        chore = None
        if category in ("diagnostic", "config"):
            chore = f"announced as {category}"
        elif platform in ("number", "select", "text", "button", "update", "event"):
            chore = "a setting"
        elif text("device_class") in ("timestamp", "date"):
            chore = "a time"
        states: tuple[str, ...] = ()
        if platform in ("binary_sensor", "switch"):
            states = str(entity.get("payload_off", "off")), str(entity.get("payload_on", "on"))
        for steps, scale in _references((text("value_template") or "{{ value }}")[:1000]):
            unit = (text("unit_of_measurement") or "").strip()[:32] if scale else None
            hint = Hint(text("device_class") or text("name"), unit or None, scale or 1.0, chore, states)
            # One value may be announced twice, and is a measurement if either says so.
            if steps not in self.hints[state] or not chore:
                self.hints[state][steps] = hint


def _spelled_out(config: Any) -> dict[str, Any]:
    return {_SHORT.get(key, str(key)): it for key, it in config.items()} if isinstance(config, dict) else {}


def _references(template: str) -> Iterator[tuple[Steps, float | None]]:
    """The value that a Jinja template shows, and the factor on it; None if it does more than multiply."""
    found = {match[0] for match in _REFERENCE.finditer(template)}
    if len(found) != 1:
        return
    (reference,) = found
    steps: Steps = tuple(
        int(index) if index else key or single or double
        for key, index, single, double in re.findall(_STEP, reference)
    )
    rest = _HARMLESS.sub("", template.replace(reference, ""))
    factor = re.fullmatch(r"([*/])(\d{1,9}(?:\.\d{1,9})?)", rest)
    if factor and (number := float(factor[2])):
        yield steps, number if factor[1] == "*" else 1 / number
    else:
        yield steps, None if rest else 1.0
