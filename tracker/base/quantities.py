"""Puts a value that carries a unit into the unit that a model's numbers are in."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from tracker.base.spellings import LONGEST
from tracker.base.units import SAME, NeedsMolarMass, UnitConversion, conversion, is_unit, split_quantity
from tracker.errors import excerpt
from tracker.values import Number, is_among, is_missing

CARRIERS = (str, dict)
"""The types of value that can hold a unit."""

UNIT_KEYS = ("unit", "units", "unit_of_measurement")
_SIGNS = ("<", "<=", ">", ">=", "≤", "≥")
_WORDS = re.compile(r"[\w -]+")
_NUMBER = Number()


@dataclass(frozen=True, slots=True)
class WantedUnit:
    """How the numbers of one input or variable are to be given."""

    unit: str | None = None
    """With none declared, a value with a unit is read as its number."""
    molar_mass: float | None = None
    codes: Sequence[float] = ()
    """Numbers that stand for no reading, in whatever unit."""

    def conversion(self, unit: str | None) -> UnitConversion:
        """Raises ValueError, which names both units, if there is none."""
        return conversion(unit, self.unit, self.molar_mass) if unit and self.unit else SAME

    def read(self, raw: Any, unit: str | None = None) -> tuple[Any, str | None]:
        """The value as the input's own parser takes it; and, if none is declared, the unit that it was in.

        `unit` is that of a value which names none itself. Raises ValueError for one that does not convert.
        """
        sign = ""
        if type(raw) is dict:
            unit = _stated(raw) or unit
            if "value" not in raw:
                return self._estimate(raw, unit), None if self.unit else unit
            if not is_missing(raw.get("comparator")) and (sign := raw["comparator"]) not in _SIGNS:
                raise ValueError(f"{excerpt(sign)} is not one of <, <=, > and >=")
            if isinstance(raw := raw["value"], dict):
                raise ValueError(f"{excerpt(raw)} is not a number")
        if isinstance(raw, str):
            if (parts := split_quantity(raw)) and (self.unit or is_unit(parts.unit)):
                raw, unit, sign = parts.number, parts.unit, parts.sign or sign
            elif unit or sign:
                digits = raw.strip().lstrip("<>≤≥=")
                with suppress(ValueError):  # Words such as `Low` have no unit.
                    raw, sign = float(digits), raw.strip().removesuffix(digits) or sign
        if not isinstance(raw, float | int) or is_missing(raw) or is_among(raw, self.codes):
            return raw, None
        if (convert := self.conversion(unit)) != SAME:
            number = _NUMBER(raw) or 0.0
            raw = convert(_utmost(number, sign) if sign else number)
        return f"{sign}{_NUMBER(raw)}" if sign else raw, None if self.unit else unit

    def unit_beside(self, message: Mapping[Any, Any], name: str, inputs: Collection[Any] = ()) -> str | None:
        """The unit that a message's `unit_key` gives the value under `name`, if it is about that value.

        Beside several numbers, it is about those that could be in it. A word such as `ICU` is a place.
        """
        unit: str = message[named].strip() if (named := unit_key(message)) else ""
        if not unit:
            return None
        if name == "value":
            return _stated(message)
        if len(unit) > LONGEST or (_WORDS.fullmatch(unit) and unit != self.unit and not is_unit(unit)):
            return None
        others = [key for key, raw in message.items() if type(raw) in (float, int) and key != name]
        if not set(others) - {"ts", "id"}:
            return unit
        if not self.unit:
            return None if any(key in inputs for key in others) else unit
        return unit if self.could_be_in(unit) else None

    def could_be_in(self, unit: str) -> bool:
        """Whether a unit measures the same kind of thing, though it may take a molar mass to convert."""
        try:
            self.conversion(unit)
        except ValueError as error:
            return isinstance(error, NeedsMolarMass)
        return True

    def _estimate(self, raw: dict[str, Any], unit: str | None) -> dict[str, Any]:
        if (convert := self.conversion(unit)) == SAME or (mean := _NUMBER(raw.get("mean"))) is None:
            return raw
        return {"mean": convert(mean), "sd": (_NUMBER(raw.get("sd")) or 0.0) * convert.factor}


def in_unit(wanted: WantedUnit | None, parse: Callable[[object], Any]) -> Callable[[object], Any]:
    """A parser that also takes values with units, where numbers are wanted at all."""
    return (
        parse if wanted is None else lambda raw: parse(wanted.read(raw)[0] if type(raw) in CARRIERS else raw)
    )


def unit_key(message: Mapping[Any, Any]) -> str | None:
    """The key under which a message names a unit for its values, if it has one."""
    for key in UNIT_KEYS:
        if key in message and isinstance(message[key], str):
            return key
    return None


def unit_named(raw: object) -> str | None:
    """A unit that a message gives apart from its value. Raises ValueError for what can be none."""
    if raw is None or raw == "":
        return None
    if not isinstance(raw, str) or len(raw) > LONGEST:
        raise ValueError(f"{excerpt(raw)} is not a unit, which is text of at most {LONGEST} characters")
    return raw.strip() or None


def _stated(quantity: Mapping[str, Any]) -> str | None:
    """In FHIR, `unit` is for people, and `code` is the same in UCUM."""
    keys = ("code", *UNIT_KEYS) if "unitsofmeasure" in str(quantity.get("system")) else UNIT_KEYS
    return next(filter(None, (unit_named(quantity.get(key)) for key in keys)), None)


def _utmost(bound: float, sign: str) -> float:
    """A sensor's limit is rounded in another unit: `>22.2` mmol/L stands for 400 mg/dL, and not 399.96."""
    last = 10.0 ** min(0, int(Decimal(repr(bound)).normalize().as_tuple().exponent))
    return bound + (last / 2 if sign[0] in ">≥" else -last / 2)
