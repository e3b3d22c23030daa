"""A robot as the fitter sees it: its logs as operations, and the numbers that those can tell something of."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tracker.estimators.localisation import code
from tracker.estimators.localisation.beliefs import components, marginals
from tracker.estimators.localisation.filter import Localiser
from tracker.estimators.localisation.laser.update import match_track
from tracker.estimators.localisation.layout import AGITATION, COUNT, LOG_WEIGHT, PLACED, SCATTER, Workspace
from tracker.estimators.localisation.operations import Operations, add_pose
from tracker.estimators.localisation.passes import load, run
from tracker.estimators.localisation.readings import ABSENT
from tracker.estimators.localisation.scans import poses_of
from tracker.estimators.localisation.sensors import ANCHOR_BIAS_SD
from tracker.estimators.localisation.setting import ADAPTS, FIRST_BIAS, SETTINGS
from tracker.estimators.localisation.states import State
from tracker.estimators.protocol import Step
from tracker.estimators.tuning import FilterTrace, Place, Tunable, Tuning
from tracker.numerics.kernels import kernel
from tracker.numerics.types import Floats, Ints

MOST_BIASES, _FEWEST_SIGHTINGS = 16, 30
"""The most landmarks whose own bias is fitted, and how often each must have been seen."""
_LEAST = {"forward_noise": 0.01, "sideways_noise": 0.01, "range_sd": 0.005, "range_bias_sd": 0.01}
"""What one log may not show, but the next floor or site will. A config may start lower."""
_SETTLED = 0.99
"""The weight from which a scan near the likeliest pose is taken to be of that place."""


class Stretch(NamedTuple):
    """Some steps on one site, from an unknown pose."""

    site: str
    operations: Floats
    ends: Ints
    """Where each step's operations end."""


class Contents:
    """What kinds of reading some logs hold."""

    def __init__(self, model: Localiser, logs: Sequence[Sequence[Step]]) -> None:
        self.kinds, anchors = set[str](), Counter[str]()
        known = {name for site in model.sites.values() for name in site.landmarks}
        for step in (step for steps in logs for step in steps):
            self.kinds.update(model.roles[name] for name in step.after)
            for name, value in step.fresh:
                self.kinds.add(role := model.roles[name])
                for mark, *parts in value if role == "landmarks" else ():
                    if mark in known:
                        given = zip(("range", "bearing", "rssi"), parts, strict=False)
                        self.kinds.update(kind for kind, part in given if part != ABSENT)
                        anchors[mark] += parts[1] == ABSENT
                if role in ("fix", "gps") and len(value) <= (4 if role == "gps" else 3):
                    self.kinds.add("unstated")
                if (
                    role == "fix"
                    and len(value) > 2
                    and value[2] != ABSENT
                    and value[-1] in (value[2], ABSENT)
                ):
                    self.kinds.add("theta")
                if role == "gps" and value[2] != ABSENT:
                    self.kinds.add("velocity")
        self.anchors = sorted(
            name for name, count in anchors.most_common(MOST_BIASES) if count >= _FEWEST_SIGHTINGS
        )
        """The landmarks that are often read with no bearing."""


def usual_levels(model: Localiser, contents: Contents, logs: Sequence[Sequence[Step]]) -> dict[Place, float]:
    """The noises that the filter settles on by itself, from which a fit starts.

    The scatter of lone fixes is the least that they err by, so it may raise `fixes.sd` but never lower it.
    """
    free = not contents.kinds & {"v", "odom"}
    scattered = model.workspace.alone and "unstated" in contents.kinds
    levels = []
    for steps in logs if free or scattered else ():
        state = model.start()
        for step in steps:
            hypotheses = (state := model.step(state, step)[0])["hypotheses"]
            levels.append(np.exp(hypotheses[:, LOG_WEIGHT]) @ hypotheses[:, [AGITATION, SCATTER]])
    agitation, scatter = np.mean(levels or [np.zeros(2)], axis=0).tolist()
    found: dict[Place, float] = {}
    if free:
        acceleration = model.robot.motion.acceleration * 3**agitation
        found["robot", "motion", "acceleration"] = min(max(acceleration, 1e-6), 100)
    if scattered and scatter > 0.25:
        found["robot", "fixes", "sd"] = min(model.robot.fixes.sd * 2**scatter, 1e4)
    return found


