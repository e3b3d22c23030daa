"""Joins labels to the posteriors that were issued for their time."""

import math
from collections.abc import Callable
from typing import Any

from tracker.base.packing import pack, unpack
from tracker.calibration.continuous import ContinuousScores
from tracker.calibration.forecasts import ForecastScores
from tracker.calibration.history import History
from tracker.calibration.issued import STAMP, Issued, unpack_issued
from tracker.calibration.recalibrator import Recalibrator
from tracker.calibration.schedule import ReportSchedule
from tracker.calibration.scorecard import Scorecard
from tracker.estimators import Estimator
from tracker.estimators.protocol import Beliefs, Value
from tracker.values import Choice, Number

Listener = Callable[[str, str, float, dict[str, Any], Value, int], None]
"""Takes an entity, variable, time, belief, truth and weight: 1 as a pair is added, -1 as it is taken out."""

Scored = dict[str, list[Any]]
"""Variable → its true value, and the belief that this was scored against or None.

Such a belief names its `version`, and is marked `early` until its time has come.
"""

EARLIER_VERSIONS = 16
"""So many versions keep their scores, besides the present one."""


class LabelScorer:
    """One model's scores. Each entity, time and variable counts once, so bursts of readings gain nothing."""

    def __init__(self, estimator: Estimator[Any], history: History, listener: Listener | None = None) -> None:
        config = estimator.config
        self._settings = settings = config.calibration
        names = list(estimator.variables) if settings.variables is None else settings.variables
        self._variables = variables = {name: estimator.variables[name] for name in names}
        self.estimator = estimator
        self.history = history
        self.recalibrator = Recalibrator(estimator)
        self._listener = listener
        """It hears of the present version's pairs."""
        self.forecasts = ForecastScores(estimator, self.recalibrator)
        self.pace = ReportSchedule()
        self.tally: Callable[[str, float, str, list[Any] | None, list[Any]], None] = self.count
        """Takes each pair to the `count` of whichever ledger keeps the scores."""
        self.parsers = {
            name: Choice(variable.states) if variable.states else Number()
            for name, variable in variables.items()
        }
        self._version = self.unversioned = estimator.version
        """The version of whatever was stored without one."""
        self._card = Scorecard(variables, self.forecasts.scores, settings)
        self._earlier: dict[str, Scorecard] = {}
        """By version, in the order that they were replaced."""
        self._unmatched = dict.fromkeys(variables, 0)
        self._all = len(variables) == len(estimator.variables)
        self._keep = settings.keep
        self._stale_after = (estimator.temporal and config.stale_after) or math.inf

    def record(
        self,
        entity: str,
        ts: float,
        beliefs: Beliefs,
        version: str | None,
        clock: float,
        stale_at: float | None,
    ) -> None:
        """Keeps the fields of `Issued`, which answer from `ts` on. `keep` runs on the clock alone."""
        if self._variables:
            kept = (
                beliefs if self._all else {name: beliefs[name] for name in self._variables if name in beliefs}
            )
            stamp = version if ts == clock and stale_at is None else (version, clock, stale_at)
            self.history.record(entity, ts, pack({**kept, STAMP: stamp}), self._keep + (ts - clock))

    def latest(self, entity: str, ts: float) -> tuple[float, Issued] | None:
        found = self.history.latest(entity, ts)
        return found and (found[0], unpack_issued(*found))

    def score(self, entity: str, ts: float, truths: dict[str, Value], *, early: bool = False) -> bool:
        """Scores a label, or corrects an earlier one for its time. False if it says nothing new.

        An `early` one is not learned from until `rejoin`, since predictions for its time are to come.
        """
        scored = self._scored(entity, ts)
        news = {
            name: truth for name, truth in truths.items() if name not in scored or scored[name][0] != truth
        }
        if not news:
            return False
        issued = self._issued(entity, ts, {"early": True} if early else {})
        for name, truth in news.items():
            self._replace(
                entity, ts, scored, name, truth, scored[name][1] if name in scored else issued.get(name)
            )
        self.history.put_label(entity, ts, pack(scored))
        return True

    def rejoin(self, entity: str, ts: float) -> bool:
        """Scores anew a label that came before the posteriors of its time. False if nothing changes."""
        scored, issued = self._scored(entity, ts), self._issued(entity, ts, {})
        outdated = [
            name for name in self._variables if name in scored and scored[name][1] != issued.get(name)
        ]
        for name in outdated:
            self._replace(entity, ts, scored, name, scored[name][0], issued.get(name))
        if outdated:
            self.history.put_label(entity, ts, pack(scored))
        return bool(outdated)

    def count(self, entity: str, ts: float, name: str, old: list[Any] | None, new: list[Any]) -> None:
        """Adds a truth and its belief to the scores, in place of the `old` pair if there is one."""
        if name in self._variables:
            if old:
                self._count(entity, ts, name, *old, weight=-1)
            self._count(entity, ts, name, *new, weight=1)

    def report(self) -> dict[str, Any]:
        return {
            "variables": {
                name: {
                    **scores.report(),
                    "unmatched": self._unmatched[name],
                    **self.recalibrator.report(name),
                }
                for name, scores in self._card.variables.items()
            },
            "forecasts": self.forecasts.report(),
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
                "steward": self.recalibrator.dump(),
                "pace": self.pace.dump(),
            }
        )

    def load(self, packed: bytes) -> None:
        stored = unpack(packed)
        last = Recalibrator.version_of(stored["steward"])
        self.unversioned = stored.get("unversioned", last)
        self._earlier = {}
        for version, card in {**stored.get("earlier", {}), last: stored}.items():
            self._card_of(version).load(card)
        used = [(version, card) for version, card in self._earlier.items() if not card.empty]
        self._earlier = dict(used[-EARLIER_VERSIONS:])
        for name in stored["unmatched"].keys() & self._unmatched.keys():
            self._unmatched[name] = stored["unmatched"][name]
        self.recalibrator.load(stored["steward"])
        self.pace.load(stored["pace"])

    def _scored(self, entity: str, ts: float) -> Scored:
        packed = self.history.label(entity, ts)
        return unpack(packed) if packed else {}

    def _issued(self, entity: str, ts: float, marks: dict[str, Any]) -> Beliefs:
        """The beliefs that answer for a time, with their version and further `marks`."""
        if not (found := self.latest(entity, ts)) or ts > self._expiry(issued := found[1]):
            return {}
        if issued.version:
            marks = marks | {"version": issued.version}
        return {name: belief | marks for name, belief in issued.beliefs.items()}

    def _expiry(self, issued: Issued) -> float:
        if self._settings.max_gap is not None:
            return issued.clock + self._settings.max_gap
        if issued.stale_at is None or not self.estimator.temporal:
            return issued.clock + self._stale_after
        return issued.stale_at

    def _card_of(self, version: str) -> Scorecard:
        if version == self._version:
            return self._card
        if version not in self._earlier:
            forecasts = {key: ContinuousScores(recent=self._settings.recent) for key in self.forecasts.scores}
            self._earlier[version] = Scorecard(self._variables, forecasts, self._settings)
        return self._earlier[version]

    def _replace(
        self, entity: str, ts: float, scored: Scored, name: str, truth: Value, belief: dict[str, Any] | None
    ) -> None:
        old, scored[name] = scored.get(name), [truth, belief]
        self.tally(entity, ts, name, old, scored[name])

    def _count(
        self, entity: str, ts: float, name: str, truth: Value, belief: dict[str, Any] | None, *, weight: int
    ) -> None:
        if belief is None:
            self._unmatched[name] += weight
            return
        version = belief.get("version", self.unversioned)
        self._card_of(version).variables[name].add(entity, ts, belief, truth, weight)
        if version == self._version:
            if "early" not in belief:
                self.recalibrator.count(entity, name, ts, belief, truth, weight)
            if self._listener:
                self._listener(entity, name, ts, belief, truth, weight)
