"""Finds units in values and in headers, and converts between them.

pint takes a quarter of a second to load, so that waits until two different units meet.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import StringConstraints

from tracker.base.spellings import LONGEST, Powers, is_common, powers_of
from tracker.errors import excerpt

if TYPE_CHECKING:
    from pint import UnitRegistry

Unit = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=LONGEST)]
"""The type of a setting that names a unit."""

QUANTITY = (
    r"^\s*(?P<sign>[<>≤≥]=?)?\s*"
    r"(?P<number>[-+−]?(?:\d+(?:[.,'’ \u00a0\u202f]\d+)*|[.,]\d+)(?:[eE][-+]?\d+)?)"
    r"\s*(?P<unit>[^-+−\s\d.,:;](?:.*\S)?)\s*$"
)
"""A number and then text, for Python's patterns and for Polars'."""

_QUANTITY = re.compile(QUANTITY)
_NO_UNIT = re.compile(r"[eE][-+]?\d+|st|nd|rd|th|[ap]m")
"""Ends of `1e5`, `3rd` and `5 pm`, most of which pint would take for lengths."""
_BRACKETED = re.compile(r"(.*?\S)[\s_]*(?:\((.+)\)|\[(.+)\])")
_NARROWED = str.maketrans("（）［］【】", "()[][]")
_TRAILING = re.compile(r"(.*?[^\s,/])(?:,? in |\s*,\s*| / |\s+)(\S+)")
_TELLING = re.compile(
    r"(?i)bpm|pp[mb]|[hk]pa|mbar|psi|(mm|in)hg|kw|[km]?wh|(?-i:mV)|lu?x|hz|rpm|dbm|kg|mph|deg[cf]"
)
"""Units in plain letters that no name ends in."""
_RESCALING = re.compile(r"(?i)per\b|/|[x×*]\s*\d|(in )?(10+|tenths|hundred(th)?s|thousand(th)?s|millions)\b")
"""Words that change the unit before them, as in `rain (mm) (per hour)`."""
_LONGEST_TEXT = 200
_DIGITS = 12
_OTHERWISE: dict[Powers, Powers] = {
    (("degC", 1),): (("coulomb", 1),),
    (("degF", 1),): (("farad", 1),),
    (("rpm", 1),): (("min", -1),),
    (("g", 1),): (("standard_gravity", 1),),
    (("mb", 1),): (("mbar", 1),),
}
"""What a spelling means beside a unit that its first meaning does not fit."""


class NeedsMolarMass(ValueError):
    """One unit counts moles, and the other weighs them."""


class WithUnit(NamedTuple):
    """The parts of text such as `<2.2 mmol/L`."""

    number: float
    unit: str
    sign: str = ""
    """`<`, `>=` or the like, if the number is a bound."""


class UnitConversion(NamedTuple):
    """From one unit to another."""

    factor: float = 1.0
    offset: float = 0.0

    def __call__(self, number: float) -> float:
        """Without the rounding error, so that 32 °F is 0 °C and a reading at a limit stays there."""
        if self == SAME:
            return number
        scaled = number * self.factor
        size = max(abs(scaled), abs(self.offset))
        if not 0 < size < math.inf:
            return scaled
        return round(scaled + self.offset, _DIGITS - math.ceil(math.log10(size))) + 0.0


SAME = UnitConversion()


def split_quantity(text: str) -> WithUnit | None:
    """The parts of `21.5 °C`, `21,5 °C` or `45%`, whatever the text after the number. See `is_unit`.

    None for a plain number, and for `1,234 W`, whose comma may mean either of two things.
    """
    found = _QUANTITY.match(text) if len(text) <= _LONGEST_TEXT else None
    if not found or len(found["unit"]) > LONGEST or _NO_UNIT.fullmatch(found["unit"]):
        return None
    number = found["number"].replace("−", "-")
    if grouped := re.fullmatch(
        r"([-+]?[1-9]\d{0,2}([.,'’ \u00a0\u202f])\d{3}(?:\2\d{3})*)([.,]\d+)?", number
    ):
        whole, mark, rest = grouped[1], grouped[2], grouped[3] or ""
        if rest or mark not in ".," or whole.count(mark) > 1:
            number = number if rest.startswith(mark) else whole.replace(mark, "") + rest
        elif mark == ",":
            return None
    try:
        return WithUnit(float(number.replace(",", ".")), found["unit"], found["sign"] or "")
    except ValueError:
        return None


def are_names(values: Iterable[object]) -> bool:
    """Whether values such as `12A` and `12F` name things. All in `V`, `W`, `C` or `F`, they are readings."""
    letters = set()
    for value in values:
        if not (isinstance(value, str) and re.fullmatch(r"\d+[A-Z]", value)):
            return False
        letters.add(value[-1])
    return len(letters) > 1 or not letters <= set("VWCF")


def split_header(header: str, *, any_text: bool = False) -> tuple[str, str | None]:
    """The name and the unit in `Glucose Value (mg/dL)`, `temp [°C]` or `Historic Glucose mmol/L`.

    A header without a unit comes back whole, with None. With `any_text`, whatever is in brackets is a unit.
    """
    text = header.strip().translate(_NARROWED)
    if len(text) > _LONGEST_TEXT:
        return header, None
    if found := _BRACKETED.fullmatch(text):
        unit = (found[2] or found[3]).strip()
        # The unit may have brackets of its own, and so may the name.
        if ")" in unit and "(" not in unit.partition(")")[0]:
            start = text.rindex("(")
            name, unit = text[:start].rstrip(), text[start + 1 : -1].strip()
        else:
            name = found[1]
        # A remark may follow the unit, as in `Temp, °C (S/N: 1234)`. A short one, as `max`, is no remark.
        remark = len(unit) > 4 and not _RESCALING.match(unit)
        if remark and (inner := split_header(name))[1] and not is_unit(unit):
            return inner
        if 0 < len(unit) <= LONGEST and (any_text or is_unit(unit)):
            return name, unit
    # Without brackets, `phase A` and `temp min` are names.
    found = _TRAILING.fullmatch(text)
    if found and found[1].count("(") > found[1].count(")"):
        return header, None
    if found and is_common(unit := found[2]) and (not unit.isalpha() or _TELLING.fullmatch(unit)):
        return found[1], unit
    return header, None


def is_unit(text: str) -> bool:
    """Whether text is a known unit. pint has a meaning for most pairs of letters, so those must be common."""
    if is_common(text):
        return True
    powers = powers_of(text)
    rare = [symbol for symbol, _ in powers if not is_common(symbol)]
    return bool(rare) and all(len(symbol) > 2 and _look_up(symbol) for symbol in rare)


def same_unit(one: str, other: str) -> bool:
    """Whether two spellings are of one unit."""
    try:
        return conversion(one, other) == SAME
    except ValueError:
        return False


def conversion(source: str, target: str, molar_mass: float | None = None) -> UnitConversion:
    """Raises ValueError, which names both, if there is none. `molar_mass` is in g/mol.

    A symbol that pint does not know equals only itself, and so does a logarithmic one such as dB.
    """
    if source == target:
        return SAME
    found = _conversion(source, target, molar_mass) if max(len(source), len(target)) <= LONGEST else ""
    if isinstance(found, str):
        problem = f"the unit {excerpt(source)} cannot be converted to {excerpt(target)}"
        raise NeedsMolarMass(problem + found) if found else ValueError(problem)
    return found


def convert(number: float, source: str, target: str, molar_mass: float | None = None) -> float:
    """A number in another unit. Raises ValueError as `conversion` does."""
    return conversion(source, target, molar_mass)(number)


class _Measure(NamedTuple):
    """A unit in terms of pint's root units, which tell an angle from a ratio."""

    size: float
    zero: float | None
    """None for a difference of temperatures, which makes one of whatever it meets."""
    roots: dict[str, float]


