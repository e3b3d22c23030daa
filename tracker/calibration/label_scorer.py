"""Joins labels to the posteriors that were issued for their time."""

import math
from collections.abc import Callable
from typing import Any

import msgspec

from tracker.base.packing import pack, unpack
from tracker.calibration.continuous import ContinuousScores
from tracker.calibration.events import EventScores
from tracker.calibration.forecasts import ForecastScores
from tracker.calibration.history import History, Issued, unpack_issued
from tracker.calibration.recalibrator import Recalibrator
from tracker.calibration.scorecard import Scorecard
from tracker.estimators import Estimator
from tracker.estimators.protocol import Beliefs, Value
from tracker.values import Choice, Number, skipping

Listener = Callable[[str, str, float, dict[str, Any], Value, int], None]
"""Takes an entity, variable, time, belief, truth and weight: 1 as a pair is added, -1 as it is taken out."""

Scored = dict[str, list[Any]]
"""Variable → its true value, and the belief that this was scored against or None.

Such a belief names its `version`, and is marked `early` until its time has come. While the model learns,
it holds its part of `Known` too.
"""

EARLIER_VERSIONS = 16
"""So many versions keep their scores, besides the present one."""


class LabelPair(msgspec.Struct, array_like=True, gc=False):
    """A truth and the belief that it scores, as an entry of `Scored`, in place of any `old` one."""

    entity: str
    ts: float
    variable: str
    old: list[Any] | None
    new: list[Any]


class ReportSchedule(msgspec.Struct, array_like=True, gc=False):
    """What decides when a model's scores are next published."""

    labels: int = 0
    """How many messages and timers have changed the scores of labels."""
    unpublished: int = 0
    due: float = math.inf


