"""Kalman filters of angles and of quantities on a log scale, against plain ones and against draws."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from tracker.engine import Config, Engine
from tracker.estimators import Step, build_estimator
from tracker.estimators.checks import check_estimator
from tracker.estimators.kalman import filter_sequence, log_likelihood, smooth
from tracker.models.axes import DEGREES

T = 1.7e9


def model(mean=0.0, sd=1.0, noise=0.1, sensor=(), **axis):
    part = {"type": "reverting", "mean": mean, "sd": sd, "timescale": 600, **axis}
    return {"family": "kalman", "components": {"x": part}, "inputs": {"x": {"sd": noise, **dict(sensor)}}}


def vane(turn=360, angle="degrees", **sensor):
    part = {"type": "level", "sd": turn / 7, "wander": turn / 40, "per": 60, "angle": angle}
    return {"family": "kalman", "components": {"x": part}, "inputs": {"x": {"sd": turn / 60, **sensor}}}


def logs(count, seed=0):
    """The truth and readings of `model(3)`, a minute apart."""
    rng, kept, truth = np.random.default_rng(seed), math.exp(-0.1), [0.0]
    for noise in rng.normal(0, math.sqrt(1 - kept**2), count - 1):
        truth.append(kept * truth[-1] + noise)
    return 3 + np.array(truth), 3 + np.add(truth, rng.normal(0, 0.1, count))


def directions(count, turn=360):
    rng = np.random.default_rng(1)
    truth = np.cumsum(rng.normal(0, turn / 40, count))
    return truth, truth + rng.normal(0, turn / 60, count)


def run(settings, readings, labels=None):
    engine, posteriors = Engine(Config.model_validate({"models": {"m": settings}})), []
    for i, value in enumerate(readings):
        events = engine.read("m", "e", {"ts": T + 60 * i, "x": value})
        posteriors += [event.payload for event in events if event.topic.endswith("/posterior")]
        if labels is not None:
            engine.label("m", "e", {"ts": T + 60 * i, "x": labels[i]})
    return posteriors, engine.runtimes["m"].scorer.report()


def test_a_log_scale_is_the_plain_filter_of_the_logarithms():
    times, readings = 60.0 * np.arange(30), logs(30)[1]
    limits = {"below": 2.5, "above": 3.2}
    plain = build_estimator(model(3, sensor={"censored": limits}))
    logged = build_estimator(
        model(3, log=True, sensor={"censored": {k: math.exp(v) for k, v in limits.items()}})
    )
    measured = readings[(readings >= 2.5) & (readings <= 3.2)]
    assert readings.min() < 2.5 and readings.max() > 3.2 and len(measured)
    expected = log_likelihood(plain, times, {"x": readings}) - measured.sum()
    assert log_likelihood(logged, times, {"x": np.exp(readings)}) == approx(expected)

    state, total = logged.start(), 0.0
    for i, value in enumerate(np.exp(readings)):
        state, score = logged.step(state, Step(60.0 * bool(i), [("x", logged.inputs["x"].parse(value))]))
        total += score
    assert total == approx(expected)

    normal, track = smooth(plain, times, {"x": readings}), smooth(logged, times, {"x": np.exp(readings)})
    exact = stats.lognorm(normal.sd["x"], scale=np.exp(normal.mean["x"]))
    assert (track.mean["x"], track.sd["x"]) == (approx(exact.mean()), approx(exact.std()))
    last = logged.summarise(state)["beliefs"]["x"]
    assert last["quantiles"] == approx({level: exact.ppf(float(level))[-1] for level in last["quantiles"]})
    assert logged.probability(state, "x", -5, last["mean"]) == approx(exact.cdf(last["mean"])[-1])
    assert logged.probability(state, "x", -math.inf, 0) == 0


def test_zero_on_a_log_scale_is_a_bound_or_is_refused_with_the_remedy():
    with pytest.raises(ValueError, match=r"0 has no logarithm.*censored.below"):
        build_estimator(model(log=True)).inputs["x"].parse(0)
    belief = run(model(log=True, sensor={"censored": {"below": 0.5}}), [2, 1, 0, 0, 0])[0][-1]["beliefs"]["x"]
    assert 0 < belief["quantiles"]["0.05"] < belief["quantiles"]["0.95"] < 0.6


def test_a_log_level_stays_finite_through_a_gap_of_years():
    level = {"type": "level", "sd": 1, "wander": 0.3, "per": 1, "log": True}
    wild = build_estimator(model() | {"components": {"x": level}})
    belief = wild.summarise(wild.step(wild.start(), Step(1e8))[0])["beliefs"]["x"]
    assert np.isfinite([belief["mean"], belief["sd"], *belief["quantiles"].values()]).all()
    assert belief["quantiles"]["0.5"] == 1


@pytest.mark.parametrize(
    ("turn", "angle", "low"), [(360, "degrees", 0), (360, [-180, 180], -180), (math.tau, True, -math.pi)]
)
def test_an_angle_is_the_plain_filter_of_the_unwound_readings(turn, angle, low):
    times, unwound = 60.0 * np.arange(600), directions(600, turn)[1]
    assert np.ptp(unwound) > turn
    plain, circular = build_estimator(vane(turn, None)), build_estimator(vane(turn, angle))
    for method in (filter_sequence, smooth):
        expected, found = method(plain, times, {"x": unwound}), method(circular, times, {"x": unwound % turn})
        assert found.mean["x"] == approx((expected.mean["x"] - low) % turn + low)
        assert (found.sd["x"], found.log_likelihood) == (
            approx(expected.sd["x"]),
            approx(expected.log_likelihood),
        )


@pytest.mark.parametrize("sd", [10, 30, 70, 120, 1000])
def test_a_wide_belief_about_an_angle_is_the_wrapped_normal(sd):
    draws = 350 + sd * stats.norm.ppf((np.arange(200_000) + 0.5) / 200_000)
    errors, belief = (draws - 170) % 360 - 180, DEGREES.belief(-10, sd)
    assert (belief["mean"], belief["sd"]) == approx((350, errors.std()), rel=1e-3)
    assert belief["quantiles"]["0.95"] - 350 == approx(np.quantile(errors, 0.95), rel=1e-3)
    assert DEGREES.between(-10, sd, -math.inf, 40) == approx(np.mean(draws % 360 < 40), abs=1e-3)


def test_a_north_wind_is_no_sensor_fault_but_an_error_code_is_refused():
    posteriors, _ = run(vane(gate=5), [*np.random.default_rng(0).normal(0, 8, 200) % 360, 999])
    assert [each["status"] for each in posteriors] == ["ok"] * 201
    assert posteriors[-1]["beliefs"]["x"]["mean"] == posteriors[-2]["beliefs"]["x"]["mean"]
    assert all(abs(math.remainder(each["beliefs"]["x"]["mean"], 360)) < 25 for each in posteriors)


def test_a_gated_jump_to_the_opposite_direction_is_followed():
    posteriors, _ = run(vane(gate=4), [0, 1, 359, 0, 178, 182, 180])
    assert [round(each["beliefs"]["x"]["mean"] / 10) % 36 for each in posteriors[-3:]] == [0, 18, 18]


@pytest.mark.parametrize("shape", ["log", "angle"])
def test_labels_and_forecasts_are_scored_on_the_axis(shape):
    truth, readings = np.exp(logs(1500)) if shape == "log" else np.mod(directions(1500), 360)
    settings = model(3, log=True) if shape == "log" else vane()
    posteriors, scores = run(settings | {"forecast": [60]}, readings, truth)
    assert scores["variables"]["x"]["coverage"] == approx(0.9, abs=0.02)
    assert scores["forecasts"]["60"]["x"]["coverage"] == approx(0.9, abs=0.02)
    assert shape == "log" or scores["forecasts"]["60"]["x"]["rmse"] < 13
    assert {each["status"] for each in posteriors} == {"ok"}


def test_a_sound_sensor_that_spans_decades_is_seldom_suspected():
    level = {"type": "level", "mean": 3, "sd": 3, "wander": 0.45, "per": 60, "log": True}
    posteriors, _ = run(model() | {"components": {"x": level}}, np.exp(logs(1500)[1]))
    assert len(posteriors) == 1500 and sum(each["status"] != "ok" for each in posteriors) < 5


def test_recalibration_stretches_the_logarithm_and_events_follow():
    truth, readings = np.exp(logs(1500))
    events = {"high": {"variable": "x", "above": readings[-1] * 1.1}}
    settings = model(3, noise=0.02, log=True) | {"calibration": {"recalibrate": True}, "events": events}
    last = run(settings, readings, truth)[0][-1]
    low, median, high = last["beliefs"]["x"]["quantiles"].values()
    assert high / median == approx(median / low) and math.log(high / median) / 1.645 == approx(0.1, rel=0.15)
    issued = stats.lognorm(math.log(high / median) / stats.norm.ppf(0.95), scale=median)
    assert last["events"]["high"] == approx(issued.sf(readings[-1] * 1.1))


def test_ensembles_mix_on_the_axis():
    def mixed(*members):
        ensemble = build_estimator({"family": "ensemble", "members": dict(zip("ab", members, strict=True))})
        return ensemble.summarise(ensemble.start())["beliefs"]["x"]

    north = mixed(model(350, 5, angle="degrees"), model(20, 5, angle="degrees"))
    assert (north["mean"], north["quantiles"]["0.5"], north["sd"]) == approx((5, 5, math.hypot(5, 15)))
    skewed, parts = (
        mixed(model(0, 1, log=True), model(2, 0.5, log=True)),
        stats.lognorm([1, 0.5], 0, np.exp([0, 2])),
    )
    assert skewed["mean"] == approx(parts.mean().mean())
    assert [parts.cdf(value).mean() for value in skewed["quantiles"].values()] == approx([0.05, 0.5, 0.95])
    with pytest.raises(ValueError, match="same variables and scales"):
        mixed(model(), model(log=True))


def test_utilities_are_expected_over_the_skewed_belief():
    decision = {"actions": {"stay": {"x": {0: 0, 1000: -1000}}, "leave": {"cost": -50}}}
    last = run(model(3, noise=1, log=True) | {"decision": decision, "next": True}, [20])[0][-1]
    assert last["decision"]["expected_utility"]["stay"] == approx(-last["beliefs"]["x"]["mean"], rel=1e-3)
    assert last["next"][0]["bits"] == approx(math.log2(1.5) / 2)


@pytest.mark.parametrize("settings", [model(3, log=True), vane()])
def test_they_keep_the_protocol(settings):
    assert "smoothing" in check_estimator(build_estimator(settings), [{"x": x} for x in (350.0, 2.0, 355.0)])


BOTH = model(log=True)["components"] | {"y": vane()["components"]["x"]}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (model(log=True, angle=True), "cannot be on a log scale"),
        (model(angle="grads"), "true for radians"),
        (model(angle=[360, 0]), "second end"),
        (model(120, log=True), "natural logarithm"),
        (model(sensor={"angle": True}), "set this on a component"),
        (model(log=True, sensor={"censored": {"below": 0}}), "must be above 0"),
        (vane(censored={"below": 10}), "no above or below"),
        (vane(measures={"x": 0.5}), "1 or -1"),
        (model() | {"components": BOTH, "variables": {"sum": ["x", "y"]}}, "one term of this sum"),
    ],
)
def test_mistakes_are_named(settings, words):
    with pytest.raises(ValueError, match=words):
        build_estimator(settings)


def rotor(**settings):
    part = {"type": "trend", "angle": "degrees", "sd": 5, "slope_sd": 10, "slope_wander": 0.01, "per": 1}
    return build_estimator(vane() | {"components": {"x": part | settings}, "inputs": {"x": {"sd": 1}}})


def test_an_angle_that_may_have_gone_round_says_nothing_of_its_slope():
    times = np.array([0.0, 300, 600, *range(601, 610)])
    readings = {"x": 12 * times % 360}
    track = filter_sequence(rotor(), times, readings)
    assert np.all(np.sqrt(track.state_covariances[:3, 1, 1]) > 9)
    assert (track.state_means[-1, 1], track.mean["x"][-1]) == approx((12, readings["x"][-1]), abs=0.1)
    between = smooth(rotor(), [0, 150, 300], {"x": [0, None, 0]})
    assert between.sd["x"][1] > 100


def test_a_slope_that_starts_too_vague_is_learnt_in_the_end():
    times = np.arange(400.0)
    track = filter_sequence(rotor(slope_sd=500), times, {"x": 12 * times % 360})
    assert track.state_means[-1, 1] == approx(12, abs=0.1)


def test_a_reverting_angle_that_has_gone_round_returns_the_short_way():
    wind = build_estimator(model(270, 40, 3, angle="degrees"))
    readings = (270 + np.clip(10.0 * np.arange(-60, 90), 0, 360)) % 360
    state = wind.start()
    for value in readings:
        state = wind.step(state, Step(60.0, [("x", value)]))[0]
    assert wind.summarise(wind.step(state, Step(400.0))[0])["beliefs"]["x"]["mean"] == approx(270)
    for method in (filter_sequence, smooth):
        track = method(wind, 60.0 * np.arange(150), {"x": readings})
        assert np.abs(DEGREES.near(track.mean["x"] - readings, 0)).max() < 2
        assert track.state_means[-1] == approx([270])


def test_a_mean_that_is_edited_across_north_moves_the_short_way():
    old, new = (build_estimator(model(mean, 20, angle="degrees")) for mean in (359, 1))
    state = new.rebase(old.step(old.start(), Step(0.0, [("x", 0.0)]))[0], old.origin(), None)
    assert new.summarise(new.step(state, Step(400.0))[0])["beliefs"]["x"]["mean"] == approx(0.5, abs=0.1)