def _tunables(model: Localiser, contents: Contents, labelled: bool) -> Iterator[Tunable]:
    """Without labels only the difference of two lags shows, and a lone receiver's slow error does not."""
    has, robot = contents.kinds, model.robot
    sensors = {role: tuple(name for name, own in model.roles.items() if own == role) for role in has}

    def noise(name: str, most: float, *roles: str, start: float = 0.01) -> Tunable:
        section, key = name.split(".")
        of = tuple(each for role in roles for each in sensors.get(role, ()))
        value = getattr(getattr(robot, section), key) or start
        return Tunable(
            ("robot", section, key),
            value,
            "noise",
            sensors=of,
            bounds=(min(value, _LEAST.get(key, 1e-3)), most),
        )

    def positive(name: str, start: float, *bounds: float) -> Tunable:
        section, key = name.split(".")
        value = getattr(getattr(robot, section), key) or start
        return Tunable(
            ("robot", section, key), value, "positive", bounds=(min(value, bounds[0]), max(value, bounds[1]))
        )

    def number(name: str, unit: float, low: float, high: float) -> Tunable:
        section, key = name.split(".")
        return Tunable(
            ("robot", section, key), getattr(getattr(robot, section), key), unit=unit, bounds=(low, high)
        )

    driven, fixed = bool(has & {"v", "odom"}), bool(has & {"fix", "gps"})
    if driven:
        # A gain that the filter learns for each entity would make up for any value here.
        gains = (key for key in ("speed_gain", "turn_gain") if not getattr(robot.motion, f"{key}_sd"))
        yield from (number(f"motion.{key}", 0.1, 0.01, 100) for key in gains)
        keys = "forward_noise", "sideways_noise", "veer_noise", "turn_noise", "drift"
        yield from (noise(f"motion.{key}", 100) for key in keys)
        yield noise("motion.turn_shift", 100) if "odom" in has else number("motion.turn_slip", 0.05, 0, 100)
    else:
        # The filter tries far more and far less, so the likelihood alone hardly ties this down.
        usual = robot.motion.acceleration
        yield replace(noise("motion.acceleration", 100), bounds=(max(usual / 3, 1e-6), min(3 * usual, 100)))
    if "v" in has and (labelled or not fixed):
        yield positive("motion.lag", 0.1, 1e-3, 60)
    if has & {"range", "bearing", "rssi"}:
        yield positive("sightings.outliers", 0.05, 0.01, 0.5)
        if labelled or "odom" in has:
            yield number("sightings.delay", 0.1, -10, 10)
    if "range" in has:
        yield number("sightings.range_gain", 0.05, 0.01, 100)
        yield noise("sightings.range_sd", 100, "landmarks")
        yield noise("sightings.range_sd_per_metre", 1, "landmarks")
        if not contents.anchors:
            yield number("sightings.range_offset", 0.1, -100, 100)
        else:
            yield noise("sightings.range_bias_sd", 100, "landmarks", start=ANCHOR_BIAS_SD)
    if "bearing" in has:
        yield noise("sightings.bearing_sd", 1, "landmarks")
        yield number("sightings.bearing_offset", 0.05, -6.3, 6.3)
    if "rssi" in has:
        yield number("sightings.path_loss", 0.5, 0.1, 10)
        yield from (noise(f"sightings.{key}", 100, "landmarks") for key in ("rssi_sd", "rssi_bias_sd"))
        if not contents.anchors:
            yield number("sightings.rssi_at_1m", 5, -200, 200)
    if contents.anchors:
        yield positive("sightings.bias_metres", 1, 0.3, 1e6)
    for name in contents.anchors:
        unit, place = 0.1 if "range" in has else 5.0, ("robot", "sightings", "biases", name)
        yield Tunable(place, robot.sightings.biases[name], unit=unit, bounds=(-100, 100))
    if fixed and (driven or labelled):
        yield number("fixes.delay", 0.3, -10, 10)
    if "unstated" in has and (labelled or not model.workspace.alone):
        yield noise("fixes.sd", 1e4, "fix", "gps")
    if "theta" in has:
        yield noise("fixes.theta_sd", 10, "fix")
    if "velocity" in has:
        yield noise("fixes.velocity_sd", 100, "velocity", "gps")
    if has & {"yaw", "compass"}:
        yield noise("fixes.heading_sd", 10, "yaw", "compass")
        yield number("fixes.heading_offset", 0.3, -6.3, 6.3)


