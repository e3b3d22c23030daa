"""A network as the text of a YAML or BIF file."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from tracker.base.conditions import ELSE, format_assignment
from tracker.errors import Invalid, TrackerError
from tracker.networks.formats.draft import SizeLimit
from tracker.networks.network import Network
from tracker.networks.nodes import Gaussian, Node, NoisyMax, Regression, Table
from tracker.numerics.types import Floats

_PLAIN_KEY = re.compile(r"\w[\w=,/.+<> -]*(?<! )", re.ASCII)
_PLAIN_WORD = re.compile(r"\w[\w.-]*", re.ASCII)


def _rows(
    network: Network, parents: Sequence[str], table: Floats
) -> Iterator[tuple[tuple[str, ...], list[float]]]:
    """Each combination of the parents' states, with its row."""
    cases = product(*(network.nodes[parent].states for parent in parents))
    return zip(cases, table.reshape(-1, table.shape[-1]).tolist(), strict=True)


def yaml_text(network: Network) -> str:
    """YAML that keeps every kind of node and every digit, with a line for each row of a table."""
    lines = [f"name: {_inline(network.name)}"] if network.name else []
    lines.append("variables:")
    for name, node in network.nodes.items():
        lines += _block({name: variable_spec(network, node)}, 1)
    return "\n".join(lines) + "\n"


class _Inline(dict[str, Any]):
    """A mapping that is written on one line."""


def _block(mapping: dict[str, Any], depth: int) -> Iterator[str]:
    for key, value in mapping.items():
        start = f"{'  ' * depth}{key if _PLAIN_KEY.fullmatch(key) else _inline(key)}:"
        if len(start) > 1000:  # YAML allows a longer key only after a question mark.
            start = f"{'  ' * depth}? {_inline(key)}\n{'  ' * depth}:"
        if type(value) is dict and value:
            yield start
            yield from _block(value, depth + 1)
        else:
            yield f"{start} {_inline(value)}"


def _inline(value: Any) -> str:
    if isinstance(value, str):
        plain = _PLAIN_WORD.fullmatch(value) and value.lower() != "null"
        return value if plain else json.dumps(value, ensure_ascii=False)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_inline(key)}: {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return repr(float(value))


def _distribution(states: Sequence[str], row: Iterable[float]) -> _Inline:
    full = _Inline(zip(states, row, strict=True))
    sparse = _Inline((state, p) for state, p in full.items() if p)
    return sparse if len(sparse) < len(full) - 1 else full


def variable_spec(network: Network, node: Node) -> dict[str, Any]:
    """One node as the plain data of a `VariableSpec`."""
    fields: dict[str, Any] = {key: names for key in ("states", "parents") if (names := getattr(node, key))}
    discrete = [parent for parent in node.parents if network.nodes[parent].states]

    def keyed(table: Floats) -> dict[str, list[float]]:
        return {
            format_assignment(zip(discrete, case, strict=True)) or ELSE: row
            for case, row in _rows(network, discrete, table)
        }

    def by_term(arrays: Sequence[Floats]) -> dict[str, Any]:
        return {
            format_assignment([(parent, state)]): value
            for parent, array in zip(node.parents, arrays, strict=True)
            for state, value in zip(network.nodes[parent].states or [None], array, strict=True)
        }

    if isinstance(node, Table) and node.deterministic:
        fields["function"] = {
            key: node.states[row.index(max(row))] for key, row in keyed(node.probabilities).items()
        }
    elif isinstance(node, Table):
        rows = {key: _distribution(node.states, row) for key, row in keyed(node.probabilities).items()}
        fields |= {"table": rows} if node.parents else {"probs": rows[ELSE]}
    elif isinstance(node, NoisyMax):
        effects = by_term(node.effects).items()
        fields["noisy_max"] = {
            "severity": [node.states[at] for at in node.severity],
            "causes": {
                key: _distribution(node.states, row) for key, row in effects if row[node.severity[1:],].any()
            },
            "leak": _distribution(node.states, node.leak),
        }
    elif isinstance(node, Gaussian):
        continuous = [parent for parent in node.parents if parent not in discrete]
        table = np.concatenate([node.intercept[..., None], node.sd[..., None], node.slopes], axis=-1)
        rows = {
            key: _Inline(
                mean=mean, **({"slopes": dict(zip(continuous, slopes, strict=True))} if slopes else {}), sd=sd
            )
            for key, (mean, sd, *slopes) in keyed(table).items()
        }
        fields["normal"] = rows if discrete else rows[ELSE]
    else:
        fields[node.link] = {
            "state": node.states[1],
            "intercept": node.intercept,
            "weights": by_term(node.terms),
        }
    return fields


def bif_text(network: Network) -> str:
    """BIF has tables alone, so noisy and regression nodes are spelt out in full."""
    budget = SizeLimit()
    for name, node in network.nodes.items():
        if not node.states:
            raise TrackerError(f"BIF cannot hold the continuous variable {name}; write YAML")
        try:
            budget.spend(network.shape([*node.parents, name]))
        except Invalid:
            raise TrackerError(
                f"{name} is too large as a table, which is all that BIF holds; write YAML"
            ) from None
    lines = [f"network {_words([network.name or 'unknown'])} {{", "}"]
    for name, node in network.nodes.items():
        states = f"  type discrete [ {len(node.states)} ] {{ {_words(node.states)} }};"
        lines += [f"variable {_words([name])} {{", states, "}"]
    for name, node in network.nodes.items():
        assert not isinstance(node, Gaussian)
        lines.append(
            f"probability ( {_words([name])}{' | ' if node.parents else ''}{_words(node.parents)} ) {{"
        )
        for case, row in _rows(network, node.parents, _as_table(node)):
            lines.append(f"  {f'({_words(case)})' if case else 'table'} {', '.join(map(repr, row))};")
        lines.append("}")
    return "\n".join(lines) + "\n"


def _words(names: Iterable[str]) -> str:
    return ", ".join(
        name if _PLAIN_WORD.fullmatch(name) else '"' + re.sub(r'(["\\])', r"\\\1", name) + '"'
        for name in names
    )


def _as_table(node: Table | NoisyMax | Regression) -> Floats:
    if isinstance(node, Table):
        return node.probabilities
    if isinstance(node, NoisyMax):
        at_most = node.leak[node.severity,].cumsum()
        for effect in node.effects:
            at_most = at_most[..., None, :] * effect[:, node.severity].cumsum(axis=-1)
        return np.diff(at_most, prepend=0)[..., np.argsort(node.severity)]
    return np.exp(node.log_table())
