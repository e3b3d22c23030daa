"""Watches an engine go through a file, and says at the end what was refused or never matched."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tracker.base.refusals import Refusals, judge
from tracker.base.times import format_duration
from tracker.engine.config import Config
from tracker.engine.core import Engine
from tracker.engine.ingest.readings import Placed, Reading
from tracker.engine.ingest.routing.misses import Misses
from tracker.engine.messages import Rejected
from tracker.engine.observers import NO_OBSERVERS, Observers


class Audit:
    """Is for one engine, which is built with `watching`. Topics that no model reads count for nothing."""

    def __init__(self, config: Config) -> None:
        self._misses = Misses()
        self._readings = Refusals("readings")
        self._labels = {model: Refusals(f"labels for {model}") for model in config.models}
        self._others = Refusals("commands and availability messages")
        self._values = defaultdict[tuple[str, str], Refusals](lambda: Refusals("values"))
        """The unusable values of each model and input."""
        self._used: dict[str, set[str]] = {model: set() for model in config.models}
        self._chained = {
            model: {name for name, source in estimator.inputs.items() if source.config.source}
            for model, estimator in config.models.items()
        }

    @property
    def judged(self) -> int:
        """How many readings have been taken or refused."""
        return self._readings.taken + self._readings.causes.total()

    def watching(self, observers: Observers = NO_OBSERVERS) -> Observers:
        return replace(observers, intake=self, misses=self._misses)

    def read(self, model: str, readings: list[Reading], accepted: Placed, rejections: list[Rejected]) -> None:
        for _, reading in accepted:
            if not reading.values.keys() <= self._chained[model]:
                self._readings.taken += 1
                self._used[model].update(reading.values)
            elif reading.notes and reading.notes.repeats:
                self._readings.taken += 1
        for reading in readings:
            if reading.notes and (unusable := reading.notes.unusable):
                for name, reason in unusable.items():
                    self._values[model, name].refuse("bad_value", reason)
                if not (reading.values or reading.notes.repeats):
                    self._readings.refuse("bad_value", ": ".join(next(iter(unusable.items()))))
        # A poll repeats its older entries beside the new, and those fall behind the rewind window.
        if rejections and (late := sum(each.cause == "too_late" for each in rejections)) < len(readings):
            self._readings.excused += late

    def refused(self, topic: str, rejections: Sequence[Rejected]) -> None:
        for rejection in rejections:
            model, kind = rejection.subject
            example = f"{rejection} (on {topic[:100]!r})"
            if kind == "labels":
                self._labels[model].refuse(rejection.cause, example)
            elif kind in ("commands", "availability"):
                self._others.refuse(rejection.cause, example)
            elif rejection.cause != "bad_value" or not rejection.inputs:  # `read` has counted the rest.
                self._readings.refuse(rejection.cause, example)

    def conclude(self, engine: Engine, path: Path, *, scoring: bool = False) -> list[str]:
        """The warnings. Raises if no reading was taken, or most readings or a model's labels were refused.

        With `scoring`, a label for whose time there was no belief counts as refused too.
        """
        engine.require_no_failure()
        repeated = sum(runtime.counts["duplicates"] for runtime in engine.runtimes.values())
        readings = replace(self._readings, taken=self._readings.taken + repeated)
        tallies = [readings]
        for model, runtime in engine.runtimes.items():
            tallies.append(replace(self._labels[model], taken=runtime.counts["labels"]))
            if scoring:
                tallies += _unmatched(engine, model)
        notes = [*self._unusable_inputs(), *self._misses.paths(), *self._misses.topics()]
        notes += [
            f"{count:,} {self._others.what} were refused as {cause}, such as: {self._others.examples[cause]}"
            for cause, count in self._others.causes.most_common(1)
        ]
        failure = ""
        if not self._readings.taken:
            failure = "holds no reading that the config accepts"
            if not (readings.causes or notes):
                failure += f": {_why_none(engine)}"
        return judge(path, tallies, notes, failure)

    def _unusable_inputs(self) -> list[str]:
        return [
            f"{model}: {'some' if name in self._used[model] else 'all'} values of {name} were refused "
            f"({tally.causes.total():,}), such as: {tally.examples['bad_value']}"
            for (model, name), tally in self._values.items()
            # Where each refusal cost a whole reading, the line about readings says as much.
            if name not in self._used[model] or tally.causes.total() != self._readings.causes["bad_value"]
        ]


def _unmatched(engine: Engine, model: str) -> list[Refusals]:
    tallies, settings = [], engine.config.models[model].config
    gap = settings.calibration.max_gap or settings.stale_after
    within = f"the {format_duration(gap)} before it (calibration.max_gap)" if gap else "the time before it"
    for name, scores in engine.runtimes[model].scorer.report()["variables"].items():
        if scores["unmatched"]:
            tallies.append(tally := Refusals(f"labelled times of {model}.{name}", scores["count"]))
            tally.refuse("unmatched", f"a label whose entity has no reading in {within}", scores["unmatched"])
    return tallies


def _why_none(engine: Engine) -> str:
    if engine.unrouted:
        return f"its messages are on other topics, and it reads {', '.join(engine.topics_read[:6])}"
    if engine.router.ignored:
        return "the routes ignore its messages; `tracker check --topic --payload` says why for one"
    return "it has no value for any input"
