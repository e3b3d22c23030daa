"""The condition that a position lies inside an area, or outside it."""

import math
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from tracker.config.model import EventConfig
from tracker.errors import Invalid, require_known
from tracker.models.axes import LINE, Axis
from tracker.models.zones.positions import LATITUDES, LONGITUDES, Pair, Positions
from tracker.numerics.types import Floats

_USUAL: tuple[Pair, ...] = (("x", "y"), ("lon", "lat"), ("longitude", "latitude"))
METRES_A_DEGREE = 111_195.0
_LEAST, _MOST = math.ulp(0.0), math.nextafter(1.0, 0.0)


class Zone:
    """An event's area, as the model's position meets it. The boundary is inside."""

    def __init__(self, event: EventConfig, axes: Mapping[str, Axis | None], sites: Collection[str]) -> None:
        """`axes` has None for a variable with states. Raises `Invalid` at one of the event's keys."""
        # These load Shapely and Numba, which a model without zones need not.
        from tracker.models.zones import edges, geometry

        assert event.area
        self.area, self.outside, self._kernels = event.area, event.outside is not None, edges
        self.pair = _pair(event, axes)
        self.geographic = is_geographic(self.pair)
        """Whether the position is a longitude and a latitude, in degrees."""
        self.site = _site(event, sites)
        """The map that it is on, or empty if the model has only one."""
        try:
            self._polygons = geometry.polygons_of(self.area.outlines, self.geographic)
            rings = geometry.boundary(self._polygons, self.geographic)
        except Invalid as error:
            raise Invalid(str(error), event.side) from None
        self.edges: Floats = np.vstack([np.hstack([ring[:-1], ring[1:]]) for ring in rings])
        self.boxes = edges.boxes_of(self.edges)
        self.low, self.high = self.boxes[:, :2].min(axis=0), self.boxes[:, 2:].max(axis=0)
        self._middle = float(self.low[0] + self.high[0]) / 2

    def beside(self, points: Floats) -> Floats:
        """(2, …) points as kernels take them, with each longitude on the zone's own turn of the Earth."""
        points = np.array(points, float, order="C")
        if self.geographic:
            points[0] -= 360 * np.rint((points[0] - self._middle) / 360)
        return points

    def holds(self, points: Floats) -> Floats:
        """(count,): 1 for each of (2, count) points that meets the condition, and else 0."""
        inside = self._kernels.contained(self.edges, self.boxes, self.beside(points))
        return 1 - inside if self.outside else inside

    def fixed_chance(self, positions: Positions) -> float | None:
        """The chance at any time, if the positions' coordinates have no say in it."""
        if self.outside and not positions.placed:
            return 0.5  # Nearly all of "anywhere" is outside, but that is no evidence of having left.
        return float(self.outside) if self.site and positions.site != self.site else None

    def chance(self, positions: Positions) -> float:
        """That the condition holds. It is 0 or 1 only on another map."""
        if (chance := self.fixed_chance(positions)) is not None:
            return chance
        weights, means = positions.weights, self.beside(positions.means)
        if positions.covariances is not None:
            chance = self._of_gaussians(weights, means, positions.covariances)
        else:
            # One more point, spread twice as widely as the others, stands for the tails that they miss.
            one, whole = 1 / (1 + 1 / float(weights @ weights)), Positions(weights, means).moments()
            assert whole.covariances is not None
            chance = (1 - one) * float(weights @ self.holds(means))
            chance += one * self._of_gaussians(whole.weights, whole.means, 4 * whole.covariances)
        return min(max(float(chance), _LEAST), _MOST)

    def _of_gaussians(self, weights: Floats, means: Floats, covariances: Floats) -> float:
        weights, covariances = np.ascontiguousarray(weights, float), np.ascontiguousarray(covariances, float)
        return self._kernels.normal_masses(self.edges, self.boxes, weights, means, covariances)[self.outside]

    def warm_up(self, *, paths: bool) -> None:
        """Compiles the kernels, which a prior that is far from the zone would not reach."""
        self.chance(Positions(np.ones(1), np.zeros((2, 1)), None, self.site))
        if paths:
            self._kernels.crossings(
                self.edges, self.boxes, np.zeros((2, 2, 1)), np.ones((2, 1, 1)), np.zeros(1)
            )

    @cached_property
    def drawings(self) -> list[dict[str, Any]]:
        """Each polygon's `name`, `rings` and a point for its `label`."""
        from tracker.models.zones.geometry import drawings

        return drawings(self.area.outlines, self._polygons, self.geographic)

    def describe(self) -> str:
        """Where it is and how large, by which a reader can tell swapped or foreign coordinates."""
        (x, y), (width, height) = (self.low + self.high) / 2, self.high - self.low
        place = f"{width:.4g} by {height:.4g} around {self.pair[0]} {x:.8g}, {self.pair[1]} {y:.8g}"
        if self.geographic:
            x, width = (x + 180) % 360 - 180, min(width, 360) * math.cos(math.radians(y))
            place = f"{width * METRES_A_DEGREE:,.0f} m by {height * METRES_A_DEGREE:,.0f} m around "
            place += f"{abs(y):.5f}° {'NS'[int(y < 0)]}, {abs(x):.5f}° {'EW'[int(x < 0)]}"
        count, skipped = len(self.area.outlines), self.area.skipped
        words = f"{'outside' if self.outside else 'inside'} {count:,} polygon{'s' * (count > 1)}, {place}"
        words += f", on the map {self.site}" if self.site else ""
        return words + (
            f"; it leaves out {skipped:,} of the geometries as points or lines" if skipped else ""
        )


def is_geographic(pair: Pair) -> bool:
    """Whether the names are those of a longitude and a latitude."""
    return pair[0].casefold() in LONGITUDES and pair[1].casefold() in LATITUDES


def usual_pair(variables: Collection[str]) -> Pair | None:
    """The position among a model's variables, going by their names."""
    return next((pair for pair in _USUAL if pair[0] in variables and pair[1] in variables), None)


def _pair(event: EventConfig, axes: Mapping[str, Axis | None]) -> Pair:
    if not (pair := event.position or usual_pair(axes)):
        problem = "the model has neither x and y nor lon and lat; name its two variables in 'position'"
        raise Invalid(problem, event.side)
    if pair[0] == pair[1]:
        raise Invalid("name two different variables", "position")
    if is_geographic((pair[1], pair[0])):
        raise Invalid(f"corners give the longitude first, so write [{pair[1]}, {pair[0]}]", "position")
    for name in pair:
        require_known("variable", name, axes, "position")
        axis = axes[name]
        if axis != LINE and not (axis and axis.turn == 360 and name == pair[0] and is_geographic(pair)):
            problem = f"{name} {f'is {axis}' if axis else 'has states'}, so it is no part of a position"
            raise Invalid(problem, "position" if event.position else event.side)
    return pair


def _site(event: EventConfig, sites: Collection[str]) -> str:
    if len(sites) < 2:
        if event.map and event.map not in sites:
            raise Invalid("the model has no 'maps' to choose from", "map")
        return ""
    if not event.map:
        raise Invalid(f"say in 'map' which map this zone is on: {', '.join(sites)}", event.side)
    require_known("map", event.map, sites, "map")
    return event.map
