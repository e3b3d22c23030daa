"""Places a network's variables in layers, parents above children (Sugiyama, Tagawa and Toda 1981)."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import fmean

from tracker.errors import TrackerError
from tracker.networks.dag import Dag

MAX_PLACES = 50_000
"""Variables, and crossings of a layer by an arc."""
_GAP, _LANE, _RISE, _SWEEPS = 22.0, 10.0, 56.0, 8

Point = tuple[float, float]
_Place = str | tuple[str, str, int]
"""A variable, or where the arc from a parent to a child passes through a layer."""


@dataclass(frozen=True)
class Layout:
    """Where the boxes and arcs of a picture go, in pixels from its top left."""

    width: float
    height: float
    corners: dict[str, Point]
    """The top left of each variable's box."""
    arcs: list[list[Point]]
    """Where each arc leaves its parent, then where it enters and leaves each gap between layers."""


def lay_out(network: Dag, width: float, heights: Mapping[str, float]) -> Layout:
    """Every box is `width` wide."""
    depth: dict[str, int] = {}
    for name in network.order:
        depth[name] = 1 + max((depth[parent] for parent in network.nodes[name].parents), default=-1)
    for name in reversed(network.order):
        if len(children := network.children[name]) > len(network.nodes[name].parents):
            depth[name] = min(depth[child] for child in children) - 1
    arcs = [(parent, name) for name, node in network.nodes.items() for parent in node.parents]
    if len(depth) + sum(depth[child] - depth[parent] - 1 for parent, child in arcs) > MAX_PLACES:
        raise TrackerError(f"this network is too large to draw: it needs more than {MAX_PLACES:,} places")
    layers: list[list[_Place]] = [[] for _ in range(max(depth.values()) + 1)]
    for name in network.nodes:
        layers[depth[name]].append(name)
    chains: list[list[_Place]] = []
    for parent, child in arcs:
        passes = [(parent, child, level) for level in range(depth[parent] + 1, depth[child])]
        for place in passes:
            layers[place[2]].append(place)
        chains.append([parent, *passes, child])
    x = _centres(layers, chains, width)
    left = min(x.values()) - width / 2 - _GAP
    x = {place: centre - left for place, centre in x.items()}
    talls = [
        max((heights[place] for place in layer if isinstance(place, str)), default=0) for layer in layers
    ]
    tops = list(accumulate((tall + _RISE for tall in talls), initial=_GAP))
    ends: dict[tuple[_Place, _Place], float] = {}
    for end, arriving in _neighbours(chains)[0].items():
        spacing = min(16.0, width / (len(arriving) + 1))
        for rank, start in enumerate(sorted(arriving, key=x.__getitem__)):
            ends[start, end] = x[end] + (rank - (len(arriving) - 1) / 2) * spacing
    routes = []
    for (parent, _), chain in zip(arcs, chains, strict=True):
        route = [(x[parent], tops[depth[parent]] + heights[parent])]
        for level, (upper, lower) in enumerate(pairwise(chain), depth[parent] + 1):
            route += [(x[upper], tops[level] - _RISE), (ends[upper, lower], tops[level])]
        routes.append(route)
    corners = {name: (x[name] - width / 2, tops[depth[name]]) for name in network.nodes}
    return Layout(max(x.values()) + width / 2 + _GAP, tops[-1] - _RISE + _GAP, corners, routes)


def _neighbours(chains: list[list[_Place]]) -> tuple[dict[_Place, list[_Place]], dict[_Place, list[_Place]]]:
    """Of each place: those joined to it from above, and from below."""
    above, below = defaultdict(list), defaultdict(list)
    for chain in chains:
        for upper, lower in pairwise(chain):
            above[lower].append(upper)
            below[upper].append(lower)
    return above, below


def _centres(layers: list[list[_Place]], chains: list[list[_Place]], width: float) -> dict[_Place, float]:
    """Sweeps up and down, moving each place to the mean of its neighbours in the layer just done."""
    above, below = _neighbours(chains)
    x: dict[_Place, float] = {}
    for sweep in range(2 * _SWEEPS + 1):
        for layer in reversed(layers) if sweep % 2 else layers:
            joined = below if sweep % 2 else above
            wanted = {p: fmean(x[q] for q in joined[p]) if p in joined else x.get(p, 0.0) for p in layer}
            layer.sort(key=wanted.__getitem__)
            sizes = [width + _GAP if isinstance(place, str) else _LANE for place in layer]
            x.update(zip(layer, _spread([wanted[place] for place in layer], sizes), strict=True))
    return x


def _spread(wanted: list[float], sizes: list[float]) -> list[float]:
    """The nearest centres, by least squares, that keep their order and do not overlap."""
    packed = [end - size / 2 for end, size in zip(accumulate(sizes), sizes, strict=True)]
    # Pool adjacent violators. SciPy's takes as long to load as the rest of the command takes to run.
    pools: list[tuple[float, int]] = []
    for want, offset in zip(wanted, packed, strict=True):
        total, count = want - offset, 1
        while pools and pools[-1][0] / pools[-1][1] > total / count:
            more, others = pools.pop()
            total, count = total + more, count + others
        pools.append((total, count))
    shifts = [total / count for total, count in pools for _ in range(count)]
    return [shift + offset for shift, offset in zip(shifts, packed, strict=True)]