class RobotTuning(Tuning[list[Stretch]]):
    """The model must list a bias for each of `contents.anchors`."""

    most_steps = 36_000

    def __init__(self, model: Localiser, contents: Contents, labelled: bool) -> None:
        self._model, self.tunables = model, list(_tunables(model, contents, labelled))
        self.sensors = [name for name, source in model.inputs.items() if source.config.kind != "control"]
        biases = list(model.robot.sightings.biases)
        self._places = {
            each.place: FIRST_BIAS + biases.index(str(each.place[3]))
            if len(each.place) > 3
            else SETTINGS.index(each.name.removeprefix("robot."))
            for each in self.tunables
        }

    def prepare(self, steps: Sequence[Step]) -> list[Stretch]:
        """Scans are matched once, by the filter with its starting numbers, and then count as poses."""
        model, stretches = self._model, list[tuple[str, Operations, list[int]]]()
        state = model.start()
        for step in steps:
            site = model.site_after(state["memory"], step)
            if not stretches or site != stretches[-1][0]:
                stretches.append((site, [], []))
                state = model.start()
                state["memory"]["site"] = site
            _, operations, ends = stretches[-1]
            memory = state["memory"].copy()
            model.planner.move(operations, memory, step)
            scans = model.planner.read(operations, memory, step)
            if model.sites[site].likelihood_field:
                state = model.step(state, step)[0]
                if scans:
                    self._add_match(
                        operations, state, step, scans, min(memory["view"] - memory["scanned"], 1.0)
                    )
            else:
                state["memory"] = memory
            ends.append(len(operations))
        return [
            Stretch(site, np.array(own, float), np.array(ends, np.int64)) for site, own, ends in stretches
        ]

    def _add_match(
        self, operations: Operations, state: State, step: Step, scans: list[tuple[str, object]], share: float
    ) -> None:
        model, hypotheses, memory = self._model, state["hypotheses"], state["memory"]
        field, poses = model.sites[memory["site"]].likelihood_field, poses_of(hypotheses)
        best = poses.log_weights.argmax()
        near = np.hypot(*(poses.means[:, :2] - poses.means[best, :2]).T) < 0.5
        if (
            field
            and state["track"][PLACED]
            and np.exp(hypotheses[near, LOG_WEIGHT]).sum() > _SETTLED
            and share > 0.1
        ):
            pose, information = match_track(
                poses.means[best],
                poses.covariances[best],
                dict(memory["laser"]),
                field,
                model.robot.laser,
                model.mounted(scans, step),
            )
            add_pose(operations, pose, np.linalg.inv(share * information + np.eye(3)).astype(float))

    def trace(
        self, numbers: Mapping[Place, float], entities: Sequence[list[Stretch]], variables: Sequence[str]
    ) -> list[FilterTrace]:
        model, traces = self._model, []
        for stretches in entities:
            parts = []
            for site, operations, ends in stretches:
                settings, start = model.settings[site].copy(), model.unplaced(site)
                settings[ADAPTS] = 0.0
                settings[[self._places[place] for place in numbers]] = list(numbers.values())
                parts.append(np.empty((1 + 2 * len(model.variables) * bool(variables), len(ends))))
                _trace(
                    model.workspace,
                    start["hypotheses"],
                    start["track"],
                    settings,
                    operations.copy(),
                    ends,
                    parts[-1],
                )
            table = np.hstack(parts)
            rows = {name: 1 + 2 * list(model.variables).index(name) for name in variables}
            unknown = np.full((len(self.sensors), table.shape[1]), np.nan)
            traces.append(
                FilterTrace(table[0], unknown, unknown, {n: table[at : at + 2] for n, at in rows.items()})
            )
        return traces


@kernel()
def _trace(
    m: Workspace,
    hypotheses: Floats,
    track: Floats,
    settings: Floats,
    operations: Floats,
    ends: Ints,
    table: Floats,
) -> None:
    """Fills a column for each step: its log-likelihood and, if there is room, each variable's mean and sd."""
    load(m, hypotheses, track, settings)
    for step in range(len(ends)):
        table[0, step] = 0.0
        for first in range(ends[step - 1] if step else 0, ends[step], code.WIDTH):
            table[0, step] += run(m, operations[first : first + code.WIDTH])
        if len(table) > 1:
            parts, modes = components(
                marginals(m.pool[: int(m.track[COUNT])], m.track), m.track, m.outdoors > 0
            )
            for v in range(len(parts)):
                mean, square = modes[0, 1 + v], 0.0
                for k in range(parts.shape[1]):
                    square += parts[v, k, 0] * ((parts[v, k, 1] - mean) ** 2 + parts[v, k, 2] ** 2)
                table[1 + 2 * v, step], table[2 + 2 * v, step] = mean, math.sqrt(square)
