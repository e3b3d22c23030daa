"""What `fit --family kalman` finds by itself, on series whose scale and rhythm are known."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy.signal import lfilter

from tests.learning.test_fit_families import fitted, saved
from tracker.base.times import DAY, HOUR
from tracker.estimators import Step, build_estimator
from tracker.estimators.kalman import filter_sequence, log_likelihood
from tracker.estimators.kalman.blocks import kalman_tuning
from tracker.estimators.kalman.tuning import KalmanTuning
from tracker.learning import fit
from tracker.learning.continuous.rhythms import find_harmonics
from tracker.learning.continuous.scales import find_angle, log_floor
from tracker.learning.first_guess import TimeSeries
from tracker.learning.kalman import fit_kalman
from tracker.models.axes import DEGREES, LINE, LOGARITHM
from tracker.tables import read_table

T = 1.7e9
RANDOM = np.random.default_rng(0)
SHOCKS, NOISE = RANDOM.normal(size=(2, 1000))
WALK, TIMES = SHOCKS.cumsum(), T + HOUR * np.arange(1000)
SWING = lfilter([0.3], [1, -0.95], SHOCKS)
DAILY = np.sin(math.tau * TIMES / DAY)


def series(values, name="x", times=TIMES, entities=None):
    count = len(values)
    entities = np.zeros(count, np.intp) if entities is None else entities
    return TimeSeries(name, times[:count], np.asarray(values, float), entities, np.zeros(count, bool))


def test_a_north_wind_is_fitted_as_an_angle(tmp_path):
    readings = np.round(8 * NOISE[:60]) % 360
    readings[20] = 999
    said, model = fitted(tmp_path, saved(tmp_path, ts=TIMES[:60], x=readings), "--family", "kalman")
    assert "'x' is taken for an angle in degrees" in said and "Set aside 999" in said
    assert model.config.inputs["x"].sd == approx(8, rel=0.25)
    track = filter_sequence(model, TIMES[:3], {"x": [355, 4, 358]})
    assert abs(math.remainder(track.mean["x"][-1], 360)) < 3 and track.sd["x"][-1] < 8


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (series(10 * WALK % 360), "degrees"),
        (series(22.5 * np.round(WALK) % 360), "degrees"),
        (series(np.round(5 * NOISE) % 360 - 180), [-180, 180]),
        (series(np.round((0.3 * WALK + math.pi) % math.tau - math.pi, 2)), True),
        (series(0.3 * WALK % math.tau), [0, math.tau]),
        (series(180 + 9 * NOISE, "Wind Direction (deg)"), "degrees"),
        (series(30 * NOISE, "yaw"), [-180, 180]),
        (series(60 + NOISE, "bearing_temperature"), None),
        (series(np.sign(NOISE), "direction"), None),
        (series(np.where(SWING > 0, 352, 5) + NOISE), None),
        (series(np.where(SWING > 0, 300, 30) + 8 * NOISE), None),
        (series(RANDOM.uniform(0, 360, 1000)), None),
        (series(np.arange(1000) % 60), None),
        (series(50 * WALK), None),
    ],
)
def test_angles_are_told_from_what_only_looks_like_them(column, expected):
    assert find_angle(column) == expected


def test_a_concentration_is_put_on_a_log_scale_and_its_neighbour_is_not(tmp_path):
    dust = np.round(np.exp(3 + SWING + 0.2 * NOISE), 1)
    depth = 1 + np.abs(WALK + NOISE / 2)
    result = fit(read_table(saved(tmp_path, ts=TIMES, dust=dust, depth=depth)), family="kalman")
    model = build_estimator(result.config)
    assert (model.variables["dust"].axis, model.variables["depth"].axis) == (LOGARITHM, LINE)
    assert model.config.inputs["dust"].sd == approx(0.2, rel=0.25)
    assert result.scores["dust"]["coverage"] == approx(0.9, abs=0.05)
    assert model.parsers["dust"].side(model.parsers["dust"](0)) == -1


def test_what_may_go_below_zero_is_never_on_a_log_scale():
    wide = np.exp(SWING)
    assert log_floor(series(wide)) < wide.min()
    assert log_floor(series(np.round(10 * wide))) == 0.5
    refused = series(wide, "airTemp"), series(wide - 0.3), series(wide + 10), series(wide * (SWING > 0))
    assert [log_floor(each) for each in refused] == [None] * 4


def test_a_log_model_is_fitted_as_the_plain_one_of_the_logarithms(tmp_path):
    def best(values, **scale):
        part = {"type": "reverting", "mean": -4, "sd": 2, "timescale": "5h", **scale}
        settings = {"family": "kalman", "components": {"x": part}, "inputs": {"x": {"sd": 0.5}}}
        return fit_kalman(settings, [read_table(saved(tmp_path, ts=TIMES[:300], x=values))])

    logs = (SWING + 0.3 * NOISE - 5)[:300]
    plain, logged = best(logs), best(np.exp(logs), log=True)
    assert logged.config["inputs"]["x"]["sd"] == approx(plain.config["inputs"]["x"]["sd"], rel=1e-2)
    assert logged.log_likelihood == approx(plain.log_likelihood - logs.sum(), abs=0.01)


def test_a_daily_rhythm_is_fitted_and_forecast(tmp_path):
    truth = 50 + 10 * DAILY + 4 * np.cos(2 * math.tau * TIMES / DAY) + SWING
    table = saved(tmp_path, ts=TIMES[:400], load=(truth + NOISE / 2)[:400])
    said, model = fitted(tmp_path, table, "--family", "kalman")
    assert "'load' has a daily rhythm" in said
    assert list(model.config.components)[2:] == ["load_daily_1", "load_daily_2"]
    assert 10 * DAY <= model.config.components["load_daily_1"].timescale <= 365 * DAY
    # Ten days of another stretch, and then a day with no readings.
    readings = [*(truth + NOISE / 2)[605:845], *[None] * 24]
    track = filter_sequence(model, TIMES[605:869], {"load": readings})
    errors = (track.mean["load"] - truth[605:869])[-24:]
    # Only the swing is then unknown.
    assert track.sd["load"][-1] == approx(SWING.std(), rel=0.3) and np.abs(errors).max() < 3 * SWING.std()


def test_harmonics_are_found_through_gaps_entities_and_turns():
    def found(column, axis=LINE):
        return {(each.cycle, each.order): each.sd for each in find_harmonics(column, axis)}

    assert found(series(3 * DAILY + SWING)) == {("daily", 1): approx(3 / math.sqrt(2), rel=0.1)}
    assert ("daily", 1) in found(series(3 * DAILY + WALK)[RANDOM.random(1000) < 0.4])
    assert ("daily", 1) in found(series(3 * DAILY + WALK, entities=np.arange(1000) // 100))
    assert list(found(series((40 * DAILY + 5 * SWING) % 360), DEGREES)) == [("daily", 1)]
    weekend = found(series(5 * (TIMES // DAY % 7 < 2) + SWING / 2 + NOISE / 4))
    assert {("weekly", 1), ("weekly", 2)} <= weekend.keys() and ("daily", 1) not in weekend
    for values in (WALK, NOISE, SWING, WALK.cumsum(), TIMES, np.sin(TIMES / 1e4), 3 * DAILY[:60]):
        assert not found(series(values + NOISE[: len(values)] / 100))


def test_independent_blocks_are_tuned_as_the_whole_model_is():
    wave = {"type": "oscillation", "sd": 2, "period": "1d", "timescale": "9d"}
    model = build_estimator(
        {
            "family": "kalman",
            "components": {"a": wave | {"log": True}} | dict.fromkeys("bcde", wave),
            "variables": {"x": ["a", "c"], "y": ["b", "d"]},
            "inputs": {"x": {"sd": 1}, "y": {"sd": 1}, "e": {"sd": 2}},
        }
    )
    readings = {"e": NOISE[:30], "x": np.exp(SWING[:30]), "y": WALK[:30]}
    steps = [Step(HOUR * bool(i), [(name, own[i]) for name, own in readings.items()]) for i in range(30)]
    whole, blocks = KalmanTuning(model), kalman_tuning(model)
    assert type(blocks) is not KalmanTuning and set(blocks.tunables) == set(whole.tunables)
    entities, order = [blocks.prepare(steps)], np.argsort(blocks.sensors)
    for numbers in ({("inputs", "x", "sd"): 0.3}, {("components", "d", "sd"): 5.0}, {}):
        (found,), (expected,) = (
            blocks.trace(numbers, entities, ["y"]),
            whole.trace(numbers, [whole.prepare(steps)], ["y"]),
        )
        assert found.log_likelihood == approx(expected.log_likelihood)
        assert found.errors[order] == approx(expected.errors)
        assert found.beliefs["y"] == approx(expected.beliefs["y"])
    assert found.log_likelihood.sum() + found.log_slope == approx(log_likelihood(model, TIMES[:30], readings))
