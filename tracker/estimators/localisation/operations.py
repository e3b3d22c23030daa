"""Turns a step into the operations that the kernels run. None depends on the belief or on what `fit` tunes.

So a log is planned once, however often a fit passes over it. An entity's memory holds:

- `site`: the name of the map, or None until a reading or an input settles it;
- `gap`: the seconds that usually pass between steps, and `commanded`: whether `v` has ever come;
- `unheard` and `heard_gap`: the seconds since the last reading of position, and the usual ones;
- `sole`: the landmark that alone has been sighted lately, or None, and for how many seconds;
- `clock` and `driven`: the seconds that have passed, and the metres that the wheels have gone, resets aside;
- `fixed`: each input's last fix, `driven` when that first came, and `clock` when it last counted;
- `odom`, `rate`, `age` and `odom_gap`: the last odometry, its change a second, the seconds since and usually;
- `reached`: the odometry up to which the belief has moved, or None if it has coasted since;
- `fastest`: the odometry's highest speed lately;
- `view`: a clock that advances by one whenever sightings and scans have become fresh;
- `seen` and `scanned`: `view` at the last sighting of each recent landmark, and at the last scan;
- `slots`: the landmarks whose biases are states, and `used`: their places, the least recently seen first.
"""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

from tracker.base.documents import Section
from tracker.estimators.localisation import code
from tracker.estimators.localisation.config import Mount, RobotConfig, SightingConfig
from tracker.estimators.localisation.inputs import POSITIONS, SENSORS
from tracker.estimators.localisation.layout import BASE, MAX_SLOTS
from tracker.estimators.localisation.motion import GAIN_MEMORY, arc_between
from tracker.estimators.localisation.readings import ABSENT, MAX_SIGHTINGS
from tracker.estimators.localisation.resets import JUMP, arc_since_reset, chance_of_reset
from tracker.estimators.localisation.setting import FIRST_BIAS, SETTINGS, as_number
from tracker.estimators.localisation.site import Site
from tracker.estimators.localisation.update import FROZEN
from tracker.estimators.protocol import Step, Value
from tracker.models.continuous import wrapped
from tracker.numerics.types import Floats

Settings = TypeVar("Settings", bound=Section)
Memory = dict[str, Any]
Operations = list[float]
"""Rows of `WIDTH` numbers, end to end."""

EXTRAPOLATED = 0.5
"""The most seconds for which odometry is extrapolated, to a reading that falls between two of its own."""
_EPOCH = 1.0
"""The seconds for which a receiver may be polled before it has a new fix."""
_CREEP = 0.05
"""The metres a second that wheels at rest may report."""
_PADDING = [0.0] * code.WIDTH
_NO_MOUNT, _NAN = (0.0, 0.0, 0.0), math.nan


def new_memory() -> Memory:
    """That of an entity before its first step."""
    timing = {"gap": 0.0, "commanded": False, "unheard": 0.0, "heard_gap": 0.0, "sole": [None, 0.0]}
    odometry = {"odom": None, "reached": None, "rate": [0.0] * 3, "age": 0.0, "odom_gap": 0.0, "fastest": 0.0}
    fixes: Memory = {"clock": 0.0, "driven": 0.0, "fixed": {}}
    views = {"view": 0.0, "scanned": -1.0, "seen": {}, "slots": [], "used": []}
    return {"site": None, **timing, **odometry, **fixes, **views}


def _row(operations: Operations, *numbers: float) -> None:
    operations += numbers
    operations += _PADDING[len(numbers) :]


def _command(operations: Operations, kind: int, *values: float) -> None:
    _row(operations, kind, *_PADDING[1 : code.VALUE], *values)


def add_pose(operations: Operations, pose: Floats, covariance: Floats) -> None:
    """A reading of the whole pose, (3,), whose errors have this covariance, (3, 3)."""
    _row(
        operations,
        code.POSE,
        *_NO_MOUNT,
        *pose.tolist(),
        *covariance[[0, 0, 1, 0, 1, 2], [0, 1, 1, 2, 2, 2]].tolist(),
    )


def _usual(gap: float, latest: float) -> float:
    """Near the longest of the recent gaps. One long silence says little about the next."""
    return max(0.9 * gap, min(latest, 3 * gap + 1.0)) if gap else min(latest, 60.0)


