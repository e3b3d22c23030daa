import math

import numpy as np
import pytest

from tracker.config.derived import DerivedConfig
from tracker.engine import Config, Engine
from tracker.estimators import Step, build_estimator
from tracker.estimators.derived import Derivation

T = 1_772_442_900.0
DERIVED = {
    "ratio": {"ratio": ["x", "y"], "over": 20},
    "latest": {"latest": "y", "over": 5},
    "since": {"since": "y"},
    **{name: {name: "x", "over": 16} for name in ("count", "mean", "slope", "min", "max")},
    "trend": {"slope": "x"},
}
MODEL = {"family": "logit", "variable": "v", "derived": DERIVED}


def derivation(derived=DERIVED):
    return Derivation({name: DerivedConfig(**item) for name, item in derived.items()})


def readings(gaps, rows=300):
    random = np.random.default_rng(0)
    times = T + np.cumsum(random.choice(gaps, rows))
    x, y = np.where(random.random((2, rows)) < 0.4, np.nan, random.integers(0, 9, (2, rows)) / 3)
    return times, x, y


def test_values_match_their_definitions():
    times, x, y = readings([1, 1, 2, 4, 30])
    found = derivation().table({"x": x, "y": y}, times, np.zeros(len(x)))
    for row, now in enumerate(times):
        xs, ys = (np.flatnonzero(~np.isnan(column[: row + 1])) for column in (x, y))
        recent = xs[now - times[xs] < 16]
        expected = dict.fromkeys(DERIVED, math.nan) | {"count": len(recent)}
        if len(recent):
            expected |= {"mean": x[recent].mean(), "min": x[recent].min(), "max": x[recent].max()}
        for name, rows in (("slope", recent), ("trend", xs)):
            if len(rows) > 1:
                expected[name] = np.polyfit(times[rows] - now, x[rows], 1)[0]
        if len(ys):
            expected["since"] = age = now - times[ys[-1]]
            expected["latest"] = y[ys[-1]] if age < 5 else math.nan
            if len(xs) and y[ys[-1]] and max(age, now - times[xs[-1]]) < 20:
                expected["ratio"] = x[xs[-1]] / y[ys[-1]]
        assert {name: found[name][row] for name in DERIVED} == pytest.approx(expected, nan_ok=True, abs=1e-9)


def test_a_table_and_a_stream_give_identical_values():
    times, x, y = readings([0, 0, 0.1, 0.37, 3, 25])
    entities = np.arange(len(x)) // 100
    table = derivation().table({"x": x, "y": y}, times, entities)
    engine = Engine(Config.model_validate({"models": {"m": MODEL}}))
    for row, entity in enumerate(map(str, entities)):
        engine.read("m", entity, {"ts": float(times[row]), "x": float(x[row]), "y": float(y[row])})
        if not ((times[row + 1 :] == times[row]) & (entities[row + 1 :] == entities[row])).any():
            seen_by_model = engine.runtimes["m"].entities[entity].timeline.estimate.state[0][:-1]
            np.testing.assert_array_equal(seen_by_model, [table[name][row] for name in DERIVED])


def test_a_fast_sensor_fills_a_bounded_window():
    mean = derivation({"mean": {"mean": "x", "over": 100}})
    memory = mean.start()
    for i in range(5000):
        memory, values = mean.step(memory, 0.1, [("x", i / 10)])
        assert len(memory) <= 36
    assert values[0] == pytest.approx(450, abs=100 / 64)


def test_a_derived_sample_counts_once_for_each_reading_of_its_source():
    sensor = {"gaussian": {"no": {"mean": 0, "sd": 1}, "yes": {"mean": 1, "sd": 1}}}
    plain = {
        "family": "bayes",
        "variable": "v",
        "states": ["no", "yes"],
        "inputs": {"r": sensor, "z": sensor},
    }
    model, inner = build_estimator(plain | {"derived": {"r": {"ratio": ["a", "b"]}}}), build_estimator(plain)
    assert set(model.inputs) == {"a", "b", "z"}
    state, expected = model.start(), inner.start()
    for sent, meant in (
        ({"a": 3.0}, {}),
        ({"b": 2.0}, {"r": 1.5}),
        ({"z": 1.0}, {"z": 1.0}),
        ({"b": 0.0}, {}),
    ):
        state = model.step(state, Step(1.0, list(sent.items())))[0]
        expected = inner.step(expected, Step(1.0, list(meant.items())))[0]
        assert model.summarise(state) == inner.summarise(expected)


