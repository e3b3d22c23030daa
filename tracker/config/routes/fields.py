"""Conditions on a message, and the steps from a device's value to an input's."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from tracker.base.conditions import Bounds
from tracker.base.documents import Section, listed
from tracker.base.quantities import CARRIERS, WantedUnit, unit_named
from tracker.base.units import Unit
from tracker.config.routes.paths import ABSENT, Path, Scope
from tracker.errors import Invalid, excerpt
from tracker.values import Number, fold, is_missing

PathText = Annotated[Path, PlainValidator(Path, json_schema_input_type=str)]

_NUMBER = Number()


def shorthand(key: str, written: object) -> BeforeValidator:
    """Lets a section be written as the value of its main key. `written` is the type of both forms."""
    return BeforeValidator(
        lambda raw: raw if isinstance(raw, dict) else {key: raw}, json_schema_input_type=written
    )


def spelling(value: object) -> str:
    """What a config's text and a payload's value share if they mean the same, as `1` and 1.0 do."""
    if value is None or value is ABSENT:
        return "null"
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = fold(str(value))
    whole = text.removesuffix(".0")
    return whole if whole.removeprefix("-").isdigit() else text


Values = str | list[str | None] | None
Spellings = Annotated[
    list[Annotated[str, PlainValidator(spelling)]], BeforeValidator(listed, json_schema_input_type=Values)
]


class FieldCondition(Bounds):
    """A test of one value, in which letter case is ignored and `1` equals `1.0` and `"1"`."""

    among: Spellings = Field(default_factory=list, alias="is")
    """The value is one of these; of a list, any item will do. `null` also matches an absent key."""
    excluded: Spellings = Field(default_factory=list, alias="not")
    """The value is none of these."""

    def passes(self, value: object) -> bool:
        """Of a list, any item will do for `is`, and none may be excluded."""
        found = {spelling(item) for item in (value if isinstance(value, list) else [value])}
        if (self.among and found.isdisjoint(self.among)) or not found.isdisjoint(self.excluded):
            return False
        if not self.bounded:
            return True
        number = None if value is ABSENT else _NUMBER(value)
        return number is not None and self.contains(number)


Checks = dict[PathText, Annotated[FieldCondition, shorthand("is", FieldCondition | Values)]]
Conditions = Annotated[
    Checks,
    BeforeValidator(
        lambda raw: {raw: "true"} if isinstance(raw, str) else raw, json_schema_input_type=Checks | str
    ),
]


def unmet(conditions: Conditions, scope: Scope) -> str | None:
    """The first condition that fails, in words."""
    for path, check in conditions.items():
        if not check.passes(value := path.find(scope)):
            return f"{path.text} is {'absent' if value is ABSENT else excerpt(value)}"
    return None


class UnitSource(Section):
    """The unit that a device sends a value in. Plain text is a `default` that always holds."""

    path: PathText | None = None
    """Where the message names it."""
    default: Unit | None = None
    """The unit where the message names none. Without this, such a value is refused."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.path or self.default):
            raise Invalid("give a unit, or its 'path'")
        return self

    def find(self, scope: Scope) -> str:
        found = self.path.find(scope) if self.path else None
        if unit := unit_named(None if found is ABSENT else found) or self.default:
            return unit
        raise ValueError(f"the message has no unit at {self.path and self.path.text}")


class FieldSource(Section):
    """Where one value comes from. The steps apply in the order of the keys here."""

    when: Conditions = Field(default_factory=dict)
    """Conditions for this value alone."""
    path: PathText
    """Where the value is. An absent key gives no value."""
    map: dict[Annotated[str, PlainValidator(spelling)], Any] = Field(default_factory=dict)
    """Replacements, as in `{true: closed}`; `{-127: null}` makes an error code missing. Others pass."""
    otherwise: Annotated[str | None, PlainValidator(spelling)] = None
    """What replaces a value that is neither in `map` nor missing. Written as `null`, it makes it missing."""
    scale: float = 1.0
    """The value is multiplied by this."""
    offset: float = 0.0
    """This is then added."""
    unit: Annotated[UnitSource, shorthand("default", UnitSource | str)] | None = None
    """The unit that it is then in, such as `°F` or `{path: TempUnit}`. It is converted to the input's."""
    min: float | None = None
    """A smaller result is refused."""
    max: float | None = None
    """A larger result is refused."""
    comparator: PathText | None = None
    """The path of `<`, `<=`, `>` or `>=`, which makes the value a bound. It counts as the input's `censored`
    limit, and a looser bound is refused."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise Invalid(f"max must be above min, which is {self.min:g}", "max")
        if self.otherwise is not None and not self.map:
            raise Invalid("'otherwise' is for the values that a 'map' does not list", "otherwise")
        if self.comparator and self.scale < 0:
            raise Invalid("a negative scale would turn the comparator around", "scale")
        return self

    @cached_property
    def _scaled(self) -> bool:
        return bool(self.model_fields_set & {"scale", "offset"})

    @cached_property
    def _valid(self) -> Number | None:
        numeric = self.model_fields_set & {"scale", "offset", "min", "max", "comparator"}
        return Number(self.min, self.max) if numeric else None

    def paths(self) -> Iterator[Path]:
        own = (self.path, self.comparator, self.unit and self.unit.path)
        yield from (path for path in (*own, *self.when) if path)

    def take(self, scope: Scope, wanted: WantedUnit | None = None, implied: str | None = None) -> Any:
        """The value, None for a missing one, or ABSENT. Raises ValueError for a bad one.

        A number is put into the `wanted` unit. `implied` is the unit that the message's format gives it,
        which a route with a `scale` or an `offset` has seen to itself.
        """
        if (self.when and unmet(self.when, scope)) or (value := self.path.find(scope)) is ABSENT:
            return ABSENT
        if self.map:
            unlisted = value if self.otherwise is None or is_missing(value) else self.otherwise
            value = self.map.get(spelling(value), unlisted)
        if self._scaled:
            if (value := _NUMBER(value)) is None:
                return None
            value, implied = value * self.scale + self.offset, None
        given, unit, kept = value, None, None
        if wanted and (self.unit or implied or type(value) in CARRIERS) and not is_missing(value):
            unit = self.unit.find(scope) if self.unit else implied
            value, kept = wanted.read(value, unit)
        if self._valid is not None and (value := self._valid(value)) is None:
            return None
        if self.comparator and (sign := self.comparator.find(scope)) is not ABSENT and not is_missing(sign):
            value = (wanted or WantedUnit()).read({"value": given, "comparator": sign}, unit)[0]
        # With no unit to convert to, the entity must still tell this one from that of its other readings.
        return {"value": value, "unit": kept} if kept and not isinstance(value, dict) else value
