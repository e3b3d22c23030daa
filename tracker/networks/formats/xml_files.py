"""XMLBIF 0.3 and GeNIe's XDSL. In both, a table's own state changes fastest, then its last parent's."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from xml.parsers import expat

import numpy as np

from tracker.errors import Invalid, excerpt, suggest
from tracker.networks.formats.draft import Draft, named_states, rescaled
from tracker.networks.formats.source import refusal
from tracker.networks.network import Network
from tracker.networks.nodes import NoisyMax

MAX_ELEMENTS = 2_000_000
MAX_DEPTH = 100
_NEWEST_KNOWN_AGRUM = (3, 3)

_OTHER_KINDS = dict.fromkeys(("decision", "utility", "mau"), "an influence diagram")


@dataclass(slots=True)
class _Element:
    tag: str
    line: int
    attributes: dict[str, str]
    children: list["_Element"]
    pieces: list[str]

    def all(self, *tags: str) -> list["_Element"]:
        return [child for child in self.children if child.tag in tags]

    def texts(self, *tags: str) -> list[str]:
        return ["".join(child.pieces).strip() for child in self.children if child.tag in tags]

    def text(self, tag: str) -> str:
        return " ".join(self.texts(tag))

    def line_of(self, tag: str) -> int:
        return [*self.all(tag), self][0].line


def read_xml(path: Path, data: bytes) -> Network:
    """The network in `data`, the content of the file at `path`. Its root element tells the format."""
    draft = Draft(path)
    root = _parse(draft, data)
    if root.tag == "bif":
        _read_xmlbif(draft, root)
    elif root.tag == "smile":
        _read_xdsl(draft, root)
    else:
        raise draft.error(root.line, f"this is XML for {excerpt(root.tag)}, not XMLBIF or GeNIe's XDSL")
    return draft.finish()


def _parse(draft: Draft, data: bytes) -> _Element:
    """Tags and attribute names are in lower case. Expat fetches nothing unless given a handler for it."""
    parser = expat.ParserCreate()
    parser.buffer_text = parser.specified_attributes = True
    stack = [_Element("", 1, {}, [], [])]
    count = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal count
        count += 1
        line = parser.CurrentLineNumber
        if count > MAX_ELEMENTS or len(stack) > MAX_DEPTH:
            raise draft.error(line, f"more than {MAX_ELEMENTS:,} elements or {MAX_DEPTH} levels")
        if attributes:
            attributes = {key.lower(): value for key, value in attributes.items()}
        element = _Element(tag.lower(), line, attributes, [], [])
        stack[-1].children.append(element)
        stack.append(element)

    def refuse_entity(name: str, *_: object) -> None:
        raise draft.error(parser.CurrentLineNumber, f"XML entities such as {excerpt(name)} are not allowed")

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: stack.pop()
    parser.CharacterDataHandler = lambda text: stack[-1].pieces.append(text)
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        raise draft.error(error.lineno, f"not valid XML: {expat.ErrorString(error.code)}") from None
    except (LookupError, ValueError) as error:
        raise draft.error(1, f"not valid XML: {error}") from None
    return stack[0].children[0]


def _add_table(draft: Draft, element: _Element, name: str, parents: list[str], tag: str) -> None:
    shape, line = draft.shape(element.line, name, parents), element.line_of(tag)
    rows = draft.numbers(line, element.text(tag), math.prod(shape))
    draft.add_table(line, name, parents, rows.reshape(shape))


def _read_xmlbif(draft: Draft, root: _Element) -> None:
    if len(networks := root.all("network")) != 1:
        raise draft.error(root.line, f"expected one NETWORK, not {len(networks)}")
    draft.name = networks[0].text("name")
    for variable in networks[0].all("variable"):
        name, kind = variable.text("name"), variable.attributes.get("type", "").lower()
        if kind in _OTHER_KINDS:
            raise draft.error(variable.line, refusal(_OTHER_KINDS[kind], f"{name} is a {kind} node"))
        draft.declare(variable.line, name, variable.texts("outcome", "value"))
    for table in networks[0].all("definition", "probability"):
        _add_table(draft, table, table.text("for"), table.texts("given"), "table")


def _read_xdsl(draft: Draft, root: _Element) -> None:
    draft.name = root.attributes.get("id", "")
    nodes = [(node.attributes.get("id", ""), node) for group in root.all("nodes") for node in group.children]
    for name, node in nodes:
        if node.tag in _OTHER_KINDS:
            raise draft.error(node.line, refusal(_OTHER_KINDS[node.tag], f"{name} is a {node.tag} node"))
        if node.attributes.get("dynamic", "normal") != "normal":
            raise draft.error(node.line, refusal("a dynamic network", f"{name} has a place in time"))
        if node.tag not in ("cpt", "deterministic", "noisymax"):
            raise draft.error(
                node.line,
                f"{name} is of the kind {node.tag!r}; only cpt, deterministic and noisymax are read",
            )
        draft.declare(node.line, name, _states(draft, node, name))
    for dynamic in root.all("dynamic"):
        if dynamic.children:
            raise draft.error(dynamic.line, refusal("a dynamic network", "it has temporal arcs"))
    agrum = _agrum_version(root)
    for name, node in nodes:
        parents = node.text("parents").split()
        if node.tag == "cpt":
            if agrum and len(parents) > 1:
                # Unlike GeNIe, aGrUM changes the first parent's state fastest.
                if agrum > _NEWEST_KNOWN_AGRUM:
                    raise draft.error(
                        node.line, "this aGrUM's order of rows is unknown; save the network as BIF"
                    )
                parents.reverse()
            _add_table(draft, node, name, parents, "probabilities")
        elif node.tag == "deterministic":
            _add_function(draft, node, name, parents)
        else:
            _add_noisy_max(draft, node, name, parents)


def _states(draft: Draft, node: _Element, name: str) -> list[str]:
    """From GeNIe 4 on, states that are intervals or point values need no ids."""
    ids = [state.attributes.get("id", "") for state in node.all("state")]
    if all(ids):
        return ids
    if node.tag == "deterministic":
        raise draft.error(node.line, f"{name} is deterministic, so give its states ids in GeNIe")
    for tag, count in (("intervals", len(ids) + 1), ("pointvalues", len(ids))):
        if values := node.text(tag).split():
            if len(values) != count:
                raise draft.error(node.line_of(tag), f"expected {count:,} numbers, not {len(values):,}")
            break
    return named_states(ids, values, "State")


def _agrum_version(root: _Element) -> tuple[int, int] | None:
    """Of the aGrUM that wrote this file, if one did."""
    apps = [
        genie.attributes.get("app", "") for group in root.all("extensions") for genie in group.all("genie")
    ]
    found = re.match(r"aGrUM (\d{1,9})\.(\d{1,9})", " ".join(apps))
    return (int(found[1]), int(found[2])) if found else None


def _add_function(draft: Draft, node: _Element, name: str, parents: list[str]) -> None:
    shape, line = draft.shape(node.line, name, parents), node.line_of("resultingstates")
    results, rows = node.text("resultingstates").split(), np.zeros(shape).reshape(-1, shape[-1])
    positions = {state: at for at, state in enumerate(draft.states[name])}
    if len(results) != len(rows):
        raise draft.error(line, f"expected {len(rows):,} resulting states, not {len(results):,}")
    for row, state in zip(rows, results, strict=True):
        if state not in positions:
            raise draft.error(line, f"{excerpt(state)} is not a state of {name}; {suggest(state, positions)}")
        row[positions[state]] = 1
    draft.add_table(line, name, parents, rows.reshape(shape), deterministic=True)


def _add_noisy_max(draft: Draft, node: _Element, name: str, parents: list[str]) -> None:
    """States run from severest to absent. `strengths` lists each parent's states from strongest to inert,
    and `parameters` has a row for each in that order, leak excluded, and then the leak's row.
    """
    *sizes, width = draft.sizes(node.line, name, parents)
    line = node.line_of("parameters")
    draft.reserve(line, [sum(sizes) + 1, width])
    strengths = draft.numbers(node.line_of("strengths"), node.text("strengths"), sum(sizes))
    try:
        rows = draft.numbers(line, node.text("parameters"), (sum(sizes) + 1) * width).reshape(-1, width)
        (rows,) = rescaled([rows])
    except Invalid as error:
        raise draft.error(line, f"{name}, row {int(error.path[1]) + 1}: {error}") from None
    effects, start = [], 0
    for parent, size in zip(parents, sizes, strict=True):
        order = strengths[start : start + size]
        if sorted(order) != list(range(size)):
            raise draft.error(
                node.line_of("strengths"), f"the strengths must list each state of {parent} once"
            )
        if rows[start + size - 1, -1] != 1:
            raise draft.error(
                line, f"the last row for {parent} must give {draft.states[name][-1]} for certain"
            )
        effects.append(rows[start + np.argsort(order)])
        start += size
    severity = tuple(reversed(range(width)))
    draft.add(line, NoisyMax(name, draft.states[name], tuple(parents), tuple(effects), rows[-1], severity))