def test_another_window_is_another_version_and_layout():
    one, other = (build_estimator(MODEL | {"derived": {"m": {"mean": "x", "over": s}}}) for s in (1, 2))
    assert one.version != other.version and one.layout() != other.layout()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"derived": {"a": {"mean": "x", "max": "x"}}}, "exactly one of"),
        ({"derived": {"a": {"since": "x", "over": 1}}}, "no window"),
        ({"derived": {"a": {"mean": "a"}}}, "itself derived"),
        ({"inputs": {"x": {"kind": "held"}}}, "latest: x"),
        ({"inputs": {"x": {"states": ["on"], "adds": [1]}}}, "needs numbers"),
        ({"inputs": {"x": {"at": [2, 1], "adds": [0, 1]}}}, "ascend"),
        ({"inputs": {"x": {"at": [1], "adds": [0, 1]}}}, "one number for each"),
    ],
)
def test_a_faulty_config_is_refused_with_its_cause(change, message):
    with pytest.raises(ValueError, match=message):
        build_estimator(MODEL | change)


def test_fading_windows_spreads_and_means_over_time_match_their_definitions():
    times, x, _ = readings([1, 1, 2, 4, 9])
    items = {name: {name: "x", "fade": 7} for name in ("count", "mean", "sd", "slope", "time_mean")}
    items |= {"spread": {"sd": "x", "over": 16}, "stood": {"time_mean": "x", "over": 16}}
    found = derivation(items).table({"x": x}, times, np.zeros(len(x)))
    for row, now in list(enumerate(times))[10::7]:
        read = np.flatnonzero(~np.isnan(x[: row + 1]))
        ages, values = now - times[read], x[read]
        weights, ends = np.exp(-ages / 7), np.append(ages[1:], 0)
        mean = np.average(values, weights=weights)
        expected = {
            "count": weights.sum(),
            "mean": mean,
            "sd": np.average((values - mean) ** 2, weights=weights) ** 0.5,
            "slope": np.polyfit(-ages, values, 1, w=weights**0.5)[0],
            "time_mean": np.average(values, weights=np.exp(-ends / 7) - weights),
            "spread": values[ages < 16].std() if (ages < 16).any() else math.nan,
            "stood": np.average(values, weights=ages.clip(max=16) - ends.clip(max=16)),
        }
        assert {name: found[name][row] for name in items} == pytest.approx(expected, nan_ok=True, abs=1e-7)


@pytest.mark.parametrize(
    "counter",
    [
        [5000, 5006, 5012, 0, 6, 12],
        [5000, 5006, 300, 306, 312, 318],  # Another meter.
        [5000, 5006, 5012, 0, 5024, 5030],  # It read 0 while it restarted.
        [65524, 65530, 0, 6, 12, 18],
    ],
)
def test_a_counter_keeps_its_rate_through_a_reset(counter):
    gain = derivation({"gain": {"rate": "x", "over": 900}})
    found = gain.table({"x": np.array(counter, float)}, T + 60 * np.arange(6), np.zeros(6))["gain"]
    assert math.isnan(found[0]) and found[1:] == pytest.approx(0.1)


def test_a_mean_over_time_weighs_a_silent_value_and_a_named_state():
    derived = {"power": {"time_mean": "x", "over": 3600}, "open": {"time_mean": "door", "is": "open"}}
    derived |= {"opened": {"count": "door", "is": "open"}}
    model = build_estimator(
        MODEL | {"derived": derived, "inputs": {"door": {"states": ["shut", "open"], "adds": [0, 0]}}}
    )
    state = model.start()
    for elapsed, fresh in (
        (0, [("door", "shut"), ("x", 0.0)]),
        (3300, [("door", "open"), ("x", 600.0)]),
        (100, []),
        (800, []),
    ):
        state = model.step(state, Step(elapsed, fresh))[0]
    assert model.features(state) == pytest.approx({"power": 150, "open": 900 / 4200, "opened": 1})
