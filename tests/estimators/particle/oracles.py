"""The exact filter and smoother of a linear model, and a way to run a model beside them."""

import numpy as np
from scipy import stats

from tracker.estimators import Step


def steps_for(name, readings, seed=0):
    """A reading a second. NaN stands for none."""
    return [
        Step(float(i > 0), [] if np.isnan(value) else [(name, float(value))], key=(seed << 32) + i)
        for i, value in enumerate(readings)
    ]


def filtered(model, steps, seed=0):
    """Each step's state and log-likelihood."""
    state = model.start(seed)
    for step in steps:
        state, log_likelihood = model.step(state, step)
        yield state, log_likelihood


def kalman(readings, prior, transition, noise, row, sd):
    """From the mean 0: the filtered and the smoothed (means, sds), and the log-likelihood."""
    P, A, Q, h = (np.array(each, float) for each in (prior, transition, noise, row))
    m, total, after, before = np.zeros(len(h)), 0.0, [], []
    for i, reading in enumerate(readings):
        m, P = (A @ m, A @ P @ A.T + Q) if i else (m, P)
        before.append((m, P))
        if not np.isnan(reading):
            variance = h @ P @ h + sd**2
            total += stats.norm.logpdf(reading, h @ m, variance**0.5)
            gain = P @ h / variance
            m, P = m + gain * (reading - h @ m), P - np.outer(gain, gain) * variance
        after.append((m, P))
    smoothed = [after[-1]]
    for (m, P), (ahead, spread) in zip(after[-2::-1], before[:0:-1], strict=True):
        G = P @ A.T @ np.linalg.inv(spread)
        smoothed.insert(0, (m + G @ (smoothed[0][0] - ahead), P + G @ (smoothed[0][1] - spread) @ G.T))
    tracks = [
        (np.array([m for m, _ in track]), np.sqrt([P.diagonal() for _, P in track]))
        for track in (after, smoothed)
    ]
    return *tracks, total


def assert_close(beliefs, exact, shift=0.2, ratio=0.1):
    """In the root mean square over the steps, each mean is within `shift` sds, and each sd within `ratio`."""
    means, sds = (
        np.array([[each[key] for each in row.values()] for row in beliefs]) for key in ("mean", "sd")
    )
    assert np.sqrt((((means - exact[0]) / exact[1]) ** 2).mean(axis=0)).max() < shift
    assert np.sqrt((np.log(sds / exact[1]) ** 2).mean(axis=0)).max() < ratio
