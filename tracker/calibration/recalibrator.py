"""Feeds one model's labels to its drift tests, corrections and learners, and applies what helps."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from tracker.base.packing import pack, unpacker
from tracker.calibration.drift import Drift, Pair
from tracker.calibration.online.reviser import Learnt, Reviser
from tracker.calibration.recalibration import IntervalScaling, Scaling, raw_belief
from tracker.estimators import Estimator
from tracker.estimators.protocol import Beliefs, Value
from tracker.estimators.stepper import FilterState

BATCH = 32
"""Labels are learned from in batches of this many, whatever messages they came in."""


class VariableCalibration(msgspec.Struct):
    """All that is kept for one variable, now or at one forecast horizon."""

    drift: Drift = msgspec.field(default_factory=Drift)
    correction: Scaling | IntervalScaling | None = None
    waiting: dict[str, Pair] = {}


class _Stored(msgspec.Struct, array_like=True):
    version: str
    method: str
    kept: dict[str, dict[str, VariableCalibration]]
    learnt: Learnt | None = None


_unpack = unpacker(_Stored).decode


class Recalibrator:
    """A horizon is a forecast's key in the posterior, or "" for the present."""

    def __init__(self, estimator: Estimator[Any], around: Callable[[Any], Any] | None = None) -> None:
        self._variables = estimator.variables
        self._version = estimator.version
        self.versions = {estimator.version}
        """The present one, and those just before it from which it differs in nothing that it believes."""
        settings = estimator.config.calibration
        self.method = "logistic" if settings.recalibrate is True else settings.recalibrate or ""
        self.reviser = Reviser(estimator, around) if settings.learn else None
        self.corrects = settings.corrects
        self._tests_drift = settings.drift
        self._kept: dict[str, dict[str, VariableCalibration]] = {}
        self._learnt: tuple[str, str, float] | None = None
        self.news: list[dict[str, Any]] = []
        """Drift that was raised or cleared, and revisions that took over, which have yet to be published."""

    def issue(self, beliefs: Beliefs, estimate: FilterState) -> Beliefs:
        """The present beliefs to issue. A revision starts from the model's own, in place of a correction."""
        corrected = self.correct(beliefs)
        return corrected | self.reviser.revise(beliefs, estimate) if self.reviser else corrected

    def correct(self, beliefs: Beliefs, horizon: str = "") -> Beliefs:
        """The beliefs, recalibrated. Each one that is corrected holds the model's own as `raw`."""
        if not self.method:
            return beliefs
        return beliefs | {
            name: beliefs[name]
            | self._corrected(name, beliefs[name], own.correction)
            | {"raw": beliefs[name].get("probs", beliefs[name])}
            for name, own in self._kept.get(horizon, {}).items()
            if own.correction and own.correction.trial.applied
        }

    def _corrected(
        self, name: str, belief: dict[str, Any], correction: Scaling | IntervalScaling
    ) -> dict[str, Any]:
        axis = self._variables[name].axis
        points = axis.to_points(belief)
        return axis.to_values(points | correction.correct(points))

    def _base(self, name: str, belief: dict[str, Any]) -> dict[str, Any]:
        correction = self._of(name, "").correction
        return (
            self._corrected(name, belief, correction) if correction and correction.trial.applied else belief
        )

    def learn(
        self, name: str, entity: str, ts: float, belief: dict[str, Any], truth: Value, horizon: str = ""
    ) -> None:
        """Takes a belief as it was issued. A pair for the same entity and time replaces one that waits."""
        if not (self.corrects or self._tests_drift):
            return
        own = self._of(name, horizon)
        own.waiting[f"{ts} {entity}"] = (entity, belief, truth)
        if len(own.waiting) < BATCH:
            return
        pairs, own.waiting = list(own.waiting.values()), {}
        axis = self._variables[name].axis
        if self._tests_drift and own.drift.learn(pairs, axis.turn):
            subject = f"the {horizon} s forecast of {name}" if horizon else name
            self.news.append({"variable": name, "horizon": horizon or None, **_worded(subject, own.drift)})
        if (
            self.reviser
            and not horizon
            and (change := self.reviser.learn(name, pairs, partial(self._base, name)))
        ):
            self.news.append({"variable": name, "horizon": None, **own.drift.report(), **change})
        if own.correction:
            raw = [(who, axis.to_points(raw_belief(said)), axis.point(value)) for who, said, value in pairs]
            own.correction.learn(raw, axis.turn)

    def count(
        self, entity: str, name: str, ts: float, belief: dict[str, Any], truth: Value, weight: int
    ) -> None:
        """Takes a label's pair, or with a weight of -1 takes it out just before its replacement comes.

        A pair that has already been learned from is left to fade, and its replacement is passed over.
        """
        if weight < 0:
            if self._of(name, "").waiting.pop(f"{ts} {entity}", None) is None:
                self._learnt = (entity, name, ts)
            return
        if self._learnt != (entity, name, ts):
            self.learn(name, entity, ts, belief, self._reachable(name, truth))
        self._learnt = None

    def _reachable(self, name: str, truth: Value) -> Value:
        """No interval holds a label beyond the variable's bounds, so widening for one would never end."""
        low, high = self._variables[name].stops
        return truth if isinstance(truth, str) else min(max(truth, low), high)

    def report(self, name: str, horizon: str = "") -> dict[str, Any]:
        own = self._of(name, horizon)
        return {
            "drift": own.drift.report() if self._tests_drift else None,
            "recalibration": own.correction.report() if own.correction else None,
        }

    def corrections(self) -> bytes:
        """Those that are applied, for a partition that does not learn to `load`."""
        applied: dict[str, dict[str, VariableCalibration]] = {}
        for horizon, kept in sorted(self._kept.items()):
            for name, own in sorted(kept.items()):
                if own.correction and own.correction.trial.applied:
                    applied.setdefault(horizon, {})[name] = VariableCalibration(
                        correction=own.correction.bare()
                    )
        return self._packed(applied, bare=True)

    def dump(self) -> bytes:
        return self._packed(self._kept, bare=False)

    def _packed(self, kept: dict[str, dict[str, VariableCalibration]], *, bare: bool) -> bytes:
        learnt = [self.reviser.dump(bare=bare)] if self.reviser else []
        return pack([self._version, self.method, kept, *learnt])

    def load(self, packed: bytes) -> None:
        """All starts afresh if what the model believes has changed, and recalibration if its method has."""
        stored = _unpack(packed)
        if stored.version in self.versions and stored.method == self.method:
            self._kept = stored.kept
        if stored.version in self.versions and stored.learnt and self.reviser:
            self.reviser.load(stored.learnt)

    @staticmethod
    def version_of(packed: bytes) -> str:
        """Of the model that a dump was made under."""
        return str(_unpack(packed).version)

    def _of(self, name: str, horizon: str) -> VariableCalibration:
        kept = self._kept.setdefault(horizon, {})
        if name not in kept:
            kept[name] = VariableCalibration()
            if self.method:
                states = list(self._variables[name].states)
                kept[name].correction = Scaling(self.method, states) if states else IntervalScaling()
        return kept[name]


def _worded(name: str, drift: Drift) -> dict[str, Any]:
    message = f"{name} seems calibrated again"
    if cause := drift.cause:
        message = (
            f"{name} is no longer calibrated: {cause['check']}, "
            f"{cause['observed']:,.0f} seen where {cause['expected']:,.0f} were expected"
        )
    return {**drift.report(), "message": message}
