"""Self-contained SVG pictures: a network with its posteriors, and a test's curve against prevalence."""

import html
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from tracker.networks.dag import Dag
from tracker.networks.layout import Point, lay_out
from tracker.networks.screening import Screening

MAX_ROWS = 8
"""A variable with more states shows its likeliest."""
_WIDTH, _HEAD, _ROW = 184, 24, 17
_INK, _GREY, _BLUE, _AMBER = "#1f2933", "#7b8794", "#2563a8", "#b45309"


def percent(probability: float) -> str:
    """Shows 0% and 100% only for what is certain."""
    if 0.999 < probability < 1 - 1e-12:
        return ">99.9%"
    return f"{100 * probability:.{2 if probability < 0.01 else 3}g}%"


def _escaped(text: str) -> str:
    return html.escape("".join(letter if letter.isprintable() else "\ufffd" for letter in text))


def _text(x: float, y: float, text: str, style: str = "", limit: int = 200) -> str:
    shown = text if len(text) <= limit else text[: limit - 1] + "…"
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{_escaped(shown)}</text>'


def _picture(width: float, height: float, title: str, parts: list[str]) -> str:
    size = f'width="{width:.0f}" height="{height:.0f}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width:.0f} {height:.0f}" '
        f'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{_INK}">'
    )
    return "\n".join(
        [head, f"<title>{_escaped(title)}</title>", f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"]
    )


def draw_network(
    network: Dag, posteriors: Mapping[str, Mapping[str, Any]], observed: Collection[str] = ()
) -> str:
    """`posteriors` is the result of a query. A variable that it lacks is drawn by its name alone."""
    rows = {name: _rows(posteriors.get(name, {}), bool(node.states)) for name, node in network.nodes.items()}
    heights = {name: _HEAD + _ROW * len(lines) + 6 for name, lines in rows.items()}
    layout = lay_out(network, _WIDTH, heights)
    parts = [_arc(route) for route in layout.arcs]
    for name, corner in layout.corners.items():
        parts += _box(name, corner, heights[name], rows[name], _AMBER if name in observed else _BLUE)
    return _picture(layout.width, layout.height, network.name or "Bayesian network", parts)


def _rows(posterior: Mapping[str, Any], discrete: bool) -> list[tuple[str, str, float]]:
    """A label, a value and the length of a bar."""
    if not posterior:
        return []
    if not discrete:
        low, high = (posterior["quantiles"][level] for level in ("0.05", "0.95"))
        moments = [(key, f"{posterior[key]:.4g}", 0.0) for key in ("mean", "sd")]
        return [*moments, ("90%", f"{low:.4g} to {high:.4g}", 0.0)]
    shown = list(posterior.items())
    if len(shown) > MAX_ROWS:
        ranked = sorted(posterior, key=posterior.__getitem__, reverse=True)
        rest = ranked[MAX_ROWS - 1 :]
        shown = [(state, p) for state, p in shown if state in ranked[: MAX_ROWS - 1]]
        shown.append((f"({len(rest)} others)", sum(posterior[state] for state in rest)))
    return [(state, percent(p), p) for state, p in shown]


def _box(
    name: str, corner: Point, height: float, rows: list[tuple[str, str, float]], colour: str
) -> Iterator[str]:
    yield f'<g transform="translate({corner[0]:.1f},{corner[1]:.1f})"><title>{_escaped(name)}</title>'
    yield f'<rect width="{_WIDTH}" height="{height}" rx="3" fill="#fff" stroke="{colour}"/>'
    yield f'<rect width="{_WIDTH}" height="{_HEAD - 2}" rx="3" fill="{colour}"/>'
    yield _text(8, 15, name, 'fill="#fff" font-weight="bold"', limit=21)
    tint = "#fbd9a8" if colour == _AMBER else "#c5dcf5"
    for at, (label, value, share) in enumerate(rows):
        top = _HEAD + 2 + at * _ROW
        if (length := share * (_WIDTH - 8)) > 0.1:
            yield f'<rect x="4" y="{top}" width="{length:.1f}" height="{_ROW - 2}" fill="{tint}"/>'
        yield _text(8, top + 12, label, limit=17)
        yield _text(_WIDTH - 8, top + 12, value, 'text-anchor="end"')
    yield "</g>"


def _arc(route: list[Point]) -> str:
    x, y = route[-1]
    route = [*route[:-1], (x, y - 8)]
    path = f"M{route[0][0]:.1f} {route[0][1]:.1f}"
    for (x0, y0), (x1, y1) in zip(route[1::2], route[2::2], strict=True):
        middle = (y0 + y1) / 2
        path += f" L{x0:.1f} {y0:.1f} C{x0:.1f} {middle:.1f} {x1:.1f} {middle:.1f} {x1:.1f} {y1:.1f}"
    head = f'<path d="M{x:.1f} {y:.1f} l-4 -8 h8 z" fill="{_GREY}"/>'
    return f'<path d="{path}" fill="none" stroke="{_GREY}" stroke-width="1.3"/>{head}'


def draw_screening(test: Screening) -> str:
    """The posterior after each result, against prevalence on a logarithmic axis."""
    decades = max(3, math.ceil(-math.log10(max(test.prevalence, 1e-9))))

    def place(prevalence: float, probability: float) -> Point:
        return 60 + 540 * (1 + math.log10(max(prevalence, 10**-decades)) / decades), 340 - 290 * probability

    def line(points: list[Point], colour: str, width: float = 1) -> str:
        path = " L".join(f"{x:.1f} {y:.1f}" for x, y in points)
        return f'<path d="M{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'

    title = f"Sensitivity {percent(test.sensitivity)}, specificity {percent(test.specificity)}"
    parts = [
        _text(60, 20, title, 'font-weight="bold"'),
        _text(330, 380, "Prevalence", 'text-anchor="middle"'),
    ]
    for tick in (0, 0.25, 0.5, 0.75, 1):
        parts.append(line([place(0, tick), place(1, tick)], "#e4e7eb"))
        parts.append(_text(52, place(0, tick)[1] + 4, percent(tick), 'text-anchor="end"'))
    for tick in (10.0**-power for power in range(decades + 1)):
        parts.append(line([place(tick, 0), place(tick, 1)], "#e4e7eb"))
        parts.append(_text(place(tick, 0)[0], 358, percent(tick), 'text-anchor="middle"'))
    curve = [replace(test, prevalence=10 ** (-decades * step / 300)) for step in range(301)]
    for positive, colour, left in ((True, _AMBER, 60), (False, _BLUE, 330)):
        known = [(at.prevalence, p) for at in curve if (p := at.posterior(positive)) is not None]
        if known:
            parts.append(line([place(*point) for point in known], colour, 2))
        if (here := test.posterior(positive)) is not None:
            x, y = place(test.prevalence, here)
            label = f"P(condition | {'positive' if positive else 'negative'}) = {percent(here)}"
            parts.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="{colour}"/>')
            parts.append(_text(left, 39, label, f'fill="{colour}"'))
    return _picture(630, 394, title, parts)
