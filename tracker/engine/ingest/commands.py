"""What an operator can ask of one entity."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from tracker.base.documents import Duration, Probability, Section, explain, normalised
from tracker.base.times import DAY, YEAR, parse_time
from tracker.config.model import flag_or_names
from tracker.engine.ingest.readings import MAX_ID_LENGTH
from tracker.engine.messages import Rejected
from tracker.errors import Invalid, require_known, suggest
from tracker.estimators import Estimator, Variable
from tracker.estimators.protocol import Beliefs, Value
from tracker.values import LARGEST


def _device_id(raw: object) -> object:
    return str(raw) if type(raw) is int else raw


class Command(Section):
    """What every command has."""

    command: str
    """The command's name."""
    ts: Annotated[float | None, BeforeValidator(parse_time)] = None
    """When a reset, a binding or a query takes effect, written as in a reading."""


class Belief(Section):
    """A belief about one variable, written as in a posterior."""

    probs: dict[str, Probability] | None = None
    """State → probability, for a variable with states."""
    mean: float | None = Field(default=None, ge=-LARGEST, le=LARGEST)
    """The mean of a continuous variable."""
    sd: float | None = Field(default=None, ge=0, le=LARGEST)
    """Its standard deviation."""
    quantiles: Any = None
    """Ignored, so that a published belief can be sent back as it is."""


class Reset(Command):
    """Starts again from the prior, or from `beliefs`. With `ts`, earlier readings are refused."""

    beliefs: dict[str, Belief] = Field(default_factory=dict)
    """Variable → the belief to start from."""

    def starting_beliefs(self, variables: Mapping[str, Variable]) -> Beliefs:
        checked: Beliefs = {}
        for name, belief in self.beliefs.items():
            require_known("variable", name, variables)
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


class Accept(Command):
    """Takes the present as normal, in an `anomaly` model. The inputs that are abnormal learn again.

    It acts after the newest reading, whatever its `ts`. Readings from before that are then refused.
    """

    also: bool = False
    """Whether the old normal stays normal too, as when a machine is first seen in another mode."""


class Facts(Command):
    """Pins held inputs or controls until the next reset.

    They never expire, readings do not replace them, and they apply to the whole rewind window.
    """

    facts: dict[str, Any] = Field(min_length=1)
    """Input → its value, or null to withdraw the fact."""

    def parsed(self, model: Estimator[Any]) -> dict[str, Value | None]:
        values, inputs = {}, model.inputs
        for name, raw in self.facts.items():
            require_known("input", name, inputs)
            if (kind := inputs[name].config.kind) not in ("held", "control"):
                raise Invalid(f"{name} is of kind {kind}, and only held inputs and controls can be facts")
            try:
                values[name] = model.input_parsers[name](raw)
            except ValueError as error:
                raise Invalid(f"{name}: {error}") from None
        return values


class Snooze(Command):
    """Keeps one alarm rule quiet for a while. Zero ends a snooze."""

    rule: str
    """The alarm rule's name."""
    seconds: Duration = Field(alias="for", le=7 * DAY)
    """How long, from the command's arrival."""


class Remove(Command):
    """Forgets the entity and its history, and clears its retained posterior."""


class Bind(Command):
    """Sends a device's readings to this entity, from `ts` or else from the command's arrival."""

    device: Annotated[str, BeforeValidator(_device_id)] = Field(min_length=1, max_length=MAX_ID_LENGTH)
    """The device's id."""


class Unbind(Command):
    """Ends a binding, from `ts` or else from the command's arrival. Later readings are refused."""

    device: Annotated[str, BeforeValidator(_device_id)] = Field(min_length=1, max_length=MAX_ID_LENGTH)
    """The device's id."""
    forget: bool = False
    """Whether to drop all that is known of the device instead."""


class Query(Command):
    """Asks what would follow from other evidence, and changes nothing.

    `ts` cannot precede the newest reading; by default it is the entity's clock, plus the time since if the
    model refreshes.
    """

    id: Any = None
    """A number, or text of up to 256 characters, which the reply echoes."""
    readings: dict[str, Any] = Field(default_factory=dict)
    """Input → a reading that is supposed to be taken now."""
    without: list[str] = Field(default_factory=list)
    """Inputs whose past readings and facts are left out. To replace a fact, list it here too."""
    ahead: Duration = Field(default=0.0, alias="in", le=YEAR)
    """Time that then passes with no further reading. Only for a temporal model."""
    explain: Annotated[bool | list[str], BeforeValidator(flag_or_names)] = False
    """Up to 64 targets to explain in the supposed belief; `true` is every event and unobserved variable."""
    next: bool = False
    """Whether to rank what to measure next from the supposed belief."""

    def parsed(self, model: Estimator[Any], facts: Mapping[str, Value]) -> dict[str, Value]:
        """The readings. Unlike a sensor's, one with an unknown name is a mistake."""
        for key, names in (("without", self.without), ("readings", self.readings)):
            for name in names:
                require_known("input", name, model.inputs, key)
        values = {}
        for name, raw in self.readings.items():
            try:
                value = model.input_parsers[name](raw)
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
    "accept": Accept,
    "facts": Facts,
    "remove": Remove,
    "snooze": Snooze,
    "bind": Bind,
    "unbind": Unbind,
}


def parse_command(payload: object) -> Command:
    """The command that a payload names. Raises `Rejected`, with the key that is wrong."""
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
