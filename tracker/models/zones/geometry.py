"""Checks a zone's polygons, and joins them into one region whose edges all have it on their left."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from tracker.config.areas import MOST_CORNERS, Outline
from tracker.errors import Invalid
from tracker.numerics.types import Floats

_SEAM_DEGREES, _SEAM_METRES = 1e-6, 1e-3
"""Half the widest gap that rounding is taken to have left between neighbouring polygons."""


def polygons_of(outlines: Sequence[Outline], geographic: bool) -> list[Any]:
    """One for each outline. On the Earth they lie side by side, so some longitudes may pass ±180."""
    polygons = [_polygon(outline, geographic) for outline in outlines]
    if not geographic:
        return polygons
    # The Earth is cut open in the widest gap between them.
    west, _, east, _ = shapely.bounds(polygons).T
    starts, order = west % 360, np.argsort(west % 360)
    reached = np.maximum.accumulate(ends := (starts + east - west)[order])
    gaps = starts[order] - np.maximum(np.append(-np.inf, reached[:-1]), ends.max() - 360)
    first = order[gaps.argmax()]
    turns = np.round((west[first] + (starts - starts[first]) % 360 - west) / 360)
    return [_turned(polygon, turn) for polygon, turn in zip(polygons, turns, strict=True)]


def boundary(polygons: Sequence[Any], geographic: bool) -> list[Floats]:
    """The closed rings (corners + 1, 2) of their union: anticlockwise outside, and clockwise round holes."""
    west, _, east, _ = shapely.total_bounds(polygons)
    if geographic and east - west >= 360:  # A belt round the Earth has no ends.
        polygons = [_turned(polygon, turn) for polygon in polygons for turn in (-1, 0, 1)]
    region = shapely.union_all(polygons)
    if len(polygons) > 1:
        # A path from one room to the next must not leave the zone on its way.
        size = float(np.sqrt(shapely.area(polygons).min()))
        seam = min(_SEAM_DEGREES if geographic else _SEAM_METRES, size / 100)
        closed = region.buffer(seam, join_style="mitre").buffer(-seam, join_style="mitre")
        region = region if closed.is_empty else closed
    if shapely.get_num_coordinates(region) > 4 * MOST_CORNERS:
        raise Invalid(f"its polygons cross at over {4 * MOST_CORNERS:,} points; simplify it")
    return [
        shapely.get_coordinates(ring)[:: 1 if ring.is_ccw != bool(hole) else -1]
        for part in shapely.get_parts(region)
        for hole, ring in enumerate(shapely.get_rings(part))
    ]


def drawings(outlines: Sequence[Outline], polygons: Sequence[Any], geographic: bool) -> list[dict[str, Any]]:
    """For a map: each polygon's `name`, its `rings`, simplified if they are many, and a `label` in it."""
    drawn = []
    crowded = shapely.get_num_coordinates(polygons).sum() > 5000
    for outline, polygon in zip(outlines, polygons, strict=True):
        shown = polygon.simplify(polygon.length / 5000) if crowded else polygon
        shown = shown.segmentize(1.0) if geographic else shown  # A map's projection bends long edges.
        rings = [
            shapely.get_coordinates(ring).tolist() for ring in shapely.get_rings(shapely.get_parts(shown))
        ]
        drawn.append({"name": outline.name, "rings": rings, "label": shown.point_on_surface().coords[0]})
    return drawn


def _turned(polygon: Any, turns: float) -> Any:
    return (
        shapely.transform(polygon, lambda points: points + np.array([360 * turns, 0])) if turns else polygon
    )


def _polygon(outline: Outline, geographic: bool) -> Any:
    try:
        outer, *holes = (_filled(_unwrapped(ring) if geographic else ring) for ring in outline.rings)
        if geographic:
            holes = [_turned(it, round((outer.envelope.centroid.x - it.centroid.x) / 360)) for it in holes]
        shapely.prepare(outer)
        if not shapely.intersects(outer, holes).all() or shapely.touches(outer, holes).any():
            raise Invalid("a hole lies outside the first ring; write separate areas as a MultiPolygon")
        if (polygon := outer.difference(shapely.union_all(holes)) if holes else outer).is_empty:
            raise Invalid("its holes leave no area; the outer ring comes first")
    except Invalid as error:
        raise Invalid(f"{outline.place}{error}") from None
    return polygon


def _filled(ring: Floats) -> Any:
    if len(ring) < 3 or len(np.unique(ring, axis=0)) < 3:
        raise Invalid("a ring needs at least three different corners")
    width, length = np.linalg.svd(ring - ring.mean(axis=0), compute_uv=False)[::-1]
    if width <= max(1e-12 * length, 8 * np.spacing(np.abs(ring).max())):
        raise Invalid("a ring has no area, since its corners lie on one line")
    if not (polygon := shapely.Polygon(ring)).is_valid:
        place = re.search(r"\[(\S+) (\S+)\]", shapely.is_valid_reason(polygon))
        near = f" at [{float(place[1]):.10g}, {float(place[2]):.10g}]" if place else ""
        raise Invalid(f"a ring crosses itself{near}; list its corners in their order round the edge")
    return polygon


def _unwrapped(ring: Floats) -> Floats:
    """Each edge goes the short way round, unless the ring only makes sense with one from -180 to 180."""
    _require_degrees(ring)
    strides = np.diff(ring[:, 0], append=ring[:1, 0])
    for turns in (np.round(strides / 360), np.round(strides / 360) * (np.abs(strides) != 360)):
        lons = ring[:, 0] - 360 * (turns.cumsum() - turns)
        if not turns.sum() and (not turns.any() or np.ptp(lons)):
            return np.column_stack([lons, ring[:, 1]])
    raise Invalid("a ring goes round the Earth; add corners at longitudes 180 and -180 to close it at a pole")


def _require_degrees(ring: Floats) -> None:
    """Longitudes from 0 to 360 are common in the Pacific."""
    lons, lats = np.abs(ring).T
    if (wrong := (lats > 90) | (lons > 360)).any():
        lon, lat = ring[wrong.argmax()]
        hint = "the model believes in degrees, so save the zone in WGS 84"
        if lons.max() <= 90 and lats.max() <= 360:
            hint = "latitude and longitude seem swapped, so write [longitude, latitude]"
        raise Invalid(f"[{lon:.10g}, {lat:.10g}] is out of range: {hint}")
