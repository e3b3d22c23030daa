"""The Bayesian Interchange Format, version 0.15 (Cozman 1998), as JavaBayes, bnlearn and aGrUM write it."""

import math
import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np

from tracker.errors import excerpt, suggest
from tracker.networks.formats.draft import Draft
from tracker.networks.formats.source import QUOTED, Scanner, Syntax, refusal, unquote
from tracker.networks.network import Network

_COMMENT = r"//[^\r\n]*|/\*[\s\S]*?(?:\*/|\Z)"
_WORD = r'(?:[^\s{}()\[\]|,;"/]+|/(?![/*]))++'
_SYNTAX = Syntax(_COMMENT, _WORD)
_NAME = re.compile(rf"{QUOTED}|[^\s,|]+")
_PLAIN_NAME = re.compile(r'[^\s,|"]+')
_PROPERTY = re.compile(r'(?:"[^"\n]*"|[^;])*+;')
_PLAIN = r'[^{}();"/]*+'
_PLAIN_ROWS = re.compile(rf"(?:\({_PLAIN}\){_PLAIN};\s*+)++")
_PLAIN_TYPE = re.compile(rf"type\s++discrete\s*+\[\s*+([0-9]{{1,9}})\s*+\]\s*+\{{({_PLAIN})\}}\s*+;?")
"""These two take the usual statements, which have no comment or quote, without a step for each token."""

Entry = tuple[int, str, str]
"""A line, what leads it (`table`, `default` or `(` and the parents' states), and its numbers."""


def read_bif(path: Path, data: bytes) -> Network:
    """The network in `data`, the content of the BIF file at `path`."""
    scanner, draft = Scanner(path, data, _SYNTAX), Draft(path)
    blocks = []
    while keyword := scanner.next().lower():
        if keyword == "network":
            draft.name = unquote(scanner.until("{").strip())
            for token in _statements(scanner):
                raise scanner.unexpected(token, "'property' or '}'")
        elif keyword == "variable":
            _read_variable(scanner, draft)
        elif keyword == "probability":
            scanner.expect("(")
            line, family = scanner.line, _names(scanner.until(")"))
            if not family:
                raise scanner.error("expected the name of a variable")
            scanner.expect("{")
            blocks.append((line, family[0], family[1:], list(_entries(scanner))))
        elif keyword == "markov":
            raise scanner.error(refusal("a Markov network"))
        elif keyword != ";":
            raise scanner.unexpected(keyword, "'network', 'variable' or 'probability'")
    for block in blocks:
        _add_table(draft, *block)
    return draft.finish()


def _names(text: str, count: int | None = None) -> list[str]:
    names = _NAME.findall(text)
    if '"' in text:
        return [unquote(name) for name in names]
    if count is not None and len(names) > count == text.count(",") + 1:
        return [name.strip() for name in text.split(",")]
    return names


def _statements(scanner: Scanner) -> Iterator[str]:
    """The first token of each statement of a block, other than its properties."""
    while (token := scanner.next().lower()) != "}":
        if token == "property":
            scanner.skip(_PROPERTY, "';' to end this property")
        elif token != ";":
            yield token


def _read_variable(scanner: Scanner, draft: Draft) -> None:
    name, line = scanner.name(), scanner.line
    states: list[str] = []
    scanner.expect("{")
    for token in _statements(scanner):
        if token != "type" or states:
            raise scanner.unexpected(token, "one 'type', 'property' or '}'")
        plain = scanner.match(_PLAIN_TYPE)
        count, text = plain.groups() if plain else _read_type(scanner)
        states = _names(text, int(count))
        if len(states) != int(count):
            raise scanner.error(f"{excerpt(name)} is said to have {count} states, but lists {len(states)}")
    draft.declare(line, name, states)


def _read_type(scanner: Scanner) -> tuple[str, str]:
    scanner.expect("discrete")
    scanner.expect("[")
    if not re.fullmatch(r"[0-9]{1,9}", count := scanner.next()):
        raise scanner.unexpected(count, "the number of states")
    scanner.expect("]")
    scanner.expect("{")
    return count, scanner.until("}")