class LabelScorer:
    """One model's scores. Each entity, time and variable counts once, so bursts of readings gain nothing."""

    def __init__(
        self,
        estimator: Estimator[Any],
        history: History,
        listener: Listener | None = None,
        around: Callable[[Any], Any] | None = None,
    ) -> None:
        """`around` wraps the long, pure work of learning."""
        config = estimator.config
        self._settings = settings = config.calibration
        names = list(estimator.variables) if settings.variables is None else settings.variables
        self._variables = variables = {name: estimator.variables[name] for name in names}
        self.estimator = estimator
        self.history = history
        self.recalibrator = Recalibrator(estimator, around)
        self._listener = listener
        """It hears of the present version's pairs."""
        self.forecasts = ForecastScores(estimator, self.recalibrator)
        self.schedule = ReportSchedule()
        self.parsers = {
            name: skipping(
                estimator.config.missing.get(name, ()),
                Choice(variable.states) if variable.states else Number(),
            )
            for name, variable in variables.items()
        }
        self._versions = self.recalibrator.versions
        self.unversioned = estimator.version
        """The version of whatever was stored without one."""
        self.events = EventScores(estimator, variables, self._versions)
        self._card = Scorecard(variables, self.forecasts.scores, settings, self.events.scores)
        self._earlier: dict[str, Scorecard] = {}
        """By version, in the order that they were replaced."""
        self._unmatched = dict.fromkeys(variables, 0)
        self._stale_after = (estimator.temporal and config.stale_after) or math.inf

    def latest(self, entity: str, ts: float) -> tuple[float, Issued] | None:
        found = self.history.latest(entity, ts)
        return found and (found[0], unpack_issued(*found))

    def join(self, entity: str, ts: float, truths: dict[str, Value], *, early: bool) -> list[LabelPair]:
        """The pairs to `count` for a label, which may correct an earlier one; none if it says nothing new.

        An `early` one is not learned from until `rejoin`, since predictions for its time are to come.
        """
        scored = self._scored(entity, ts)
        news = [name for name, truth in truths.items() if name not in scored or scored[name][0] != truth]
        issued = self._issued(entity, ts, {"early": True} if early else {}) if news else {}
        new = {name: [truths[name], scored[name][1] if name in scored else issued.get(name)] for name in news}
        return self._replace(entity, ts, scored, new)

    def rejoin(self, entity: str, ts: float) -> list[LabelPair]:
        """The pairs that change for a label that came before the posteriors of its time."""
        scored, issued = self._scored(entity, ts), self._issued(entity, ts, {})
        new = {name: [scored[name][0], issued.get(name)] for name in self._variables if name in scored}
        return self._replace(entity, ts, scored, {name: it for name, it in new.items() if it != scored[name]})

    def chances(self, entity: str, ts: float) -> tuple[str, dict[str, Any]]:
        """The version that answers for a time, and the chances of its events that labels score."""
        if not (found := self.latest(entity, ts)) or ts > self._expiry(issued := found[1]):
            return "", {}
        return issued.version or self.unversioned, issued.chances or {}

    def count(self, pair: LabelPair) -> None:
        """Adds a pair to the scores, having taken out the one that it replaces."""
        if pair.variable in self._variables:
            if pair.old:
                self._count(pair.entity, pair.ts, pair.variable, *pair.old, weight=-1)
            self._count(pair.entity, pair.ts, pair.variable, *pair.new, weight=1)

    def report(self) -> dict[str, Any]:
        return {
            "variables": {
                name: {
                    **scores.report(),
                    "unmatched": self._unmatched[name],
                    **self.recalibrator.report(name),
                    **(reviser.report(name) if (reviser := self.recalibrator.reviser) else {}),
                }
                for name, scores in self._card.variables.items()
            },
            "forecasts": self.forecasts.report(),
            **({"events": self.events.report()} if self.events.scores else {}),
            "earlier": {
                version: summary for version, card in self._earlier.items() if (summary := card.summary())
            },
        }

    def dump(self) -> bytes:
        return pack(
            {
                **self._card.dump(),
                "earlier": {version: card.dump() for version, card in self._earlier.items()},
                "unversioned": self.unversioned,
                "unmatched": self._unmatched,
                # These two keys are those of format 1.
                "steward": self.recalibrator.dump(),
                "pace": self.schedule,
                "fingerprint": self.estimator.fingerprint,
                "versions": sorted(self._versions),
            }
        )

    def load(self, packed: bytes) -> None:
        stored = unpack(packed)
        last = Recalibrator.version_of(stored["steward"])
        self.unversioned = stored.get("unversioned", last)
        if stored.get("fingerprint") == self.estimator.fingerprint:
            self._versions.update(stored["versions"])
        self._earlier = {}
        for version, card in {**stored.get("earlier", {}), last: stored}.items():
            self._card_of(version).load(card)
        used = [(version, card) for version, card in self._earlier.items() if not card.empty]
        self._earlier = dict(used[-EARLIER_VERSIONS:])
        for name in stored["unmatched"].keys() & self._unmatched.keys():
            self._unmatched[name] = stored["unmatched"][name]
        self.recalibrator.load(stored["steward"])
        self.schedule = ReportSchedule(*stored["pace"])

    @staticmethod
    def version_of(packed: bytes) -> str:
        """Of the model that a dump was made under."""
        return Recalibrator.version_of(unpack(packed)["steward"])

    def _scored(self, entity: str, ts: float) -> Scored:
        packed = self.history.label(entity, ts)
        return unpack(packed) if packed else {}

    def _issued(self, entity: str, ts: float, marks: dict[str, Any]) -> Beliefs:
        """The beliefs that answer for a time, with their version and further `marks`."""
        if not (found := self.latest(entity, ts)) or ts > self._expiry(issued := found[1]):
            return {}
        if issued.version:
            marks = marks | {"version": issued.version}
        beliefs = {name: belief | marks for name, belief in issued.beliefs.items()}
        if issued.known:
            features, by_variable = issued.known
            for name in beliefs.keys() & by_variable.keys():
                beliefs[name]["known"] = [features, *by_variable[name]]
        return beliefs

    def _expiry(self, issued: Issued) -> float:
        if self._settings.max_gap is not None:
            return issued.clock + self._settings.max_gap
        if issued.stale_at is None or not self.estimator.temporal:
            return issued.clock + self._stale_after
        return issued.stale_at

    def _card_of(self, version: str) -> Scorecard:
        if version in self._versions:
            return self._card
        if version not in self._earlier:
            forecasts = {key: ContinuousScores(recent=self._settings.recent) for key in self.forecasts.scores}
            self._earlier[version] = Scorecard(self._variables, forecasts, self._settings)
        return self._earlier[version]

    def _replace(self, entity: str, ts: float, scored: Scored, new: Scored) -> list[LabelPair]:
        if new:
            self.history.put_label(entity, ts, pack(scored | new))
        return [LabelPair(entity, ts, name, scored.get(name), entry) for name, entry in new.items()]

    def _count(
        self, entity: str, ts: float, name: str, truth: Value, belief: dict[str, Any] | None, *, weight: int
    ) -> None:
        if belief is None:
            self._unmatched[name] += weight
            return
        version = belief.get("version", self.unversioned)
        self._card_of(version).variables[name].add(entity, ts, belief, truth, weight)
        if version in self._versions:
            if "early" not in belief:
                self.recalibrator.count(entity, name, ts, belief, truth, weight)
            if self._listener:
                self._listener(entity, name, ts, belief, truth, weight)
