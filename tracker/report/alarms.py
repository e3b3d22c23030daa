"""Scores alarms against the episodes that labels show."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from tracker.base.times import DAY, format_duration
from tracker.calibration.cases import warning
from tracker.estimators.quantities import probabilities
from tracker.report.run import ReplayResult, Span


@dataclass
class Tally:
    """How one rule's alarms met the episodes, summed over entities."""

    alarms: int = 0
    judged: int = 0
    """Alarms with a label during them, or within their lead."""
    false: int = 0
    episodes: int = 0
    delays: list[float] = field(default_factory=list)
    """For each episode that was caught, from its start to the alarm. Below zero is a warning."""

    def add(self, alarms: list[Span], labels: list[tuple[float, bool]], lead: float) -> None:
        """Takes one entity's alarms and labels, each in order of time."""
        times, episodes = [ts for ts, _ in labels], _episodes(labels)
        self.alarms += len(alarms)
        self.episodes += len(episodes)
        first_alarm: dict[int, float] = {}
        starts, ends = [start for start, _ in episodes], [end for _, end in episodes]
        for raised, cleared in alarms:
            reach = max(math.nextafter(cleared, -math.inf), raised + lead)
            met = range(bisect_right(ends, raised), bisect_right(starts, reach))
            for episode in met:
                first_alarm.setdefault(episode, raised)
            if met or bisect_left(times, raised) < bisect_right(times, reach):
                self.judged += 1
                self.false += not met
        self.delays += [raised - starts[episode] for episode, raised in first_alarm.items()]


def time_outside_episodes(
    alarms: list[Span], labels: list[tuple[float, bool]], lead: float
) -> tuple[float, float]:
    """One entity's labelled seconds outside episodes and their leads: those in alarm, and all of them."""
    if not labels:
        return 0.0, 0.0
    episodes = _episodes(labels)
    starts = [labels[0][0], *(end for _, end in episodes)]
    ends = [*(start - lead for start, _ in episodes), labels[-1][0]]
    calm = [(start, end) for start, end in zip(starts, ends, strict=True) if start < end]
    return _overlap(alarms, calm), sum(end - start for start, end in calm)


def alarm_cells(run: ReplayResult, model: str, rule: str, lead: float | None) -> dict[str, str]:
    """`lead` is how long before an episode a brief alarm still counts; by default, the rule's horizon."""
    estimator = run.config.models[model]
    events, of = estimator.config.events, estimator.config.alarms[rule].of
    watched = probabilities(estimator.variables, events)[of]
    truths: dict[tuple[str, float], dict[str, Any]] = defaultdict(dict)
    for variable in watched.variables(estimator):
        for moment, (_, truth) in run.pairs.get((model, variable), {}).items():
            truths[moment][variable] = truth
    labels: dict[str, list[tuple[float, bool]]] = defaultdict(list)
    for entity, ts in sorted(truths):
        if (holds := watched.met_by(estimator, truths[entity, ts])) is not None:
            labels[entity].append((ts, holds))
    tally, timelines = Tally(), run.timelines[model]
    horizon = events[of].horizon if of in events else 0.0
    lead, raised, calm = horizon if lead is None else lead, 0.0, 0.0
    for entity in timelines:
        alarms = run.alarms.get((model, rule, entity), [])
        tally.add(alarms, labels[entity], lead)
        part, whole = time_outside_episodes(alarms, labels[entity], lead)
        raised, calm = raised + part, calm + whole
    days = sum(timeline.last - timeline.points[0][0] for timeline in timelines.values()) / DAY
    caution = warning(tally.episodes) if any(labels.values()) else None
    return {
        **({"Caution": caution} if caution else {}),
        "Alarms": f"{tally.alarms:,}",
        "Alarms per entity-day": f"{tally.alarms / days:.3g}" if days > 0 else "unknown",
        "False alarms": _share(tally.false, tally.judged),
        "Time raised outside episodes": _time_share(raised, calm),
        "Missed episodes": _share(tally.episodes - len(tally.delays), tally.episodes),
        "Median delay": _delay(median(tally.delays)) if tally.delays else "unknown",
    }


def _episodes(labels: list[tuple[float, bool]]) -> list[Span]:
    """Each runs from the first label for which the condition holds to the next for which it does not."""
    episodes: list[Span] = []
    during = False
    for ts, holds in labels:
        if holds and not during:
            episodes.append((ts, math.inf))
        elif during and not holds:
            episodes[-1] = (episodes[-1][0], ts)
        during = holds
    if during:
        episodes[-1] = (episodes[-1][0], math.nextafter(labels[-1][0], math.inf))
    return episodes


def _overlap(alarms: list[Span], spans: list[Span]) -> float:
    """The time that two lists share. `spans` ascend and do not overlap."""
    starts, ends = [start for start, _ in spans], [end for _, end in spans]
    return sum(
        max(0.0, min(cleared, end) - max(raised, start))
        for raised, cleared in alarms
        for start, end in spans[bisect_right(ends, raised) : bisect_left(starts, cleared)]
    )


def _time_share(part: float, whole: float) -> str:
    return f"{part / whole:.1%} ({format_duration(part)} of {format_duration(whole)})" if whole else "unknown"


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.0%} ({part:,} of {whole:,})" if whole else "unknown"


def _delay(seconds: float) -> str:
    return f"{format_duration(abs(seconds))} {'before' if seconds < 0 else 'after'} the start"
