"""Streams with known faults, and what a model says of them."""

import numpy as np
from scipy.signal import lfilter

from tracker.estimators import Step, build_estimator

T = 1_767_571_200.0


def model(inputs="x", **settings):
    named = inputs if isinstance(inputs, dict) else {name: {} for name in inputs}
    return build_estimator({"family": "anomaly", "inputs": named, **settings})


def noise(count, memory=0.0, seed=0):
    """Of unit variance."""
    return lfilter([(1 - memory**2) ** 0.5], [1, -memory], np.random.default_rng(seed).normal(size=count))


def steps(gap=1.0, first=0, **series):
    """NaN is missing."""
    for row, values in enumerate(zip(*series.values(), strict=True), first):
        fresh = [(name, float(value)) for name, value in zip(series, values, strict=True) if value == value]
        yield Step(gap if row else 0.0, fresh, ts=T + row * gap)


def watch(estimator, gap=1.0, **series):
    """The chance after each row, and what is said beside it."""
    state, summaries = estimator.start(), []
    for step in steps(gap, **series):
        state = estimator.step(state, step)[0]
        summaries.append(estimator.summarise(state))
    chances = [summary["beliefs"]["anomalous"]["probs"]["yes"] for summary in summaries]
    return np.array(chances), [summary["anomaly"] for summary in summaries]
