"""Finds the numbers that an objective likes best, from a start that may be out by powers of ten."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tracker.learning.continuous.objective import Objective, Terms
from tracker.numerics.types import Floats, Mask

DECADE = math.log(10)
PRIOR = 0.004
"""The precision of a normal prior around the start. It only settles what the data leave wholly open."""
_LONGEST_STRIDE = 2.0
_CHANCE = 5.0
"""A difference in log-likelihood that an approximate filter may make by itself."""


@dataclass(frozen=True)
class Found:
    """Where a search ended."""

    x: Floats
    score: float
    """With the prior's."""
    information: Floats
    """The data's curvature near `x`. Its rows are 0 for coordinates that were held."""
    converged: bool


def climb(
    objective: Objective,
    x: Floats,
    iterations: int,
    free: Mask | None = None,
    anchored: Mask | None = None,
    progress: Callable[[str], None] = lambda message: None,
) -> Found:
    """Fisher's scoring with Levenberg's damping.

    `anchored` coordinates have a Cauchy prior, which holds them at the start unless the data object.
    """
    moving = np.arange(len(x)) if free is None else np.flatnonzero(free)
    firm = np.zeros(len(x)) if anchored is None else anchored.astype(float)

    def at(x: Floats) -> tuple[float, Floats, Terms | None]:
        terms, prior = objective.terms(x), PRIOR * x @ x / 2 + firm @ np.log1p(x * x)
        return terms.total - float(prior) if terms else -math.inf, x, terms

    (score, x, terms), information, damping = at(x), np.zeros((len(x), len(x))), 0.1
    for iteration in range(1, iterations + 1):
        if terms is None or not len(moving):
            return Found(x, score, information, True)
        gradient, curvature = objective.slopes(x, terms, moving.tolist())
        information[np.ix_(moving, moving)] = curvature
        pull = (PRIOR + 2 * firm / (1 + x * x))[moving]
        sizes, axes = np.linalg.eigh(curvature + np.diag(pull))
        sizes, along = np.maximum(sizes, PRIOR), (gradient - pull * x[moving]) @ axes
        stride, enough = np.zeros(len(x)), max(1e-4, 2e-6 * terms.weights.sum())
        if objective.tuning.rough:
            enough = 0.1
        enough = max(enough, 0.01 * (len(moving) - 5))  # Chance alone gains 0.5 for each number.
        if along @ (along / sizes) < enough / 100:
            return Found(x, score, information, True)
        reach = _LONGEST_STRIDE
        for _ in range(8):
            while np.abs(step := axes @ (along / (sizes + damping))).max() > reach:
                damping *= 2
            stride[moving] = step
            best = at(x + stride)
            if np.abs(stride).max() > 0.02:
                best = max(best, at(objective.space.straight(x, stride)), key=lambda trial: trial[0])
            if best[0] > score:
                break
            reach = np.abs(stride).max() / 3
        else:
            return Found(x, score, information, True)
        # The curvature is overstated far from the top and under heavy tails, so it may pay to go on.
        while np.abs(best[1] - x).max() <= _LONGEST_STRIDE and (far := at(2 * best[1] - x))[0] > best[0]:
            best = far
        # Damping for the sake of one awkward number holds back the others, so the keenest also moves alone.
        left = gradient - curvature @ (best[1] - x)[moving] - pull * best[1][moving]
        steps = np.clip(left / (np.diag(curvature) + pull), -1.0, 1.0)
        if (left * steps).max() > best[0] - score:
            keenest = np.argmax(left * steps)
            alone = at(best[1] + steps[keenest] * (np.arange(len(x)) == moving[keenest]))
            best = max(best, alone, key=lambda trial: trial[0])
        gain, (score, x, terms), damping = best[0] - score, best, max(damping / 10, 1e-6)
        progress(f"pass {iteration}: {score / terms.weights.sum() if terms else score:.5f} a row")
        if gain < enough:
            return Found(x, score, information, True)
    return Found(x, score, information, False)


def slide(objective: Objective, x: Floats, direction: Floats | Mask) -> Floats:
    """The best point that is a whole number of powers of ten along a direction, either way."""
    best, top = x, objective.total(x)
    for sign in (1, -1):
        for decades in range(1, 13):
            total = objective.total(trial := x + sign * decades * DECADE * direction)
            if total > top + 1:
                best, top = trial, total
            elif total < top - 1:
                break
        if best is not x:
            break
    return best


def escape(objective: Objective, x: Floats, free: Mask) -> Floats:
    """Tries each number at other sizes, and with the other sign. A number that is far out has no slope."""
    for index in np.flatnonzero(free).tolist():
        x = slide(objective, x, np.eye(len(x))[index])
        if objective.space.signed[index]:
            mirrored = objective.space.mirrored(x, index)
            if objective.total(mirrored) > objective.total(x) + 1:
                x = mirrored
    return x


def with_given_signs(objective: Objective, x: Floats) -> Floats:
    """Restores each sign that does no better reversed, as a speed's does not when the heading is unknown."""
    space = objective.space
    for index in np.flatnonzero(space.signed & (space.values(x) * space.start < 0)).tolist():
        mirrored = space.mirrored(x, index)
        if not space.tunables[index].unit and objective.total(mirrored) > objective.total(x) - _CHANCE:
            x = mirrored
    return x


def explore(objective: Objective, x: Floats) -> Floats:
    """The best of short searches that trust the process and the sensors to different degrees.

    A filter that trusts its sensors follows them even through wrong equations, and so sees how to mend those.
    One that trusts its process keeps clear of the false top at which a sensor has no noise.
    """
    space, ends = objective.space, []
    process, everything = space.noises & ~space.sensor_noises, np.ones(len(x), bool)
    for balance in (0.0, 1.5, -1.5) if process.any() else (0.0,):
        start = slide(objective, x + balance * DECADE * process, space.noises)
        ends.append(climb(objective, start, 8))
    start = slide(objective, x, space.noises)
    ends.append(climb(objective, escape(objective, start, everything), 8))
    # Of tops that are as good as each other, the one nearest to the user's numbers is likeliest to be meant.
    top = max(end.score for end in ends)
    return min((end.x for end in ends if end.score >= top - 1), key=lambda end: float(end @ end))


def maximise(
    objective: Objective,
    x: Floats,
    iterations: int,
    free: Mask | None = None,
    progress: Callable[[str], None] = lambda message: None,
) -> Found:
    """Climbs, and climbs again from wherever a number that had no slope does better."""
    found = climb(objective, x, iterations, free, progress=progress)
    for _ in range(3):
        flat = (np.diag(found.information) < 4) & (True if free is None else free)
        if not found.converged or (x := escape(objective, found.x, flat)) is found.x:
            break
        found = climb(objective, x, iterations, free, progress=progress)
    if objective.tuning.rough and (terms := objective.terms(found.x)):
        moving = np.arange(len(x)) if free is None else np.flatnonzero(free)
        found.information[np.ix_(moving, moving)] = objective.information_beyond_jitter(
            found.x, terms, moving.tolist()
        )
    return found