@lru_cache(maxsize=1024)
def _conversion(source: str, target: str, molar_mass: float | None) -> UnitConversion | str:
    """The conversion, or else the end of the refusal."""
    given, wanted = powers_of(source), powers_of(target)
    if given == wanted:
        return SAME
    pairs = [(given, wanted), (_OTHERWISE.get(given), wanted), (given, _OTHERWISE.get(wanted))]
    for old, new in ((_measure(a), _measure(b)) for a, b in pairs if a is not None and b is not None):
        gap = {root: old.roots.get(root, 0) - new.roots.get(root, 0) for root in {*old.roots, *new.roots}}
        gap = {root: power for root, power in gap.items() if power}
        moles = gap.get("mole", 0)
        if gap and (abs(moles) != 1 or gap != {"mole": moles, "gram": -moles}):
            continue
        if gap and molar_mass is None:
            return " unless the input has a 'molar_mass', in g/mol"
        factor = old.size / new.size * (molar_mass or 1.0) ** moles if new.size else 0.0
        if 0 < factor < math.inf:
            offset = 0.0 if old.zero is None or new.zero is None else (old.zero - new.zero) / new.size
            return UnitConversion(*(float(f"{x:.15g}") for x in (factor, offset)))
    return ""


def _measure(powers: Powers) -> _Measure:
    zero: float | None = 0.0
    size, roots = 1.0, Counter[str]()
    for symbol, power in powers:
        part = _look_up(symbol) or _Measure(1.0, 0.0, {f"?{symbol.casefold()}": 1})
        for _ in range(abs(power)):
            size = size * part.size if power > 0 else size / part.size
        # Only a lone temperature has a zero. °C/min is a difference.
        zero = part.zero if powers == ((symbol, 1),) else 0.0
        roots.update({root: each * power for root, each in part.roots.items()})
    if not any(roots.values()):
        # A ratio keeps its kind: 48 mmol/mol of HbA1c is not 4.8%.
        return _Measure(size, zero, {f"{root}/{root}": 1 for root in roots})
    return _Measure(size, zero, dict(roots))


@lru_cache(maxsize=1024)
def _look_up(symbol: str) -> _Measure | None:
    """None unless pint knows the symbol, and its scale is linear."""
    if len(symbol) > LONGEST or not symbol.isidentifier():
        return None
    from pint import PintError

    registry = _registry()
    try:
        name = registry.get_name(symbol)
        unit = registry.Unit(registry.UnitsContainer({name: 1} if name else {}))
        zero, one, two = (registry.Quantity(x, unit).to_root_units() for x in (0.0, 1.0, 2.0))
        size: Any = registry.get_root_units(unit, check_nonmult=False)[0]
    except (PintError, ArithmeticError):
        return None
    if not (size and size > 0 and math.isclose(2 * one.magnitude, zero.magnitude + two.magnitude)):
        return None
    roots: dict[str, Any] = dict(one.unit_items())
    return _Measure(float(size), None if name.startswith("delta_") else float(zero.magnitude), roots)


@cache
def _registry() -> "UnitRegistry[Any]":
    from pint import UnitRegistry

    registry: UnitRegistry[Any] = UnitRegistry(on_redefinition="ignore")
    registry.define("ppb = 1e-9")
    # These have the dimension of watts, but only a power factor converts them.
    for definition in ("VA = [apparent]", "VAh = VA * hour", "var = [reactive]", "varh = var * hour"):
        registry.define(definition)
    return registry
