"""A robot's inputs: the role of each, and how its readings are parsed."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import ValidationError

from tracker.base.documents import Section, explain
from tracker.config.model import InputConfig, Kind
from tracker.errors import Invalid, excerpt, suggest
from tracker.estimators.particle.config import COMMANDS, Mount, ParticleInput, RobotConfig
from tracker.estimators.localisation.sightings import MAX_RANGE, Sightings
from tracker.estimators.protocol import Input, Parser
from tracker.values import Choice, Number, is_missing

SENSORS = ("landmarks", "scan", "fix")
"""The roles that several inputs may share, each with its own mount."""
ROLES = (*COMMANDS, "odom", *SENSORS, "map")
TUNABLE = ("motion", "sightings", "fixes")
FASTEST = 100.0
"""The default limit on commands, in m/s and rad/s."""
MAX_BEAMS = 20_000

_COORDINATE, _ANGLE, _BEARING = Number(-1e8, 1e8), Number(-1e6, 1e6), Number(-2 * math.tau, 2 * math.tau)


def _field(raw: Mapping[str, Any], name: str, parse: Number) -> float | None:
    try:
        return parse(raw.get(name))
    except ValueError as error:
        raise ValueError(f"{name} (in metres and radians): {error}") from None


class Pose:
    """Parses `{x, y, theta}`, or a ROS pose with `position` and `orientation`, into a list."""

    def __init__(self, needs_heading: bool) -> None:
        self._needed = ("x", "y", "theta") if needs_heading else ("x", "y")
        self.form = ", ".join(self._needed)

    def __call__(self, raw: object) -> list[float] | None:
        if is_missing(raw):
            return None
        for _ in range(2):
            raw = raw.get("pose", raw) if isinstance(raw, Mapping) else raw
        if isinstance(raw, Mapping) and all(
            isinstance(raw.get(k), Mapping) for k in ("position", "orientation")
        ):
            x, y, z, w = (_field(raw["orientation"], name, Number(-2, 2)) or 0.0 for name in "xyzw")
            theta = math.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)
            raw = {**raw["position"], "theta": theta if any((x, y, z, w)) else None}
        if not isinstance(raw, Mapping) or not raw.keys() >= set(self._needed):
            raise ValueError(f"a pose needs {self.form}, and this is {excerpt(raw)}")
        pose = [_field(raw, "x", _COORDINATE), _field(raw, "y", _COORDINATE), _field(raw, "theta", _ANGLE)]
        return None if None in pose[: len(self._needed)] else [value for value in pose if value is not None]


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


class Setting:
    """Parses one entity's value of a setting, within the limits that the config puts on it."""

    form = "number"

    def __init__(self, section: type[Section], name: str) -> None:
        self._section, self._name = section, name

    def __call__(self, raw: object) -> Any:
        if is_missing(raw):
            return None
        try:
            return getattr(self._section.model_validate({self._name: raw}), self._name)
        except ValidationError as error:
            raise ValueError(explain(error.errors()[0])[0]) from None


def assign_roles(
    config: RobotConfig, given: Mapping[str, ParticleInput]
) -> tuple[dict[str, Input], dict[str, str]]:
    """The robot's inputs, with those that its maps imply, and the role or setting that each measures."""
    roles = {name: source.measures or name for name, source in given.items()}
    taken, sites = set(roles.values()), config.sites().values()
    has = {"scan": any(site.map for site in sites), "landmarks": any(site.landmarks for site in sites)}
    has["map"] = bool(config.maps)
    if "odom" in taken and taken & set(COMMANDS):
        raise Invalid("a robot moves by odom or by v and omega, and not by both", "inputs")
    by_odometry = "odom" in taken or (has["scan"] and not taken & set(COMMANDS))
    implied = [*(["odom"] if by_odometry else COMMANDS), *(role for role in has if has[role])]
    implied += [] if has["scan"] or has["landmarks"] else ["fix"]
    roles |= {role: role for role in implied if role not in taken and role not in roles}
    sections: dict[str, type[Section]] = {name: type(getattr(config, name)) for name in TUNABLE}
    sections |= {f"{name}.mount": Mount for name, role in roles.items() if role in SENSORS}
    settings = {
        f"{prefix}.{name}": Setting(section, name)
        for prefix, section in sections.items()
        for name in section.model_fields
    }
    inputs: dict[str, Input] = {}
    first: dict[str, str] = {}
    for name, role in roles.items():
        if role not in ROLES and role not in settings:
            known = [*ROLES, *settings]
            raise Invalid(f"'measures' must name a robot's input; {suggest(role, known)}", "inputs", name)
        if first.setdefault(role, name) != name and role not in SENSORS:
            raise Invalid(f"{first[role]!r} already measures {role}", "inputs", name)
        if name in ROLES and name != role:
            raise Invalid(f"an input named {name} cannot measure {role}", "inputs", name)
        if not has.get(role, True):
            needed = {"scan": "map", "map": "maps"}.get(role, role)
            raise Invalid(f"this input needs robot.{needed}", "inputs", name)
        source = _checked(name, role, given.get(name))
        inputs[name] = Input(source, settings.get(role) or _parser(role, source, config))
    return inputs, roles


def _checked(name: str, role: str, source: ParticleInput | None) -> ParticleInput:
    kind: Kind = "sample" if role in (*SENSORS, "odom") else "control"
    source = source or ParticleInput(kind=kind)
    if source.kind != kind:
        raise Invalid(f"this input must be a {kind}", "inputs", name, "kind")
    allowed: Sequence[str] = ("min", "max") if role in COMMANDS else ("mount",) if role in SENSORS else ()
    for field in sorted(source.model_fields_set - {*InputConfig.model_fields, "measures", *allowed}):
        raise Invalid(f"{role} has no such setting; noise is set under robot", "inputs", name, field)
    if role == "landmarks" and source.every is None:
        # None may be in view for minutes.
        return source.model_copy(update={"every": math.inf})
    return source


def _parser(role: str, source: ParticleInput, config: RobotConfig) -> Parser:
    if role in COMMANDS:
        low = -FASTEST if source.min is None else source.min
        return Number(low, FASTEST if source.max is None else source.max)
    if role == "map":
        return Choice(list(config.sites()))
    if role == "scan":
        return Scan(config.laser.beams)
    return Sightings() if role == "landmarks" else Pose(needs_heading=role == "odom")
