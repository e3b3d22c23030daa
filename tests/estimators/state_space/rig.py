"""Builds `state_space` models, and runs readings through them."""

import numpy as np

from tracker.estimators import build_estimator
from tracker.estimators.protocol import Step


def model(**settings):
    return build_estimator({"family": "state_space", **settings})


def steps(times, readings, controls=None):
    """`readings` and `controls` have a dict for each time."""
    controls, found = controls or [{}] * len(times), []
    for i, (ts, fresh) in enumerate(zip(times, readings, strict=True)):
        elapsed, during = (ts - times[i - 1], controls[i - 1]) if i else (0.0, {})
        values = sorted((name, float(value)) for name, value in fresh.items())
        found.append(Step(float(elapsed), values, during, controls[i], float(ts), i))
    return found


def run(estimator, taken):
    """The state after each step, and the log-likelihood of each."""
    state, states, scores = estimator.start(), [], []
    for step in taken:
        state, score = estimator.step(state, step)
        states.append(state)
        scores.append(score)
    return states, np.array(scores)


def moments(estimator, state):
    """The mean and covariance of the whole sum."""
    weights, means, covariances = estimator.moments(state)
    mean = weights @ means
    return mean, np.einsum("k,kij->ij", weights, covariances) + (means - mean).T * weights @ (means - mean)


def after(estimator, seconds, **controls):
    """The summary of the prior, so much later."""
    return estimator.summarise(estimator.step(estimator.start(), Step(seconds, (), controls, controls))[0])