class Planner:
    """For one model. Each method adds to some operations, and replaces values in the memory."""

    def __init__(
        self,
        config: RobotConfig,
        roles: Mapping[str, str],
        mounts: Mapping[str, Mount],
        sites: Mapping[str, Site],
    ) -> None:
        self._config, self._roles, self._mounts = config, roles, mounts
        self._names = {role: name for name, role in roles.items()}
        self._v, self._omega, self._odom = (self._names.get(role, "") for role in ("v", "omega", "odom"))
        self._outdoors = "gps" in self._names
        self._has_heading = "yaw" in self._names or "compass" in self._names
        self._settings = [(name, *role.rsplit(".", 1)) for name, role in roles.items() if "." in role]
        self._numbers = [(name, SETTINGS.index(role)) for name, role in roles.items() if role in SETTINGS]
        self._order = {name: SENSORS.index(role) for name, role in roles.items() if role in SENSORS}
        self._positions = {name for name, role in roles.items() if role in POSITIONS}
        self._biases = {name: FIRST_BIAS + place for place, name in enumerate(config.sightings.biases)}
        self._marks = {
            name: {mark: (*at, place) for place, (mark, at) in enumerate(site.landmarks.items())}
            for name, site in sites.items()
        }
        self.slots = min(max(map(len, self._marks.values())), MAX_SLOTS)

    def tuned(self, section: Settings, prefix: str, controls: Mapping[str, Value]) -> Settings:
        """The section, with this entity's own values of its settings."""
        if not self._settings:
            return section
        own = {key: controls[name] for name, at, key in self._settings if at == prefix and name in controls}
        return section.model_copy(update=own) if own else section

    def mount(self, name: str, controls: Mapping[str, Value]) -> tuple[float, float, float]:
        """An input's x, y and theta on this entity."""
        mount = self.tuned(self._mounts[name], f"{name}.mount", controls)
        return mount.x, mount.y, mount.theta

    def _set(self, operations: Operations, controls: Mapping[str, Value]) -> None:
        for name, place in self._numbers:
            if name in controls:
                _command(operations, code.SET, place, as_number(controls[name]))

    def move(self, operations: Operations, memory: Memory, step: Step, *, foreseen: bool = False) -> None:
        """Through the step's time and odometry. If that is `foreseen`, it is no silence."""
        controls, elapsed = step.during, step.elapsed
        self._set(operations, controls)
        if self._odom:
            self._follow_odometry(operations, memory, step, foreseen)
        elif elapsed:
            v, omega = controls.get(self._v), controls.get(self._omega)
            if v is None and (self._outdoors or not memory["commanded"]):
                self._coast(operations, memory, step, elapsed, omega, foreseen)
            else:
                memory["commanded"], v = True, v or 0.0
                omega = (_NAN if self._outdoors else 0.0) if omega is None else omega
                held = elapsed
                if (v or omega) and not foreseen:
                    held = min(elapsed, self._patience(step, memory["gap"] or min(elapsed, 20.0)))
                self._ahead_of(operations, held, travels=bool(v))
                turn = 0.0 if math.isnan(omega) else omega
                memory["driven"] += abs(v) * held * (abs(v) > _CREEP)
                _row(
                    operations,
                    code.DRIVE,
                    held,
                    self._view(memory, step, v * held, turn * held, held),
                    v,
                    0.0,
                    omega,
                )
                if held < elapsed:
                    self._drift(operations, memory, step, 0.0, elapsed - held, None)
        if elapsed:
            memory["gap"] = _usual(memory["gap"], elapsed)
            memory["unheard"] += 0.0 if foreseen else elapsed
            memory["clock"] += elapsed

    def _patience(self, step: Step, gap: float) -> float:
        return max(self.tuned(self._config.motion, "motion", step.during).coast, 3 * gap)

    def _view(self, memory: Memory, step: Step, metres: float, radians: float, elapsed: float) -> float:
        """Advances the view, and returns by how much a camera's has changed, if there is one."""
        sensor = self.tuned(self._config.sightings, "sightings", step.during)
        change = abs(metres) / sensor.fresh_after_metres + abs(radians) / sensor.fresh_after_radians
        change = min(change + elapsed / sensor.fresh_after, GAIN_MEMORY)
        memory["view"] += change
        return change if memory["seen"] else 0.0

    def _ahead_of(
        self, operations: Operations, elapsed: float, *, gap: float | None = None, travels: bool = False
    ) -> None:
        """Prepares for a motion. One that coasts gives the usual `gap` between readings."""
        _row(operations, code.SWITCH, elapsed, 0.0, 0.0, gap is not None, gap or 0.0)
        if travels:
            _row(operations, code.SPLIT)

    def _coast(
        self,
        operations: Operations,
        memory: Memory,
        step: Step,
        elapsed: float,
        omega: float | None,
        foreseen: bool,
    ) -> None:
        left = self._patience(step, memory["heard_gap"] or min(elapsed, 20.0)) - memory["unheard"]
        steady = elapsed if foreseen and left > 0 else min(max(left, 0.0), elapsed)
        self._drift(operations, memory, step, steady, elapsed - steady, omega)

    def _drift(
        self,
        operations: Operations,
        memory: Memory,
        step: Step,
        steady: float,
        fading: float,
        omega: float | None,
    ) -> None:
        """How far it goes is unknown, so the view changes as at a slow walk."""
        self._ahead_of(operations, steady + fading, gap=memory["heard_gap"])
        for seconds, fades in ((steady, False), (fading, True)):
            if seconds:
                view = self._view(memory, step, 0.3 * seconds, 0.0, seconds)
                turn = _NAN if omega is None or (fades and seconds > 1) else omega
                _row(operations, code.COAST, seconds, view, 0.0, 0.0, turn, 0.0, 0.0, 0.0, fades)

    def _follow_odometry(self, operations: Operations, memory: Memory, step: Step, foreseen: bool) -> None:
        last, start, elapsed = memory["odom"], memory["reached"], step.elapsed
        age = memory["age"] = memory["age"] + elapsed
        reported = [pose for name, pose in step.fresh if name == self._odom]
        speed, turning = math.hypot(*memory["rate"][:2]), memory["rate"][2]
        if reported:
            end, gap = reported[-1], memory["odom_gap"]
            memory.update(odom=end, reached=end, age=0.0, rate=[0.0] * 3)
            if start is None:
                if elapsed:
                    self._coast(operations, memory, step, elapsed, None, foreseen)
                return
            chance = chance_of_reset(last, end, age, gap, memory["fastest"], turning)
            memory["odom_gap"] = _usual(gap, age) if age else gap
            if age > 1e-3 and not chance:
                change = end[0] - last[0], end[1] - last[1], wrapped(end[2] - last[2])
                memory["rate"] = [part / age for part in change]
                memory["fastest"] = max(0.999 * memory["fastest"], math.hypot(*change[:2]) / age)
            since = arc_since_reset(end, speed * age, turning * min(age, 3 * gap))
            unseen = 0.5 * speed * min(age, self._patience(step, gap))
            self._arc(operations, memory, step, arc_between(start, end), chance, (*since, unseen))
        elif (
            start is not None
            and age <= max(3 * memory["odom_gap"], 1.0 if memory["odom_gap"] else 5.0)
            and not foreseen
        ):
            ahead = min(age, EXTRAPOLATED) * (memory["odom_gap"] <= 2 * EXTRAPOLATED)
            end = memory["reached"] = [
                at + rate * ahead for at, rate in zip(last, memory["rate"], strict=True)
            ]
            self._arc(operations, memory, step, arc_between(start, end))
        elif start is not None and not (step.fresh or speed or turning):
            self._arc(operations, memory, step, (0.0, 0.0, 0.0))
        elif elapsed:
            memory["reached"] = None
            self._coast(operations, memory, step, elapsed, None, foreseen)

    def _arc(
        self,
        operations: Operations,
        memory: Memory,
        step: Step,
        arc: tuple[float, float, float],
        reset: float = 0.0,
        since: tuple[float, ...] = (),
    ) -> None:
        east, north, turning = memory["rate"]
        cos, sin, length = (
            math.cos(memory["reached"][2]),
            math.sin(memory["reached"][2]),
            math.hypot(*arc[:2]),
        )
        memory["driven"] += 0.0 if reset or math.hypot(east, north) <= _CREEP else length
        velocity = east * cos + north * sin, north * cos - east * sin, turning
        self._ahead_of(operations, step.elapsed, travels=bool(length))
        view = self._view(memory, step, length, arc[2], step.elapsed)
        _row(operations, code.ODOMETRY, step.elapsed, view, *arc, *velocity, reset, *since)

    def read(self, operations: Operations, memory: Memory, step: Step) -> list[tuple[str, Value]]:
        """All but odometry and scans. It returns the scans."""
        self._set(operations, step.after)
        scans, sensed = [], [each for each in step.fresh if each[0] in self._order]
        for name, value in (
            sorted(sensed, key=lambda each: self._order[each[0]]) if len(sensed) > 1 else sensed
        ):
            role, mount = self._roles[name], self.mount(name, step.after)
            if role in ("fix", "gps") and self._is_old(operations, memory, step, name, value):
                continue
            waited = memory["unheard"]
            if name in self._positions and value:
                # After a silence the belief has spread, and is cut into a ring afresh.
                goes_on = role == "landmarks" and waited <= self._patience(step, 0.0)
                memory["sole"] = [memory["sole"][0] if goes_on else None, memory["sole"][1] + waited]
                if waited:
                    memory["heard_gap"], memory["unheard"] = _usual(memory["heard_gap"], waited), 0.0
            if role == "scan":
                scans.append((name, value))
            elif role == "landmarks":
                sensor = self.tuned(self._config.sightings, "sightings", step.after)
                self._sight(operations, memory, sensor, mount, value)
            elif role == "fix":
                _fix(operations, code.FIX, mount, value[:3], value[3:], waited)
            elif role == "gps":
                _fix(operations, code.GPS, mount, value[:2], value[4:], waited)
                if value[2] != ABSENT:
                    _row(operations, code.VELOCITY, *mount, value[2], value[3], 1.0)
            else:
                _row(operations, code.VELOCITY if role == "velocity" else code.HEADING, *mount, *value, _NAN)
        return scans

    def _is_old(
        self, operations: Operations, memory: Memory, step: Step, name: str, fix: list[float]
    ) -> bool:
        """Whether a fix that is the same to the last digit was sent again, or its source has frozen."""
        place, (last, driven, counted) = list(fix[:2]), memory["fixed"].get(name, (None, 0.0, 0.0))
        if place == last:
            stated = fix[4:5] if self._outdoors else fix[3:4]
            sd = math.sqrt(stated[0]) if stated else self.tuned(self._config.fixes, "fixes", step.after).sd
            if memory["driven"] - driven > JUMP + 4 * sd:
                _command(operations, code.SUSPECT, FROZEN)
                return True
            if self._outdoors and memory["clock"] - counted < _EPOCH:
                return True
        own = [place, driven if place == last else memory["driven"], memory["clock"]]
        memory["fixed"] = memory["fixed"] | {name: own}
        return False

    def _sight(
        self,
        operations: Operations,
        memory: Memory,
        sensor: SightingConfig,
        mount: tuple[float, float, float],
        sightings: list[list[Any]],
    ) -> None:
        """A camera's sightings from one spot repeat one error, so a repeat counts only in part."""
        marks, view = self._marks[memory["site"]], memory["view"]
        seen = memory["seen"] = {name: at for name, at in memory["seen"].items() if view - at < 1}
        for name, *parts in sightings:
            distance, bearing, rssi = (_NAN if part == ABSENT else part for part in (*parts, ABSENT)[:3])
            # Depth says next to nothing about a landmark that is abeam or behind.
            if name not in marks or (sensor.range_is == "depth" and math.cos(bearing) < 0.1):
                continue
            worth, slot, oriented = 1.0, BASE, not math.isnan(bearing)
            if oriented:
                worth, seen[name] = view - seen[name] if name in seen else 1.0, view
            if not oriented or not math.isnan(rssi) or sensor.range_bias_sd:
                slot += self._slot(operations, memory, name)
            # A signal's strength is too vague to mislead, and a bearing beside a compass tells the way.
            placing = (oriented and self._has_heading) or (math.isnan(distance) and not oriented)
            if placing or memory["sole"][0] != name:
                memory["sole"] = [name, 0.0]
            x, y, source = marks[name]
            bias = self._biases.get(name, 0)
            _row(
                operations,
                code.SIGHTING,
                *mount,
                distance,
                bearing,
                rssi,
                x,
                y,
                worth,
                source,
                slot,
                bias,
                len(sightings),
                memory["sole"][1],
            )
        if len(seen) > 4 * MAX_SIGHTINGS:
            memory["seen"] = dict(sorted(seen.items(), key=lambda item: item[::-1])[-MAX_SIGHTINGS:])

    def _slot(self, operations: Operations, memory: Memory, name: str) -> int:
        """The place of a landmark's bias among the states. A new one takes the least recently seen's."""
        slots: list[str] = memory["slots"]
        if name in slots:
            slot = slots.index(name)
        else:
            slot = len(slots) if len(slots) < self.slots else memory["used"][0]
            memory["slots"] = [*slots[:slot], name, *slots[slot + 1 :]]
            _command(operations, code.FORGET, BASE + slot)
        memory["used"] = [*(each for each in memory["used"] if each != slot), slot]
        return slot


def _fix(
    operations: Operations,
    kind: int,
    mount: tuple[float, ...],
    pose: list[float],
    errors: list[float],
    waited: float,
) -> None:
    values = (*(*pose, ABSENT)[:3], *(errors[:3] or [ABSENT] * 3), 0.0, 0.0, *(errors[3:] or [ABSENT]))
    _row(operations, kind, *mount, *(_NAN if value == ABSENT else value for value in values), 0.0, waited)
