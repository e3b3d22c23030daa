"""The Bayesian Interchange Format, version 0.15 (Cozman 1998), as JavaBayes, bnlearn and aGrUM write it."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tracker.errors import excerpt, suggest
from tracker.networks.formats.draft import Draft
from tracker.networks.formats.source import QUOTED, Scanner, refusal, unquote
from tracker.networks.network import Network

_COMMENT = r"//[^\r\n]*|/\*[\s\S]*?(?:\*/|\Z)"
_WORD = r'(?:[^\s{}()\[\]|,;"/]+|/(?![/*]))++'
_NAME = re.compile(rf"{QUOTED}|[^\s,|]+")
_PROPERTY = re.compile(r'(?:"[^"\n]*"|[^;])*+;')

Entry = tuple[int, str, str]
"""A line, what leads it (`table`, `default` or `(` and the parents' states), and its numbers."""


def read_bif(path: Path, data: bytes) -> Network:
    scanner, draft = Scanner(path, data, _COMMENT, _WORD), Draft(path)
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
        scanner.expect("discrete")
        scanner.expect("[")
        if not re.fullmatch(r"[0-9]{1,9}", count := scanner.next()):
            raise scanner.unexpected(count, "the number of states")
        scanner.expect("]")
        scanner.expect("{")
        states = _names(scanner.until("}"), int(count))
        if len(states) != int(count):
            raise scanner.error(f"{excerpt(name)} is said to have {count} states, but lists {len(states)}")
    draft.declare(line, name, states)


def _entries(scanner: Scanner) -> Iterator[Entry]:
    for token in _statements(scanner):
        if token not in ("(", "table", "default"):
            raise scanner.unexpected(token, "'table', 'default', the parents' states in brackets, or '}'")
        yield scanner.line, token + scanner.until(")") if token == "(" else token, scanner.until(";")


def _add_table(draft: Draft, line: int, name: str, parents: list[str], entries: list[Entry]) -> None:
    shape = draft.shape(line, name, parents)
    rows, lines = np.zeros(shape), np.zeros(shape[:-1])
    positions = [{state: i for i, state in enumerate(draft.states[parent])} for parent in parents]
    whole = [entry for entry in entries if entry[1][0] != "("]
    if len(whole) > len({lead for _, lead, _ in whole}):
        raise draft.error(whole[-1][0], f"{excerpt(name)} has a second {whole[-1][1]!r}")
    for at, lead, text in sorted(whole, key=lambda entry: entry[1] == "table"):
        lines[...] = at
        if lead == "default":
            rows[...] = draft.numbers(at, text, shape[-1])
        else:
            # A table counts through the variables as listed, so the variable's own state changes slowest.
            rows[...] = np.moveaxis(draft.numbers(at, text, rows.size).reshape(-1, *shape[:-1]), 0, -1)
    seen = set()
    for at, lead, text in entries:
        if lead[0] != "(":
            continue
        labels = _names(lead[1:], len(parents))
        if len(labels) != len(parents):
            raise draft.error(
                at, f"expected a state for each parent of {name}: {', '.join(parents) or 'none'}"
            )
        try:
            row = tuple(map(dict.__getitem__, positions, labels))
        except KeyError:
            parent, label = next(
                p for p in zip(parents, labels, strict=True) if p[1] not in draft.states[p[0]]
            )
            fix = suggest(label, draft.states[parent])
            raise draft.error(at, f"{excerpt(label)} is not a state of {parent}; {fix}") from None
        if row in seen:
            raise draft.error(at, f"the row for {draft.row_name(name, parents, row)} appears twice")
        seen.add(row)
        rows[row], lines[row] = draft.numbers(at, text, shape[-1]), at
    if not lines.all():
        missing = draft.row_name(name, parents, np.argwhere(lines == 0)[0].tolist())
        raise draft.error(line, f"there is no row for {missing}; add it, or a 'default' row")
    draft.add_table(line, name, parents, rows, row_lines=lines)
