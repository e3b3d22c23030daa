"""Finds the probability that each alarm rule watches, and the levels that make no sense for it."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

from tracker.calibration.recalibrator import Recalibrator
from tracker.engine.output.posterior import PosteriorBuilder
from tracker.errors import Invalid, suggest
from tracker.estimators import Estimator
from tracker.estimators.quantities import Quantity, probabilities
from tracker.estimators.stepper import FilterState, Stepper
from tracker.values import Choice

MAX_COMBINATIONS = 4096


def watched_quantities(estimator: Estimator[Any]) -> dict[str, Quantity]:
    """The probability that each rule watches. Raises `Invalid` for one that the model does not give."""
    config = estimator.config
    known = probabilities(estimator.variables, config.events) if config.alarms else {}
    for name, rule in config.alarms.items():
        if rule.of not in known:
            hint = suggest(rule.of, known) if known else "for a continuous variable, add an entry to `events`"
            raise Invalid(f"{rule.of!r} is neither an event nor VARIABLE.STATE; {hint}", "alarms", name, "of")
    return {name: known[rule.of] for name, rule in config.alarms.items()}


def alarm_warnings(estimator: Estimator[Any]) -> Iterator[Invalid]:
    """A warning for each level that the prior passes, or that no evidence can reach."""
    if not (watched := watched_quantities(estimator)):
        return
    config = estimator.config
    builder = PosteriorBuilder(Stepper(estimator), Recalibrator(estimator))
    start = FilterState(-math.inf, 0, estimator.start())
    prior = builder.summarise(start, 0)
    # Recalibration may carry a probability past the model's own bounds.
    extremes = [] if config.calibration.corrects else _extremes(estimator, start)
    summaries = [builder.summarise(estimate, 0) for estimate in extremes]
    for name, rule in config.alarms.items():
        first = watched[name].read(prior)
        if first >= rule.level and rule.of in estimator.zones and estimator.zones[rule.of].outside:
            if not rule.dwell:
                problem = f"an entity has {first:.3g} until it is located, so raise this or give a 'dwell'"
                yield Invalid(problem, "alarms", name, "raise")
        elif first >= rule.level:
            problem = (
                f"the prior of {rule.of}, {first:.3g}, already reaches this, so the alarm needs no evidence"
            )
            yield Invalid(problem, "alarms", name, "raise")
        most = max(map(watched[name].read, summaries), default=1.0)
        if first == 0 and not estimator.temporal and rule.of not in config.events:
            most = 0.0
        for key, level in (("raise", rule.level), ("urgent", rule.urgent)):
            if level is not None and most < level:
                problem = f"no evidence can reach this, since {rule.of} is at most {most:.3g}"
                yield Invalid(problem, "alarms", name, key)
                break


def _extremes(estimator: Estimator[Any], start: FilterState) -> list[FilterState]:
    """Estimates among which every probability takes its largest value; none where they are not known."""
    if (beliefs := estimator.extreme_beliefs()) or estimator.temporal:
        return [FilterState(-math.inf, 0, estimator.start(0, each)) for each in beliefs]
    choices = []
    for name, source in sorted(estimator.inputs.items()):
        if source.config.kind != "held" or not isinstance(source.parse, Choice):
            return []
        choices.append([None, *((name, state) for state in source.parse.states)])
    if (
        estimator.config.derived
        or estimator.config.learned
        or math.prod(map(len, choices)) > MAX_COMBINATIONS
    ):
        return []
    advance = Stepper(estimator).advance
    return [advance(start, 0.0, list(filter(None, observed)), 0)[0] for observed in product(*choices)]
