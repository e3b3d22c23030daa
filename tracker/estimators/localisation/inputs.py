"""A robot's inputs, and the role of each."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from tracker.base.documents import Section, explain
from tracker.base.units import same_unit
from tracker.config.model import InputConfig, Kind
from tracker.errors import Invalid, suggest
from tracker.estimators.localisation.config import COMMANDS, Mount, RobotConfig
from tracker.estimators.localisation.readings import FASTEST, Gps, Heading, Pose, Scan, Sightings, Velocity
from tracker.estimators.particle.config import ParticleInput
from tracker.estimators.protocol import Input, Parser
from tracker.values import Choice, Number, is_missing

SENSORS = ("fix", "gps", "yaw", "compass", "velocity", "landmarks", "scan")
"""The roles that several inputs may share, each with its own mount, in the order in which they are read."""
POSITIONS = ("fix", "gps", "landmarks", "scan")
ROLES = (*COMMANDS, "odom", *SENSORS, "map")
TUNABLE = ("motion", "sightings", "fixes")
SHARED = ("biases", "reads")
"""The settings that no entity has its own of."""
UNITS = {"v": "m/s", "omega": "rad/s", "yaw": "rad", "compass": "°"}
WHEELS_EXPIRE = 5.0
"""Outdoors, the seconds after which `v` and `omega` are unknown again. There they are no commands."""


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
    if (outdoors := "gps" in taken) and (any(has.values()) or "fix" in taken):
        raise Invalid("a model with gps is on the Earth, so it can have no map, landmarks or fix", "inputs")
    if "odom" in taken and taken & set(COMMANDS):
        raise Invalid("a robot moves by odom or by v and omega, and not by both", "inputs")
    by_odometry = "odom" in taken or (has["scan"] and not taken & set(COMMANDS))
    implied = [*(["odom"] if by_odometry else COMMANDS), *(role for role in has if has[role])]
    implied += [] if has["scan"] or has["landmarks"] or outdoors else ["fix"]
    roles |= {role: role for role in implied if role not in taken and role not in roles}
    sections: dict[str, type[Section]] = {name: type(getattr(config, name)) for name in TUNABLE}
    sections |= {f"{name}.mount": Mount for name, role in roles.items() if role in SENSORS}
    settings = {
        f"{prefix}.{name}": Setting(section, name)
        for prefix, section in sections.items()
        for name in section.model_fields
        if name not in SHARED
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
        if outdoors and role in COMMANDS and "expires" not in source.model_fields_set:
            source = source.model_copy(update={"expires": WHEELS_EXPIRE})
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
    if role in UNITS:
        if not same_unit(source.unit or UNITS[role], UNITS[role]):
            advice = "for a device that sends another unit, set `unit` in its route"
            raise Invalid(f"{role} is always in {UNITS[role]}; {advice}", "inputs", name, "unit")
        source = source.model_copy(update={"unit": UNITS[role]})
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
    if role == "landmarks":
        return Sightings(config.sightings.reads)
    if role in ("yaw", "compass"):
        return Heading(compass=role == "compass")
    return (
        Gps() if role == "gps" else Velocity() if role == "velocity" else Pose(needs_heading=role == "odom")
    )
