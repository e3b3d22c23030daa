"""Works out the unit of each of a model's inputs and variables, from those that are declared."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tracker.base.quantities import WantedUnit
from tracker.base.units import same_unit
from tracker.config.model import ModelConfig
from tracker.errors import Invalid

_NUMERIC = ("number", "count", "estimate", "degrees", "radians")
"""The forms of the parsers that take one number."""


@dataclass(frozen=True)
class ModelUnits:
    """An entry for each input that takes a number, and each continuous variable, with a unit or without."""

    inputs: Mapping[str, WantedUnit]
    variables: Mapping[str, WantedUnit]

    @cached_property
    def shown(self) -> dict[str, str]:
        """Those of the variables, as `shown_units` has them."""
        return shown_units(self.variables)


def shown_units(wanted: Mapping[str, WantedUnit]) -> dict[str, str]:
    """The units to write after numbers. That of a plain ratio, `1`, goes without saying."""
    return {name: each.unit for name, each in wanted.items() if each.unit and each.unit != "1"}


def find_units(
    config: ModelConfig,
    inputs: Mapping[str, Any],
    variables: Mapping[str, str | None],
    gauges: Mapping[str, Any],
) -> ModelUnits:
    """From the `Input`s, the units that the family gives its continuous variables, and the `Gauge`s.

    An input and the variable that it reads directly share their unit. Raises `Invalid` where two differ.
    """
    believed = {
        name: WantedUnit(
            _one(name, own, config.units.get(name), "units", name), None, config.missing.get(name, ())
        )
        for name, own in variables.items()
    }
    read = {}
    for name, source in inputs.items():
        unit = _one(name, source.config.unit, config.units.get(name), "units", name)
        if source.parse.form in _NUMERIC or getattr(source.parse, "takes_numbers", False):
            read[name] = WantedUnit(unit, source.config.molar_mass, config.missing.get(name, ()))
        elif unit and name not in believed:
            path = ("inputs", name, "unit") if source.config.unit else ("units", name)
            raise Invalid(f"only a number has a unit, and {name} takes {source.parse.form[:60]}", *path)
    pairs = [(name, it.variable) for name, it in gauges.items() if name in read and it.variable in believed]
    for name, variable in pairs:
        own, given = believed[variable], read[name]
        unit = _one(variable, own.unit, given.unit, "inputs", name, "unit")
        believed[variable] = replace(own, unit=unit, molar_mass=own.molar_mass or given.molar_mass)
    for name, variable in pairs:
        own, given = read[name], believed[variable]
        read[name] = replace(own, unit=own.unit or given.unit, molar_mass=own.molar_mass or given.molar_mass)
    return ModelUnits(read, believed)


def _one(name: str, known: str | None, given: str | None, *path: str) -> str | None:
    if known and given and not same_unit(known, given):
        advice = "for a device that sends another unit, set `unit` in its route"
        raise Invalid(f"the model's numbers for {name} are in {known!r}, not {given!r}; {advice}", *path)
    return known or given
