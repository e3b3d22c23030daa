"""Beliefs that labels have stretched or moved stay within their variable's bounds."""

from random import Random

import pytest
from pytest import approx
from scipy.stats import norm

from tests.engine.rig import T, on, send
from tracker.engine import Config, Engine

BOUNDS = {"min": 0, "max": 20}
EVENTS = {
    "negative": {"variable": "y", "below": -1},
    "low": {"variable": "y", "below": 2},
    "full": {"variable": "y", "above": 20},
}
REGRESSION = {
    "family": "regression",
    "variable": "y",
    "prior": {"mean": 10, "sd": 8},
    "inputs": {"x": {"sd": 1}},
    "changes": {"after": [100], "mean": [-10], "sd": [0]},
    "forecast": [100],
    **BOUNDS,
}
STATE_SPACE = {
    "family": "state_space",
    "states": {"y": {"mean": 10, "sd": 8, "wander": 0.01, **BOUNDS}},
    "inputs": {"x": {"measures": "y", "sd": 1}},
}
VITALS = {
    "family": "particle",
    "particles": 200,
    "vitals": {"y": {"mean": 10, "sd": 8, "timescale": "1h", **BOUNDS}},
    "inputs": {"x": {"measures": "y", "sd": 1}},
}


def taught(model, way, bias, sd):
    """Returns what gives a new entity's posterior. Labels pass the bounds, as an uncapped life would."""
    settings = model | {"calibration": {way: True}, "events": EVENTS}
    engine, random = Engine(Config.model_validate({"models": {"m": settings}})), Random(0)
    for i in range(200):
        truth = random.uniform(-3, 23)
        send(engine, {"ts": T, "x": truth + random.gauss(bias, sd)}, entity=f"e{i}")
        send(engine, {"ts": T, "y": truth}, kind="labels", entity=f"e{i}")
    return lambda x: on("posterior", send(engine, {"ts": T, "x": x}, entity=f"at {x}"))[0]


@pytest.mark.parametrize("model", [REGRESSION, STATE_SPACE, VITALS], ids=lambda it: it["family"])
def test_a_stretched_interval_stops_at_the_bounds(model):
    posterior = taught(model, "recalibrate", 0, 3)
    low, high = posterior(2), posterior(18)
    assert low["beliefs"]["y"]["quantiles"]["0.05"] == 0 < low["beliefs"]["y"]["raw"]["quantiles"]["0.05"]
    assert high["beliefs"]["y"]["quantiles"]["0.95"] == 20
    assert low["events"]["negative"] == 0 and low["events"]["low"] == approx(0.5, abs=0.15)


def test_a_regression_is_revised_from_beyond_its_bounds():
    posterior = taught(REGRESSION, "learn", 5, 1)
    within, beyond, under = posterior(23), posterior(29), posterior(4)
    assert within["beliefs"]["y"]["raw"]["quantiles"]["0.05"] == 20
    assert list(within["beliefs"]["y"]["quantiles"].values()) == approx([16.4, 18, 19.6], abs=0.6)
    assert within["events"]["full"] < 0.1 and beyond["events"]["full"] > 0.99
    assert set(beyond["beliefs"]["y"]["quantiles"].values()) == {20}
    assert beyond["forecast"]["100"]["y"]["mean"] == approx(14, abs=0.6)
    assert under["beliefs"]["y"]["mean"] == under["forecast"]["100"]["y"]["quantiles"]["0.95"] == 0
    assert under["events"]["negative"] == 0 and under["events"]["low"] == approx(norm.cdf(3), abs=0.02)
