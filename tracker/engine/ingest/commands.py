"""What an operator can ask of one entity."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from tracker.base.documents import Duration, Probability, Section, explain, normalised
from tracker.base.times import DAY, YEAR, parse_time
from tracker.config.model import flag_or_names
from tracker.engine.ingest.readings import MAX_ID_LENGTH
from tracker.engine.messages import Rejected
from tracker.errors import Invalid, suggest
from tracker.estimators import Input, Variable
from tracker.estimators.protocol import Beliefs, Value
from tracker.values import LARGEST


def _device_id(raw: object) -> object:
    return str(raw) if type(raw) is int else raw


class Command(Section):
    command: str
    ts: Annotated[float | None, BeforeValidator(parse_time)] = None


class Belief(Section):
    probs: dict[str, Probability] | None = None
    mean: float | None = Field(default=None, ge=-LARGEST, le=LARGEST)
    sd: float | None = Field(default=None, ge=0, le=LARGEST)
    quantiles: Any = None
    """Ignored, so that a published belief can be sent back as it is."""


class Reset(Command):
    """Starts again from the prior, or from `beliefs`. With `ts`, earlier readings are refused."""

    beliefs: dict[str, Belief] = Field(default_factory=dict)

    def starting_beliefs(self, variables: Mapping[str, Variable]) -> Beliefs:
        checked: Beliefs = {}
        for name, belief in self.beliefs.items():
            if name not in variables:
                raise Invalid(f"unknown variable {name!r}; {suggest(name, variables)}")
            if not (states := variables[name].states):
                if belief.mean is None or belief.sd is None:
                    raise Invalid(f"{name} is continuous, so its belief needs a mean and an sd")
                checked[name] = {"mean": belief.mean, "sd": belief.sd}
                continue
            if not belief.probs:
                raise Invalid(f"{name} has states, so its belief needs probs")
            for state in belief.probs:
                if state not in states:
                    raise Invalid(f"{name} has no state {state!r}; {suggest(state, states)}")
            checked[name] = {"probs": dict.fromkeys(states, 0.0) | normalised(belief.probs)}
        return checked


class Facts(Command):
    """Pins held inputs or controls until the next reset. Null withdraws a fact."""

    facts: dict[str, Any] = Field(min_length=1)

    def parsed(self, inputs: Mapping[str, Input]) -> dict[str, Value | None]:
        values = {}
        for name, raw in self.facts.items():
            if name not in inputs:
                raise Invalid(f"unknown input {name!r}; {suggest(name, inputs)}")
            if (kind := inputs[name].config.kind) not in ("held", "control"):
                raise Invalid(f"{name} is of kind {kind}, and only held inputs and controls can be facts")
            try:
                values[name] = inputs[name].parse(raw)
            except ValueError as error:
                raise Invalid(f"{name}: {error}") from None
        return values


class Snooze(Command):
    """Keeps one alarm rule quiet for a while. Zero ends a snooze."""

    rule: str
    seconds: Duration = Field(alias="for", le=7 * DAY)


class Remove(Command):
    """Forgets the entity and its history, and clears its retained posterior."""


class Bind(Command):
    """Sends a device's readings from `ts` on to this entity."""

    device: Annotated[str, BeforeValidator(_device_id)] = Field(min_length=1, max_length=MAX_ID_LENGTH)


class Unbind(Command):
    """Refuses a device's readings from `ts` on. `forget` drops all its bindings instead."""

    device: Annotated[str, BeforeValidator(_device_id)] = Field(min_length=1, max_length=MAX_ID_LENGTH)
    forget: bool = False


class Query(Command):
    """Asks what would follow from other evidence, and changes nothing."""

    id: Any = None
    readings: dict[str, Any] = Field(default_factory=dict)
    without: list[str] = Field(default_factory=list)
    ahead: Duration = Field(default=0.0, alias="in", le=YEAR)
    explain: Annotated[bool | list[str], BeforeValidator(flag_or_names)] = False
    next: bool = False

    def parsed(self, inputs: Mapping[str, Input], facts: Mapping[str, Value]) -> dict[str, Value]:
        """The readings. Unlike a sensor's, one with an unknown name is a mistake."""
        for key, names in (("without", self.without), ("readings", self.readings)):
            for name in names:
                if name not in inputs:
                    raise Invalid(f"unknown input {name[:100]!r}; {suggest(name, inputs)}", key)
        values = {}
        for name, raw in self.readings.items():
            try:
                value = inputs[name].parse(raw)
            except ValueError as error:
                raise Invalid(str(error), "readings", name) from None
            if value is not None:
                if name in facts and name not in self.without:
                    raise Invalid(
                        "a reading does not replace a fact; list it in `without` too", "readings", name
                    )
                values[name] = value
        return values


COMMANDS: dict[str, type[Command]] = {
    "query": Query,
    "reset": Reset,
    "facts": Facts,
    "remove": Remove,
    "snooze": Snooze,
    "bind": Bind,
    "unbind": Unbind,
}


def parse_command(payload: object) -> Command:
    if not isinstance(payload, dict) or "command" not in payload:
        raise Rejected("bad_command", 'expected an object such as {"command": "reset"}')
    name = str(payload["command"])
    if name not in COMMANDS:
        raise Rejected("bad_command", f"unknown command; {suggest(name, COMMANDS)}")
    try:
        return COMMANDS[name].model_validate(payload)
    except ValidationError as error:
        problem, location = explain(error.errors()[0])
        raise Rejected("bad_command", f"{'.'.join(map(str, (name, *location)))}: {problem}") from None
