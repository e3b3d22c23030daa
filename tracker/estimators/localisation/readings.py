"""Parsers of a robot's readings. Each gives a list of numbers, which can be stored and sorted."""

import math
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import numpy as np

from tracker.errors import excerpt
from tracker.estimators.localisation.landmarks import landmark_id
from tracker.values import ABSENT as ABSENT
from tracker.values import Number, is_missing

MAX_SIGHTINGS, MAX_BEAMS, MAX_RANGE = 256, 20_000, 1e5
FASTEST = 100.0
"""The default limit on commands, in m/s and rad/s."""

_COORDINATE, _ANGLE, _BEARING = Number(-1e8, 1e8), Number(-1e6, 1e6), Number(-2 * math.tau, 2 * math.tau)
_SHARPEST = 1e-8
"""The least variance of a fix."""


def _field(
    raw: Mapping[str, Any], name: str, parse: Number, unit: str = "metres and radians"
) -> float | None:
    try:
        return parse(raw.get(name))
    except ValueError as error:
        raise ValueError(f"{name} (in {unit}): {error}") from None


def _yaw(orientation: Mapping[str, Any]) -> float | None:
    x, y, z, w = (_field(orientation, name, Number(-2, 2)) or 0.0 for name in "xyzw")
    return math.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z) if any((x, y, z, w)) else None


def _errors(covariance: object, accuracy: float | None, heading: Collection[int] = (3, 6)) -> list[float]:
    """The variances xx, xy, yy and θθ that a fix claims, or nothing. In ROS, 0 or less means unknown.

    The last row of a matrix is the heading's if its size is among `heading`.
    """
    if is_missing(covariance):
        return [(own := max(accuracy**2, _SHARPEST)), 0.0, own, ABSENT] if accuracy and accuracy > 0 else []
    try:
        matrix = np.array(covariance, float).ravel()
    except (TypeError, ValueError, OverflowError):
        matrix = np.empty(0)
    if len(matrix) not in (4, 9, 36):
        raise ValueError(f"a covariance needs 4, 9 or 36 numbers, and this is {excerpt(covariance)}")
    size = math.isqrt(len(matrix))
    xx, xy, yy, tt = matrix[[0, 1, size + 1, -1]].tolist()
    if not (xx > 0 and yy > 0):
        return _errors(None, accuracy)
    if not (xy * xy <= 1.001 * xx * yy and max(xx, yy) <= 1e16):
        raise ValueError(f"{excerpt(covariance)} is no covariance of a position in square metres")
    turning = min(max(tt, _SHARPEST), 1e6) if tt > 0 and size in heading else ABSENT
    return [max(xx, _SHARPEST), 0.999 * xy, max(yy, _SHARPEST), turning]


class Pose:
    """Parses `{x, y, theta}` or a ROS pose into x, y, and as far as they are given theta and `_errors`."""

    units: ClassVar = {"x": "m", "y": "m", "theta": "rad", "accuracy": "m"}

    def __init__(self, needs_heading: bool) -> None:
        self._needed = ("x", "y", "theta") if needs_heading else ("x", "y")
        self.form = ", ".join(self._needed)
        self.columns = dict.fromkeys(("x", "y", "theta", "accuracy"), ())

    def __call__(self, raw: object) -> list[float] | None:
        if is_missing(raw):
            return None
        covariance = None
        for _ in range(3):
            if isinstance(raw, Mapping):
                covariance, raw = raw.get("covariance", covariance), raw.get("pose", raw)
        if isinstance(raw, Mapping) and all(
            isinstance(raw.get(k), Mapping) for k in ("position", "orientation")
        ):
            raw = {**raw["position"], "theta": _yaw(raw["orientation"])}
        if not isinstance(raw, Mapping) or not raw.keys() >= set(self._needed):
            raise ValueError(f"a pose needs {self.form}, and this is {excerpt(raw)}")
        pose = [_field(raw, "x", _COORDINATE), _field(raw, "y", _COORDINATE), _field(raw, "theta", _ANGLE)]
        if None in pose[: len(self._needed)]:
            return None
        errors = [] if "theta" in self._needed else _errors(covariance, _field(raw, "accuracy", _COORDINATE))
        return [ABSENT if value is None else value for value in pose if errors or value is not None] + errors


