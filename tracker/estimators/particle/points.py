"""The particle model of any `ContinuousModel`, in which each particle is one point.

The points are float64 and live in the cloud's memory, so counters and small increments stay exact.
The filter's own array holds only each particle's column number among them.
"""

import math
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from tracker.errors import Conflict, excerpt
from tracker.estimators import health
from tracker.estimators.particle.cells import effective, moments, partition, unwrapped
from tracker.estimators.particle.innovation import Innovation
from tracker.estimators.particle.model import Cloud, Model, even_cloud
from tracker.estimators.particle.rejuvenation import (
    SignalRegression,
    decorrelate,
    forget,
    is_stirred,
    kernel_move,
)
from tracker.estimators.particle.support import Support
from tracker.estimators.particle.updating import Likelihood, update
from tracker.estimators.particle.weights import parents_of, weights_of
from tracker.estimators.protocol import Beliefs, Input, Step, Value, Variable
from tracker.models.conditioning import CONFIRMATIONS, beyond_gate, is_jump
from tracker.models.continuous import ContinuousModel
from tracker.models.noise import NoisyReadout
from tracker.numerics.gaussian import log_density
from tracker.numerics.types import Floats, Mask

CALM = 8
"""Steps whose readings must give no cause for doubt before the filter stops being suspect."""
UNCHECKED = 8
"""The moves for which a model that was found to be stirred is taken to stay so."""
UNFELT = 1e-6
"""A loss of a constant's variance in one move that is not made up for."""
ALLOWANCE = 3.0
"""The loss is made up once for itself, once for the error in the mean, and once since it is uneven."""
VAGUER = ALLOWANCE / (ALLOWANCE - 1)
"""Constants are forgotten towards their prior with this multiple of its variance. One that no reading shows,
and that only suffers that loss, then settles at the prior's own."""
SCARCE = 20
"""A continuous constant with fewer distinct values than this has collapsed."""
DRIFT = 1.0
"""The summed sampling error at which chance alone may have chosen among the alternatives for a constant."""

_COLLAPSED = "collapsed: too few particles fit the readings, so the belief may be wrong or too narrow"
_DEPLETED = "depleted: chance has swayed the belief in {}; more particles would last longer"
_LOST = "lost: several readings in a row were taken for outliers"


