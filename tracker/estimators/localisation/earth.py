"""Latitude and longitude on a plane that touches the Earth at an origin. Kernels can call all of these.

The projection is azimuthal equidistant, scaled by the two radii of curvature of WGS 84 at the origin. It has
an exact inverse everywhere, and its metres are true to a few millimetres within a kilometre.
"""

import math

from tracker.numerics.kernels import jitable

_EQUATOR, _ECCENTRICITY_SQUARED = 6_378_137.0, 6.69437999014e-3


@jitable
def radii(lat: float) -> tuple[float, float]:
    """The metres in a radian of arc, eastwards and northwards."""
    flattening = 1 - _ECCENTRICITY_SQUARED * math.sin(math.radians(lat)) ** 2
    east = _EQUATOR / math.sqrt(flattening)
    return east, east * (1 - _ECCENTRICITY_SQUARED) / flattening


@jitable
def to_plane(lat0: float, lon0: float, lat: float, lon: float) -> tuple[float, float]:
    """Metres east and north of the origin."""
    start, end, turn = math.radians(lat0), math.radians(lat), math.radians(lon - lon0)
    sagging = 2 * math.cos(end) * math.sin(turn / 2) ** 2
    east, north = math.cos(end) * math.sin(turn), math.sin(end - start) + math.sin(start) * sagging
    level = math.hypot(east, north)
    arc = math.atan2(level, math.cos(end - start) - math.cos(start) * sagging) / level if level else 1.0
    across, along = radii(lat0)
    return across * arc * east, along * arc * north


@jitable
def to_globe(lat0: float, lon0: float, x: float, y: float) -> tuple[float, float]:
    """The latitude and longitude of a place on the plane."""
    across, along = radii(lat0)
    start, arc = math.radians(lat0), math.hypot(x / across, y / along)
    shrink = math.sin(arc) / arc if arc else 1.0
    east, north, up = shrink * x / across, shrink * y / along, math.cos(arc)
    outwards = up * math.cos(start) - north * math.sin(start)
    lat = math.atan2(up * math.sin(start) + north * math.cos(start), math.hypot(east, outwards))
    return math.degrees(lat), (lon0 + math.degrees(math.atan2(east, outwards)) + 180) % 360 - 180


@jitable
def convergence(lat0: float, lon0: float, lat: float, lon: float) -> float:
    """The radians anticlockwise from the plane's y axis to true north, at a place near the origin."""
    start, end, turn = math.radians(lat0), math.radians(lat), math.radians(lon - lon0)
    along = math.sin(start) * math.sin(end) * math.cos(turn) + math.cos(start) * math.cos(end)
    return math.atan2(math.sin(end) * math.sin(turn), along)