class Gps:
    """Parses a fix or a ROS NavSatFix into lat, lon, a velocity east and north, and `_errors`."""

    form = "lat, lon"
    _names = (("lat", "latitude"), ("lon", "longitude", "lng", "long"))
    columns: ClassVar = {
        "lat": _names[0],
        "lon": _names[1],
        "accuracy": ("accuracy",),
        "speed": (),
        "course": (),
    }
    units: ClassVar = {"lat": "°", "lon": "°", "accuracy": "m", "speed": "m/s", "course": "°"}
    companions = ("speed", "heading")
    """Loggers write these beside a fix, in any unit."""

    def __call__(self, raw: object) -> list[float] | None:
        if is_missing(raw):
            return None
        given = raw if isinstance(raw, Mapping) else {}
        north, east = (next((name for name in names if name in given), None) for names in self._names)
        if not (north and east):
            raise ValueError(f"a fix needs lat and lon, and this is {excerpt(raw)}")
        status = given.get("status")
        if isinstance(status, Mapping) and (_field(status, "status", _ANGLE) or 0) < 0:
            return None
        lat = _field(given, north, Number(-90, 90), "degrees")
        lon = _field(given, east, Number(-180, 360), "degrees")
        # Receivers with no fix yet send two zeros.
        if lat is None or lon is None or lat == lon == 0:
            return None
        speed = _field(given, "speed", Number(-1, 1e4), "metres a second")
        course = _field(given, "course", Number(-360, 360), "degrees")
        velocity = [ABSENT, ABSENT]
        # Phones send -1 for either if it is unknown.
        if speed is not None and speed >= 0 and course not in (None, -1):
            velocity = [speed * math.sin(angle := math.radians(course or 0.0)), speed * math.cos(angle)]
        covariance = given.get("covariance", given.get("position_covariance"))
        covariance = None if given.get("position_covariance_type") == 0 else covariance
        return [lat, lon, *velocity, *_errors(covariance, _field(given, "accuracy", _COORDINATE), ())]


class Heading:
    """Parses a `yaw`, which may be a ROS quaternion or Imu, or a compass's degrees, into [radians]."""

    def __init__(self, compass: bool) -> None:
        self._compass, self.form = compass, "degrees" if compass else "radians"

    def __call__(self, raw: object) -> list[float] | None:
        if self._compass:
            degrees = Number(-360, 360)(raw)
            return None if degrees is None else [math.radians(90 - degrees)]
        if isinstance(raw, Mapping):
            turned = raw.get("orientation", raw)
            if not (isinstance(turned, Mapping) and "w" in turned):
                raise ValueError(f"a yaw is a number or a quaternion, and this is {excerpt(raw)}")
            yaw = _yaw(turned)
        else:
            yaw = _field({"yaw": raw}, "yaw", _BEARING, "radians; `compass` takes degrees")
        return None if yaw is None else [yaw]


class Velocity:
    """Parses `{vx, vy}` in the robot's frame, where `vy` is 0 by default."""

    form = "vx, vy"
    columns: ClassVar = {"vx": (), "vy": ()}
    units: ClassVar = {"vx": "m/s", "vy": "m/s"}

    def __call__(self, raw: object) -> list[float] | None:
        if is_missing(raw):
            return None
        if not isinstance(raw, Mapping) or not raw.keys() & {"vx", "vy", "omega"}:
            raise ValueError(f"a velocity needs vx, and this is {excerpt(raw)}")
        ahead, left = (
            _field(raw, name, Number(-FASTEST, FASTEST), "metres a second") for name in ("vx", "vy")
        )
        return None if ahead is None else [ahead, left or 0.0]