class PointParticles(Model):
    """A regularised particle filter's model (Musso, Oudjane and Le Gland 2001).

    `watched` has a label for each `NoisyReadout`, in their order, and what it measures. Unless the transition
    has `declared` its bounds, they are inferred. A sensor with one of `gates` has no outliers of its own.

    Its memory holds:

    - `state`, the points, and `controls`, those in force;
    - `limits`, those of an inferred `Support`;
    - `inputs` and `health`, as for `health_table`, and `notes` for `is_jump`;
    - `wary` and `reason`: the readings for which the filter stays suspect, and why;
    - `strays`: how many readings in a row were probably outliers;
    - `stirred`: for how many more moves plain resampling and weighing are enough;
    - `still`: the elements that no move has changed, and `prior`, the start's moments as `forget` takes them;
    - `rivals` and `drift`: those of them that have had distinct alternatives, and the sampling error summed
      meanwhile;
    - `collapsed`: those of them that have had too few distinct values.
    """

    continuous: ContinuousModel

    def __init__(
        self,
        continuous: ContinuousModel,
        inputs: Mapping[str, Input],
        variables: Mapping[str, Variable],
        watched: Mapping[str, Hashable],
        *,
        declared: bool = False,
        gates: Mapping[str, float] | None = None,
    ) -> None:
        self.continuous, self.inputs, self.variables, self.watched = continuous, inputs, variables, watched
        self._transition, self._gates = continuous.transition, gates or {}
        self._declared = Support.declared(self._transition) if declared else None
        self._noisy = {
            name: sensor
            for name, sensor in continuous.observations.items()
            if isinstance(sensor, NoisyReadout)
        }
        self.angles = self._transition.angles
        self.rows = "columns of " + ", ".join(self._transition.names)

    def _keep(self, cloud: Cloud, points: Floats, **memory: Any) -> None:
        cloud["particles"] = np.arange(points.shape[1], dtype=np.float32)[None]
        cloud["memory"] = cloud["memory"] | memory | {"state": points}

    def _drawn(self, cloud: Cloud, points: Floats) -> Support:
        """Notes points that come from the model itself, and gives the support that holds them."""
        if self._declared:
            return self._declared
        support = self.support(cloud).allowing(points)
        cloud["memory"] = cloud["memory"] | {"limits": support.limits}
        return support

    def support(self, cloud: Cloud) -> Support:
        if "limits" in cloud["memory"]:
            return Support(self._transition, cloud["memory"]["limits"])
        return self._declared or Support.inferred(self._transition, self.points(cloud))

    def prior(self, count: int, random: np.random.Generator, beliefs: Beliefs) -> Floats:
        """The starting points. Each of the `beliefs` is about an element."""
        points = self._transition.start(count, random)
        for name, belief in beliefs.items():
            points[self._transition.names.index(name)] = random.normal(belief["mean"], belief["sd"], count)
        return points

    def start(self, count: int, key: int, beliefs: Beliefs) -> Cloud:
        points = self.prior(count, np.random.default_rng(key), beliefs)
        cloud = even_cloud(np.empty((1, count), np.float32), np.empty(0), {})
        self._keep(cloud, points, **self._origins(points))
        self._drawn(cloud, points)
        return cloud

    def _origins(self, points: Floats) -> dict[str, Any]:
        """What the memory keeps of the starting points."""
        even = np.ones(points.shape[1])
        mean, covariance = moments(unwrapped(points, even, self.angles), even)
        return {"still": list(range(len(points))), "prior": np.vstack([mean, VAGUER * covariance])}

    @cached_property
    def _trial(self) -> Floats:
        return self._transition.start(257, np.random.default_rng(0))

    @cached_property
    def _continuous_rows(self) -> set[int]:
        """The elements that start with a value of their own in each point."""
        return {row for row, values in enumerate(self._trial) if len(np.unique(values)) == len(values)}

    def _note_collapse(self, cloud: Cloud, points: Floats, rows: Iterable[int]) -> None:
        """Notes those of these constants that resampling has left with hardly any values."""
        fewest = min(SCARCE, points.shape[1] / 4)
        if rows := [r for r in rows if r in self._continuous_rows and len(np.unique(points[r])) < fewest]:
            cloud["memory"] = cloud["memory"] | {
                "collapsed": sorted({*rows, *cloud["memory"].get("collapsed", ())})
            }

    def _adopt(self, cloud: Cloud) -> None:
        """Completes the memory of a cloud that was stored by a plain bootstrap filter."""
        if "prior" not in cloud["memory"]:
            cloud["memory"] = cloud["memory"] | self._origins(self._trial)
            self._note_collapse(cloud, self.points(cloud), cloud["memory"]["still"])

    def bounded(self, cloud: Cloud) -> Cloud:
        """A copy of the cloud, with every point within the limits."""
        low, high = self.support(cloud := cloud.copy()).limits[:2, :, None]
        self._keep(cloud, self.points(cloud).clip(low, high))
        return cloud

    def points(self, cloud: Cloud) -> Floats:
        points: Floats = cloud["memory"]["state"].take(cloud["particles"][0].astype(np.intp), axis=1)
        return points

    def resample(self, cloud: Cloud, count: int, key: int) -> None:
        self._adopt(cloud)
        if cloud["memory"].get("stirred"):
            super().resample(cloud, count, key)
            return
        random, weights = np.random.default_rng(key), weights_of(cloud["log_weights"])
        parents = parents_of(weights, count, random)
        self._keep(cloud, kernel_move(self.support(cloud), self.points(cloud), weights, parents, random))
        cloud["log_weights"] = np.full(count, -math.log(count), np.float32)

    def move(self, cloud: Cloud, step: Step, key: int) -> None:
        def draw(points: Floats) -> Floats:
            return self._transition.draw(points, step.elapsed, step.during, np.random.default_rng(key))

        self._adopt(cloud)
        memory, points = cloud["memory"], self.points(cloud)
        support = self._drawn(cloud, moved := draw(points))
        still = [row for row in memory["still"] if (moved[row] == points[row]).all()]
        if not (stirred := max(memory.get("stirred", 0) - 1, 0)):
            weights = weights_of(cloud["log_weights"])
            noise = draw(np.repeat(points[:, weights.argmax(), None], len(weights), axis=1))
            constant = any(points[row, 0] != points[row, -1] for row in still)
            if not (stirred := UNCHECKED * (not constant and is_stirred(support, weights, moved, noise))):
                moved, loss = decorrelate(support, points, weights, moved, noise, still)
                if still and loss > UNFELT:
                    moved = self._make_up(cloud, support, moved, weights, still, loss)
        self._keep(cloud, moved, still=still, stirred=stirred, controls=dict(step.after))

    def _make_up(
        self, cloud: Cloud, support: Support, points: Floats, weights: Floats, still: list[int], loss: float
    ) -> Floats:
        """Widens the constants by what chance takes from them. For those with rivals, it is only counted."""
        memory, whole = cloud["memory"], support.exact(points)
        rows = [row for row in still if np.ptp(points[row]) and not whole[row].all()]
        if rivals := {*rows} & {*memory.get("rivals", ())}:
            cloud["memory"] = memory | {"drift": memory["drift"] + loss}
        rows = [row for row in rows if row not in rivals]
        return forget(support, points, weights, rows, memory["prior"], ALLOWANCE * loss) if rows else points

    def follow(self, cloud: Cloud, step: Step, key: int) -> None:
        moved = self._transition.draw(
            self.points(cloud), step.elapsed, step.during, np.random.default_rng(key)
        )
        self._keep(cloud, moved, controls=dict(step.after))

    def changed(self, cloud: Cloud, step: Step) -> bool:
        return bool(step.after != cloud["memory"].get("controls", {}))

    def weigh(self, cloud: Cloud, step: Step, key: int) -> float | None:
        self._adopt(cloud)
        memory, support = cloud["memory"], self.support(cloud)
        known = memory.get("inputs") == list(self.watched) and "notes" in memory
        notes = np.array(memory["notes"]) if known else np.zeros((len(self._noisy), 2))
        memory = cloud["memory"] = {"wary": 0, "strays": 0, "drift": 0.0, **memory}
        memory |= {"health": self.health_table(cloud), "inputs": list(self.watched), "notes": notes}
        memory["controls"] = dict(step.after)
        if not step.fresh:
            return None
        points, weights, total = self.points(cloud), weights_of(cloud["log_weights"]), 0.0
        random, count = np.random.default_rng(key), len(weights)
        memory["wary"] = max(memory["wary"] - 1, 0)
        for place, reading in enumerate(step.fresh):
            if place and not memory.get("stirred") and effective(weights) < count / 4:
                points = kernel_move(support, points, weights, parents_of(weights, count, random), random)
                weights = np.full(count, 1 / count)
            points, weights, log_likelihood = self._take(memory, support, points, weights, *reading, random)
            total += log_likelihood
        self._keep(cloud, points)
        self._note_collapse(
            cloud, points, [row for row in self._transition.discrete if row in memory["still"]]
        )
        cloud["log_weights"] = np.log(weights).astype(np.float32)
        return total

    def _take(
        self,
        memory: dict[str, Any],
        support: Support,
        points: Floats,
        weights: Floats,
        name: str,
        value: Value,
        random: np.random.Generator,
    ) -> tuple[Floats, Floats, float]:
        """The points, their weights and the log-likelihood after one reading, which is noted in `memory`."""
        controls, observation = memory["controls"], self.continuous.observations[name]
        if not isinstance(observation, NoisyReadout):
            likelihood, sensor = Likelihood(lambda at: observation.log_likelihood(at, controls, value)), None
        else:
            sensor, index = (
                Innovation(observation, controls, value, points, weights),
                list(self._noisy).index(name),
            )
            z, width = sensor.surprise(int(random.integers(2**63)))
            health.observe(memory["health"], index, z, width, not sensor.side)
            gate = self._gates.get(name, math.inf)
            if not sensor.is_beyond(gate):
                memory["notes"][index] = 0.0
            elif is_jump(memory["notes"][index], sensor.value, -sensor.error, sensor.period):
                points, memory["notes"][index] = sensor.widened(support, random), 0.0
                sensor = Innovation(observation, controls, value, points, weights)
            else:
                return points, weights, beyond_gate(log_density(gate, width), sensor.error / width, gate)
            likelihood = sensor.likelihood()
        found = update(support, points, weights, likelihood, bool(memory.get("stirred")), random)
        if found.log_likelihood == -math.inf:
            raise Conflict(f"no particle can explain {name} = {excerpt(value)}")
        memory["strays"] = memory["strays"] + 1 if found.stray > 0.5 else 0
        unmet = sensor is not None and found.stray < 0.5 and sensor.is_unmet(found.points)
        reason = _COLLAPSED if unmet or not found.trusted else _LOST * (memory["strays"] >= CONFIRMATIONS)
        memory |= {"wary": CALM, "reason": reason} if reason else {}
        if rows := [row for row in found.rivals if row in memory["still"]]:
            memory |= {"drift": memory["drift"] + found.error, "rivals": rows}
        return found.points, found.weights, found.log_likelihood

    def summarise(self, cloud: Cloud) -> dict[str, Any]:
        memory = cloud["memory"]
        beliefs = self.beliefs(self.points(cloud), cloud["log_weights"], memory.get("controls", {}))
        report = health.report(self.health_table(cloud), list(self._noisy)) if self._noisy else {}
        doubt = memory["reason"] if memory.get("wary") else ""
        swayed = memory["rivals"] if memory.get("drift", 0.0) > DRIFT else ()
        if rows := sorted({*swayed, *memory.get("collapsed", ())} & {*memory.get("still", ())}):
            doubt = _DEPLETED.format(", ".join(self._transition.names[row] for row in rows))
        if doubt:
            report["suspect"] = {"filter": doubt} | report.get("suspect", {})
        return {"beliefs": beliefs, "health": {"ess": cloud["ess"]} | report}

    def variable(self, cloud: Cloud, name: str) -> Floats:
        return self.continuous.variables[name](self.points(cloud), cloud["memory"].get("controls", {}))

    def exact(self, cloud: Cloud, points: Floats) -> Mask:
        return self.support(cloud).exact(points)

    def confine(self, cloud: Cloud, points: Floats) -> Floats:
        return self.support(cloud).folded(points)

    def scratch_bytes(self, count: int) -> int:
        """The points are copied for each function and correction. What the functions do is unknown."""
        copies = 32 * len(self._transition.names) * (1 + len(self.continuous.observations))
        parts = max((len(sensor.noise.mixture[0]) for sensor in self._noisy.values()), default=0)
        return count * (copies + 4 * parts)

    def warm_up(self) -> None:
        random = np.random.default_rng(0)
        points, weights = random.standard_normal((len(self._transition.names), 2)), np.full(2, 0.5)
        SignalRegression(points, points, weights, points > 0)
        partition(points, weights, [np.arange(2)])
        if self._gates:
            is_jump(np.zeros(2), 0.0, 1.0, 0.0)

    def example(self) -> Step:
        points, fresh = self._trial, []
        for name, sensor in self._noisy.items():
            usual, parse = float(np.nan_to_num(sensor.mean(points, {})[0])), sensor.noise.parse
            ends = (parse.beyond(-1), parse.beyond(1))
            fresh += [(name, value) for value in (usual, *ends) if math.isfinite(value)]
        return Step(elapsed=1.0, fresh=fresh)
