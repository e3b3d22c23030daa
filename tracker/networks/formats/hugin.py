"""Hugin's NET language: discrete nodes with tables, and continuous ones with `normal (mean, variance)`."""

import math
import re
from pathlib import Path

import numpy as np

from tracker.errors import excerpt
from tracker.networks.formats.draft import Draft, named_states
from tracker.networks.formats.source import QUOTED, Scanner, Syntax, refusal, unquote
from tracker.networks.network import Network
from tracker.networks.nodes import Gaussian

_OTHER_KINDS = {
    "decision": "an influence diagram",
    "utility": "an influence diagram",
    "temporal": "a dynamic network",
    "instance": "an object-oriented network",
    "function": "a model with function nodes",
    "*": "a Pajek graph",
}
_SYNTAX = Syntax(r"%[^\r\n]*", r'[^\s{}()|,;="%*]+')
_LABEL = re.compile(rf'{QUOTED}|[^\s(),"]+')
_NUMBER = r"(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?\d++)?+"
_TERM = re.compile(rf"([-+]*+)(?:({_NUMBER})(?:\*(\w++))?+|(\w++))(?=[-+]|\Z)")
_NORMAL = re.compile(r"normal\(([^(),]*+),([^(),]*+)\)")

Attributes = dict[str, tuple[int, str]]
"""Name → its line and text."""


def read_hugin(path: Path, data: bytes) -> Network:
    """The network in `data`, the content of the `.net` file at `path`."""
    scanner = Scanner(path, data, _SYNTAX)
    draft = Draft(path, weights=True)  # Hugin takes a row as weights, and normalises it.
    potentials, continuous, in_class = [], False, False
    while (keyword := scanner.next().lower()) != ("}" if in_class else ""):
        if keyword in _OTHER_KINDS:
            raise scanner.error(refusal(_OTHER_KINDS[keyword]))
        if keyword == "net":
            draft.name = unquote(_attributes(scanner).get("name", (0, ""))[1].strip())
        elif keyword == "class" and not in_class:
            draft.name, in_class = scanner.name(), True
            scanner.expect("{")
        elif keyword in ("discrete", "continuous"):
            continuous = keyword == "continuous"
        elif keyword == "node":
            name, line = scanner.name(), scanner.line
            states = _states(_attributes(scanner))
            draft.declare(line, name, None if continuous else states)
            continuous = False
        elif keyword == "potential":
            scanner.expect("(")
            line, (child, _, parents) = scanner.line, scanner.until(")").partition("|")
            if len(child.split()) != 1:
                raise scanner.error("a potential is for one variable, as in 'potential (child | parents)'")
            potentials.append((line, child.strip(), parents.split(), _attributes(scanner)))
        elif in_class and keyword and scanner.take("="):
            scanner.until(";")
        else:
            raise scanner.unexpected(keyword, "'net', 'node' or 'potential'")
    if scanner.next():
        raise scanner.error(refusal("an object-oriented network", "it has several classes"))
    for potential in potentials:
        _add_potential(draft, *potential)
    return draft.finish()


def _attributes(scanner: Scanner) -> Attributes:
    found = {}
    scanner.expect("{")
    while (token := scanner.next()) != "}":
        name, line = scanner.name(token), scanner.line
        scanner.expect("=")
        found[name.lower()] = (line, scanner.until(";"))
    return found


def _states(attributes: Attributes) -> list[str]:
    """Hugin leaves the labels of a numbered or interval node empty, and names its states by their values."""
    labels, values = (
        [unquote(word) for word in _LABEL.findall(attributes.get(key, (0, ""))[1])]
        for key in ("states", "state_values")
    )
    return named_states(labels, values)


def _add_potential(draft: Draft, line: int, name: str, parents: list[str], attributes: Attributes) -> None:
    sizes = draft.sizes(line, name, parents)
    if "data" not in attributes:
        how = "as an expression; save it with its table" if "model_data" in attributes else "no 'data'"
        raise draft.error(line, f"the potential of {excerpt(name)} is given {how}")
    line, text = attributes["data"]
    if not sizes[-1]:
        draft.add(line, _gaussian(draft, line, name, parents, text))
        return
    shape = draft.shape(line, name, parents)
    rows = draft.numbers(line, text.replace("(", " ").replace(")", " "), math.prod(shape))
    draft.add_table(line, name, parents, rows.reshape(shape))


def _gaussian(draft: Draft, line: int, name: str, parents: list[str], text: str) -> Gaussian:
    shape = [len(draft.states[parent]) for parent in parents if draft.states[parent]]
    columns = [None, *(parent for parent in parents if not draft.states[parent])]
    draft.reserve(line, [*shape, len(columns) + 1])
    normals = _NORMAL.findall("".join(text.split()))
    if len(normals) != np.prod(shape):
        raise draft.error(line, f"expected 'normal (mean, variance)' {int(np.prod(shape))} times for {name}")
    means = np.zeros((len(normals), len(columns)))
    for row, (mean, _) in zip(means, normals, strict=True):
        end = 0
        while end < len(mean) or not end:
            term = _TERM.match(mean, end)
            if not term or (parent := term[3] or term[4]) not in columns:
                raise draft.error(line, f"{excerpt(mean)} is not linear in the continuous parents of {name}")
            row[columns.index(parent)] += (-1) ** term[1].count("-") * float(term[2] or 1)
            end = term.end()
    variances = draft.numbers(line, " ".join(variance for _, variance in normals), len(normals))
    if not (variances > 0).all():
        raise draft.error(line, f"each variance of {name} must be above 0")
    means = means.reshape(*shape, len(columns))
    return Gaussian(name, tuple(parents), means[..., 0], means[..., 1:], np.sqrt(variances).reshape(shape))