class Sightings:
    """Parses a list of `{id, range, bearing, rssi}` into sorted lists. One that says nothing is left out.

    A signal's strength counts only where there is no range, and is listed only then.
    """

    form = "list of id, range and bearing"
    _fields = (
        ("range", Number(0, MAX_RANGE), "metres"),
        ("bearing", Number(-math.tau - 0.01, math.tau + 0.01), "radians"),
        ("rssi", Number(-200, 200), "dBm"),
    )
    columns: ClassVar = {"id": ("landmark", "anchor", "beacon", "id")} | {
        name: (name,) for name, _, _ in _fields
    }
    units: ClassVar = {"range": "m", "bearing": "rad", "rssi": "dBm"}
    _mistaken = (("range", {"distance", "dist"}), ("bearing", {"angle", "azimuth"}))

    def __init__(self, reads: Collection[str] | None) -> None:
        self._reads = reads or [name for name, _, _ in self._fields]

    def __call__(self, raw: object) -> list[list[Any]] | None:
        if is_missing(raw):
            return None
        items = [raw] if isinstance(raw, Mapping) else raw
        if not isinstance(items, list | tuple):
            raise ValueError(f"{excerpt(raw)} is not a list of {{id, range, bearing}}")
        if len(items) > MAX_SIGHTINGS:
            raise ValueError(f"{len(items):,} sightings are more than the limit of {MAX_SIGHTINGS}")
        return sorted(filter(None, map(self._parse, items)))

    def _parse(self, item: object) -> list[Any]:
        if not isinstance(item, Mapping) or "id" not in item or item.keys().isdisjoint(self._reads):
            raise ValueError(f"a sighting needs id, and {' or '.join(self._reads)}; this is {excerpt(item)}")
        for name, others in self._mistaken if len(item) > 2 else ():
            if name not in item and name in self._reads and (found := others.intersection(item)):
                raise ValueError(f"a sighting's {min(found)!r} must be named {name!r}")
        values = [_field(item, *field) if field[0] in self._reads else None for field in self._fields]
        values = values if values[0] is None and values[2] is not None else values[:2]
        if is_missing(item["id"]) or values.count(None) == len(values):
            return []
        return [landmark_id(item["id"]), *(ABSENT if value is None else value for value in values)]


class Scan:
    """Parses a ROS LaserScan into [angles, ranges] of up to `beams` evenly chosen returns."""

    form = "angles and ranges"

    def __init__(self, beams: int) -> None:
        self._beams = beams

    def __call__(self, raw: object) -> list[list[float]] | None:
        if is_missing(raw):
            return None
        if not isinstance(raw, Mapping) or not isinstance(raw.get("ranges"), list | tuple):
            raise ValueError(f"a scan needs a list of ranges, and this is {excerpt(raw)}")
        if len(raw["ranges"]) > MAX_BEAMS:
            raise ValueError(f"{len(raw['ranges']):,} ranges are more than the limit of {MAX_BEAMS:,}")
        first, increment = _field(raw, "angle_min", _BEARING), _field(raw, "angle_increment", _BEARING)
        if first is None or not increment:
            raise ValueError("a scan needs angle_min, and an angle_increment other than 0")
        if abs(increment) * (len(raw["ranges"]) - 1) > 1.1 * math.tau:
            raise ValueError("the beams span more than a full turn; angle_increment must be in radians")
        try:
            ranges = np.array(raw["ranges"], float).reshape(len(raw["ranges"]))
        except (TypeError, ValueError, OverflowError):
            raise ValueError(f"ranges must be numbers, and these are {excerpt(raw['ranges'])}") from None
        shortest = _field(raw, "range_min", Number(0)) or 0.0
        longest = min(_field(raw, "range_max", Number(0, math.inf)) or MAX_RANGE, MAX_RANGE)
        kept = np.flatnonzero((ranges > 0) & (ranges >= shortest) & (ranges < longest))
        kept = kept if increment > 0 else kept[::-1]
        if len(kept) > self._beams:
            kept = kept[np.linspace(0, len(kept) - 1, self._beams).round().astype(int)]
        return [(first + increment * kept).tolist(), ranges[kept].tolist()]
