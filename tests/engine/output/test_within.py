"""Events with `within`, as subscribers see them."""

import math

import pytest
from scipy.stats import norm

from tests.engine.output.test_home_assistant import render
from tests.engine.rig import HMM, RATE, T, cause, make, on, send
from tracker.config.model import EventConfig
from tracker.engine import Config, Engine
from tracker.engine.output.home_assistant import _components
from tracker.engine.output.passages import Passages
from tracker.estimators import Step
from tracker.models.passage.curve import never

SOON = {"variable": "ill", "is": "yes", "within": "1h"}
WALK = {
    "family": "kalman",
    "components": {"y": {"type": "level", "sd": 100, "wander": 1, "per": "1h"}},
    "inputs": {"y": {"sd": 1e-6}},
}


def walk(events, limits=None, **settings):
    models = {"m": WALK | {"events": events, **settings}}
    return Engine(Config.model_validate({"models": models, "limits": limits or {}}))


def test_a_posterior_gives_the_chance_of_any_time_and_the_time_until():
    events = {"soon": SOON | {"time_until": True}, "then": {"variable": "ill", "is": "yes", "in": "1h"}}
    (posterior,) = on("posterior", send(make(**HMM, events=events), {"ts": T, "s": "lo"}))
    beyond = 0.8 * math.exp(-3600 * RATE)
    assert posterior["events"] == pytest.approx({"soon": 1 - beyond, "then": 0.5}, abs=1e-3)
    assert posterior["time_until"]["soon"] == {
        "quantiles": pytest.approx(
            {"0.05": 0, "0.5": math.log(0.8 / 0.5) / RATE, "0.95": math.log(0.8 / 0.05) / RATE}, rel=1e-3
        ),
        "beyond": pytest.approx(beyond),
    }


def test_an_alarm_watches_it_and_a_replay_repeats_it_exactly():
    def run():
        alarms = {"high": {"of": "high", "raise": 0.25}}
        engine = walk({"high": {"variable": "y", "above": 10, "within": "1h"}}, alarms=alarms)
        return [on("posterior", send(engine, {"ts": T + y, "y": y}))[0] for y in (7, 9)]

    calm, near = posteriors = run()
    assert [it["events"]["high"] for it in posteriors] == pytest.approx(2 * norm.sf([3, 1]), rel=0.05)
    assert (calm["alarms"], list(near["alarms"])) == ({}, ["high"])
    assert "time_until" not in near
    assert run() == posteriors


def test_no_chance_falls_as_the_horizon_grows_or_is_below_that_of_one_moment():
    seconds = [3600 + 0.5 * step for step in range(12)]
    events = {
        f"{key}{it}": {"variable": "y", "above": 10, key: it}
        for key in ("within", "in")
        for it in seconds[::-1]
    }
    engine = walk(events | {"within0": {"variable": "y", "above": 10, "within": 3000, "time_until": True}})
    for place, y in enumerate((4, 9, 9.99, 10.01, 30)):
        chances = on("posterior", send(engine, {"ts": T + 1e4 * place, "y": y}))[0]["events"]
        within = [chances[f"within{it}"] for it in (0, *seconds)]
        assert within == sorted(within)
        assert all(chances[f"within{it}"] >= chances[f"in{it}"] > 0 for it in seconds)


def test_a_query_supposes_readings_and_explains_it():
    engine = make(**HMM, events={"soon": SOON | {"within": 100, "time_until": True}})
    send(engine, {"ts": T, "s": "lo"})
    query = {"command": "query", "readings": {"s": "hi"}, "explain": ["soon"]}
    (answer,) = on("reply", send(engine, query, kind="commands"))
    assert answer["what_if"]["events"]["soon"] == pytest.approx(1 - 0.5 * math.exp(-100 * RATE))
    assert answer["what_if"]["time_until"]["soon"]["quantiles"]["0.95"] is None
    assert answer["explanation"]["soon"]["posterior"] == answer["what_if"]["events"]["soon"]


def test_its_work_counts_towards_the_limit():
    events = {"high": {"variable": "y", "above": 10, "within": "1h"}}
    with pytest.raises(
        ValueError, match=r"bytes of work for each posterior, which passes limits\.work_bytes"
    ):
        walk(events, {"work_bytes": 10_000})
    readings = [{"ts": T + step, "y": 0} for step in range(40)]
    assert on("posterior", send(walk({}, {"work_bytes": 15_000}), readings))
    assert cause(send(walk(events, {"work_bytes": 15_000}), readings)) == "limit"


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        (HMM | {"events": {"e": SOON | {"in": 5}}}, "not both"),
        (HMM | {"events": {"e": SOON | {"within": None, "time_until": True}}}, "give 'within' too"),
        (HMM | {"events": {"e": SOON | {"within": "400d"}}}, "less than or equal"),
        ({"events": {"e": SOON}}, "does not change with time"),
    ],
)
def test_an_event_that_makes_no_sense_is_refused(settings, problem):
    with pytest.raises(ValueError, match=problem):
        make(**settings)


def test_an_event_without_it_is_stored_as_before_so_that_its_alarms_outlast_an_upgrade():
    dumped = EventConfig.model_validate({"variable": "y", "above": 1}).model_dump(mode="json")
    assert dumped == {"above": 1, "below": None, "variable": "y", "states": [], "ahead": 0}


def test_home_assistant_is_shown_the_median_time_until():
    engine = make(**HMM, events={"soon": SOON | {"time_until": True}})
    (posterior,) = on("posterior", send(engine, {"ts": T, "s": "lo"}))
    (sensor,) = (it for _, it in _components(engine.config.models["m"]) if it["name"] == "time until soon")
    assert float(render(sensor["value_template"], posterior)) == pytest.approx(math.log(1.6) / RATE, rel=1e-3)


def test_a_chance_is_never_below_that_of_a_recalibrated_forecast():
    event = EventConfig.model_validate(SOON | {"time_until": True})
    passages = Passages({"soon": event}, lambda state, name, steps, event: never(steps))
    summary = {"events": {"soon": 0.01}}
    passages.add(summary, {"soon": (None, event)}, lambda seconds: [Step(seconds)], {"soon": [(1800, 0.3)]})
    assert (summary["events"]["soon"], summary["time_until"]["soon"]["beyond"]) == (0.3, 0.7)
