import math

from tracker.estimators import Step
from tracker.estimators.stepper import steps_of

SITE = {"a": (0.0, 0.0), "b": (6.0, 0.0), "c": (3.0, 5.0)}
HERE = (2.0, 1.0, 0.5)


def wrap(angle):
    return (angle + math.pi) % math.tau - math.pi


def seen(pose, site=SITE, bias=0.0):
    x, y, theta = pose
    sightings = [
        [name, math.hypot(a - x, b - y) + bias, wrap(math.atan2(b - y, a - x) - theta)]
        for name, (a, b) in site.items()
    ]
    return [("landmarks", sightings)]


def run(estimator, state, steps, fresh=(), elapsed=0.25, **command):
    for key in range(steps):
        state, log_likelihood = estimator.step(state, Step(elapsed, fresh, command, command, key=key))
        assert math.isfinite(log_likelihood)
    return state


def start_at(estimator, pose, sd=0.01):
    return estimator.start(
        1, {name: {"mean": at, "sd": sd} for name, at in zip(estimator.variables, pose, strict=True)}
    )


def pose_of(estimator, state, field="mean"):
    return tuple(belief[field] for belief in estimator.summarise(state)["beliefs"].values())


def planned(estimator, readings):
    """The steps of (time, values as in a message)."""
    return [step for steps in steps_of(estimator, readings) for step in steps]


def follow(estimator, readings, state=None):
    """The state after each step."""
    states = [state or estimator.start()]
    for step in planned(estimator, readings):
        states.append(estimator.step(states[-1], step)[0])
    return states[1:]


def is_suspect(estimator, state):
    return "suspect" in estimator.summarise(state)["health"]
