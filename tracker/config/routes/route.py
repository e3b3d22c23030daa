"""One entry of `routes`."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from tracker.base.documents import Section, listed
from tracker.config.filters import TopicPattern
from tracker.config.routes.fields import Conditions, FieldSource, PathText, shorthand, spelling
from tracker.config.routes.paths import Path, Template
from tracker.config.routes.time_field import TimeField
from tracker.errors import Invalid

Pattern = Annotated[TopicPattern, PlainValidator(TopicPattern, json_schema_input_type=str)]
TemplateText = Annotated[Template, PlainValidator(Template, json_schema_input_type=str)]
Sources = dict[str, Annotated[FieldSource, shorthand("path", FieldSource | str)]]

_IMPLIED: dict[str, dict[str, str]] = {
    "senml": {"time": "t"},
    "zigbee2mqtt": {"time": "last_seen", "repeats": "ignore"},
}


_ACTION = re.compile(r"action(?![^\W_])")


class AvailabilityConfig(Section):
    """The topic on which a device says whether it is online, such as its last will."""

    topic: Pattern
    """The topic on which the device says whether it is online."""
    path: PathText | None = None
    """Where the word is; by default the payload itself, or its `state` or `connectionState`."""
    map: dict[Annotated[str, PlainValidator(spelling)], Any] = Field(default_factory=dict)
    """The device's own words → `online` or `offline`. Already known are `connected`, `true`, `on` and `1`;
    `disconnected`, `false`, `off`, `0`, `CONNECTIONBROKEN` and `CONNECTION_BROKEN`; and `HIBERNATING`, which
    changes nothing."""
    shared: bool = False
    """Whether other kinds of device use the topic too. An id then becomes an entity only with its first
    reading, and what was last said of it counts from then."""


class Route(Section):
    """How messages on a device's own topic become one model's readings or labels."""

    topic: Pattern
    """An MQTT filter in which `{name}` is one level, and `{name...}` one or more."""
    skip: Annotated[list[Pattern], BeforeValidator(listed, json_schema_input_type=str | list[str])] = Field(
        default_factory=list
    )
    """Topics to leave out."""
    format: Literal["auto", "senml", "zigbee2mqtt"] = "auto"
    """A payload convention to apply. JSON, with bare `NaN` and `Infinity`, and plain text need none."""
    model: str
    """The model that the route feeds."""
    entity: TemplateText | None = None
    """The entity's id. Braces hold a placeholder of the topic or a path, as in `{maker}-{serial}`. By
    default, the topic's `{entity}`."""
    device: TemplateText | None = None
    """In place of `entity`: the id of a device that a `bind` command ties to an entity."""
    each: PathText | None = None
    """The path of a list whose items are each read; `$` if the payload is the list."""
    when: Conditions = Field(default_factory=dict)
    """Conditions on the message, or on each item: path → test, or one JMESPath expression."""
    read: Sources = Field(default_factory=dict)
    """Input → where its value is: a path, or the keys of a value."""
    label: Sources = Field(default_factory=dict)
    """Variable, or `until` → where its true value is. It needs `entity`."""
    time: Annotated[TimeField, shorthand("path", TimeField | str)] | None = None
    """Where the reading's time is: a path, or the keys of a time. By default `t` for `senml`, `last_seen`
    for `zigbee2mqtt`, and otherwise the arrival time."""
    id: TemplateText | None = None
    """The reading's id, written like `entity`. A later reading with this id from this route replaces it."""
    retract: Conditions = Field(default_factory=dict)
    """Conditions under which a message withdraws the reading with its `id`."""
    repeats: Literal["count", "ignore"] = "count"
    """`ignore` drops a sample that equals the last one from its topic. It needs `entity`, and is the
    default for `zigbee2mqtt`."""
    availability: Annotated[AvailabilityConfig, shorthand("topic", AvailabilityConfig | str)] | None = None
    """The topic that says whether the device is online. It speaks for the inputs under `read`."""

    @model_validator(mode="before")
    @classmethod
    def _add_what_is_implied(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        implied = dict(_IMPLIED.get(str(data.get("format")), {}))
        if not data.keys() & {"entity", "device"}:
            topic = str(data.get("topic")).replace("...}", "}")
            implied |= {key: f"{{{key}}}" for key in ("entity", "device") if f"{{{key}}}" in topic}
        return implied | data

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.entity is None) == (self.device is None):
            raise Invalid("a route needs one of 'entity' and 'device', as a key or in braces in its topic")
        if not self.read and not self.label:
            raise Invalid("a route needs 'read', 'label' or both")
        if self.device and self.label:
            raise Invalid("a label is about an entity, so its route needs 'entity'", "label")
        if self.id and not self.id.paths:
            raise Invalid(f'every reading would replace the last; write "{{{self.id.text}}}"', "id")
        if self.retract and not (self.id and self.read):
            raise Invalid("only a reading with an 'id' can be retracted", "retract")
        if self.id and self.repeats == "ignore":
            raise Invalid("a correction would lose its unchanged values; set 'repeats: count'", "id")
        for path in self.paths():
            if path.level and path.level not in self.topic.names:
                raise Invalid(f"{path.text} needs {{{path.level}}} in the topic", "topic")
        if self.availability:
            if not self.read:
                raise Invalid("availability is that of the inputs under 'read'", "availability")
            if self.availability.shared and self.device:
                raise Invalid("'shared' needs a route with 'entity'", "availability")
            needed = {path.level or path.text for path in self.owner.paths} & set(self.topic.names)
            if self.availability.path and self.availability.path.level:
                needed.add(self.availability.path.level)
            for name in sorted(needed - set(self.availability.topic.names)):
                raise Invalid(f"this topic needs {{{name}}} too", "availability")
        return self

    @property
    def owner(self) -> Template:
        """Whom a message is about."""
        owner = self.entity or self.device
        assert owner
        return owner

    @property
    def filters(self) -> list[str]:
        return [self.topic.filter, *([self.availability.topic.filter] if self.availability else [])]

    @property
    def implies_time(self) -> bool:
        """Whether the time's path is the format's own, which a message may lack."""
        return self.time is not None and self.time.path.text == _IMPLIED.get(self.format, {}).get("time")

    @property
    def actions(self) -> list[str]:
        """The inputs that read Zigbee2MQTT's actions, such as presses of a button."""
        zigbee = self.format == "zigbee2mqtt"
        return [name for name, source in self.read.items() if zigbee and _ACTION.match(source.path.text)]

    @property
    def cached(self) -> list[str]:
        """The inputs whose unchanged values are no news. Zigbee2MQTT never caches an action."""
        return [name for name in self.read if self.repeats == "ignore" and name not in self.actions]

    def paths(self) -> Iterator[Path]:
        yield from (*self.when, *self.retract)
        yield from (path for path in (self.each, self.time and self.time.path) if path)
        for source in (*self.read.values(), *self.label.values()):
            yield from source.paths()
        for template in (self.owner, self.id):
            if template:
                yield from (path for path in template.paths if path.text not in self.topic.names)
