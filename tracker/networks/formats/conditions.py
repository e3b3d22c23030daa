"""The keys of a table's rows in YAML, such as `burglary=yes, earthquake=no`."""

import json
import re
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from tracker.errors import Invalid, excerpt, suggest
from tracker.networks.formats.source import MAX_ENTRIES, QUOTED

ELSE = "else"
_TERM = re.compile(rf'\s*+({QUOTED}|[^=,"]++)\s*+(?:=\s*+({QUOTED}|[^,"]++)\s*+)?(?:,|\Z)')

States = Mapping[str, tuple[str, ...]]
Condition = dict[str, int]
"""Variable → the position of its state."""


def spell(terms: Iterable[tuple[str, str | None]]) -> str:
    """The key for some variables and their states. A continuous variable has the state None."""

    def quoted(name: str, reserved: str) -> str:
        plain = name and name == name.strip() and name != ELSE and not set(name) & set(reserved)
        return name if plain else json.dumps(name, ensure_ascii=False)

    return ", ".join(
        quoted(name, ',="') + ("" if state is None else "=" + quoted(state, ',"')) for name, state in terms
    )


def parse(key: str, states: States, *path: str, continuous: bool = False) -> Condition:
    """With `continuous`, the bare name of such a variable is a term too, at position 0."""
    found: Condition = {}
    end = 0
    while key != ELSE and (end < len(key) or not found):
        try:
            if not (match := _TERM.match(key, end)):
                raise ValueError
            name, state = (
                word and (json.loads(word) if word[0] == '"' else word.strip()) for word in match.groups()
            )
        except ValueError:
            raise Invalid("expected a key such as 'rain=yes, wind=low', or 'else'", *path, key) from None
        end = match.end()
        if name not in states:
            fix = suggest(name, states) if state else "write VARIABLE=STATE"
            raise Invalid(f"unknown variable {excerpt(name)}; {fix}", *path, key)
        if name in found:
            raise Invalid(f"{name} is named twice", *path, key)
        if not states[name]:
            if state is not None or not continuous:
                raise Invalid(f"{name} is continuous, and has no states to choose a row by", *path, key)
            found[name] = 0
        elif state is None:
            raise Invalid(f"name a state, as in {name}={states[name][-1]}", *path, key)
        elif state not in states[name]:
            raise Invalid(
                f"{excerpt(state)} is not a state of {name}; {suggest(state, states[name])}", *path, key
            )
        else:
            found[name] = states[name].index(state)
    return found


def choose_rows(
    conditions: Mapping[str, Condition],
    values: NDArray[np.float64],
    parents: list[str],
    states: States,
    *path: str,
) -> NDArray[np.float64]:
    """Spreads `values`, a row for each condition, over every combination of the parents' states.

    Conditions may overlap only where their rows agree, so that their order never matters.
    """
    keys = list(conditions)
    kinds = np.unique(values, axis=0, return_inverse=True)[1].ravel()
    chosen = np.full([len(states[parent]) for parent in parents], -1, dtype=np.int32)
    covered = 0
    for number, (key, condition) in enumerate(conditions.items()):
        if key == ELSE:
            continue
        region = chosen[*(condition.get(parent, slice(None)) for parent in parents), ...]
        if (covered := covered + region.size) > MAX_ENTRIES:
            raise Invalid(f"these rows cover more than {MAX_ENTRIES:,} cases", *path)
        if region.max() >= 0 and (clashes := region[(region >= 0) & (kinds[region] != kinds[number])]).size:
            raise Invalid(f"this row and {keys[clashes[0]]!r} cover one case, and disagree", *path, key)
        region[...] = number
    if ELSE in conditions:
        chosen[chosen < 0] = keys.index(ELSE)
    if chosen.min() < 0:
        case = zip(parents, np.unravel_index(chosen.argmin(), chosen.shape), strict=True)
        missing = spell((parent, states[parent][at]) for parent, at in case)
        raise Invalid(f"there is no row for {missing!r}; add it, or an 'else' row", *path)
    return values[chosen]