def _entries(scanner: Scanner) -> Iterator[Entry]:
    for token in _statements(scanner):
        if token not in ("(", "table", "default"):
            raise scanner.unexpected(token, "'table', 'default', the parents' states in brackets, or '}'")
        line = scanner.line
        if token == "(" and (plain := scanner.match(_PLAIN_ROWS)):
            for row in plain[0].split("(")[1:]:
                lead, _, rest = row.partition(")")
                yield line, "(" + lead, rest.partition(";")[0]
                line += row.count("\n")
        else:
            yield line, token + scanner.until(")") if token == "(" else token, scanner.until(";")


def _add_table(draft: Draft, line: int, name: str, parents: list[str], entries: list[Entry]) -> None:
    shape = draft.shape(line, name, parents)
    whole = {entry[1]: entry for entry in entries if entry[1][0] != "("}
    listed = _listed(draft, name, parents, [entry for entry in entries if entry[1][0] == "("])
    if len(whole) + len(listed) < len(entries):
        at, lead, _ = [entry for entry in entries if entry[1] in whole][-1]
        raise draft.error(at, f"{excerpt(name)} has a second {lead!r}")
    rows = np.empty(shape)
    if "default" in whole:
        line, _, text = whole["default"]
        rows[...] = draft.numbers(line, text, shape[-1])
    if "table" in whole:
        # A table counts through the variables as listed, so the variable's own state changes slowest.
        line, _, text = whole["table"]
        rows.reshape(-1, shape[-1])[...] = draft.numbers(line, text, rows.size).reshape(shape[-1], -1).T
    if listed:
        rows.reshape(-1, shape[-1])[list(listed)] = draft.rows(list(listed.values()), shape[-1])
    if not whole and len(listed) < math.prod(shape[:-1]):
        missing = next(row for at, row in enumerate(product(*map(range, shape[:-1]))) if at not in listed)
        row = draft.row_name(name, parents, missing)
        raise draft.error(line, f"there is no row for {row}; add it, or a 'default' row")

    def row_line(row: tuple[int, ...]) -> int:
        return listed.get(int(np.ravel_multi_index((*row, 0), shape)) // shape[-1], (line,))[0]

    draft.add_table(line, name, parents, rows, row_line=row_line)


def _listed(draft: Draft, name: str, parents: list[str], entries: list[Entry]) -> dict[int, tuple[int, str]]:
    """The line and numbers of each row that is given by its parents' states, by its place in the table."""
    axes = [draft.states[parent] for parent in parents]
    usual = {}
    # Looking a whole row up by its usual spelling is several times as fast as taking it apart.
    if len(entries) == math.prod(map(len, axes)) and _PLAIN_NAME.fullmatch("".join(map("".join, axes))):
        usual = {"(" + ", ".join(labels): place for place, labels in enumerate(product(*axes)) if all(labels)}
    positions: list[dict[str, int]] = []
    listed = {}
    for at, lead, text in entries:
        if (place := usual.get(lead)) is None:
            positions = positions or [{state: i for i, state in enumerate(states)} for states in axes]
            place = _place(draft, at, name, parents, positions, lead)
        if place in listed:
            row = list(map(int, np.unravel_index(place, [*map(len, axes), 1])[:-1]))
            raise draft.error(at, f"the row for {draft.row_name(name, parents, row)} appears twice")
        listed[place] = at, text
    return listed


def _place(
    draft: Draft, at: int, name: str, parents: list[str], positions: list[dict[str, int]], lead: str
) -> int:
    labels, place = _names(lead[1:], len(parents)), 0
    if len(labels) != len(parents):
        raise draft.error(at, f"expected a state for each parent of {name}: {', '.join(parents) or 'none'}")
    for parent, states, label in zip(parents, positions, labels, strict=True):
        if label not in states:
            raise draft.error(at, f"{excerpt(label)} is not a state of {parent}; {suggest(label, states)}")
        place = place * len(states) + states[label]
    return place
