"""What the `anomaly` family notices, and what it lets pass."""

import json

import numpy as np
import pytest

from benchmarks import anomaly as benchmark
from tests.estimators.anomaly.streams import T, model, noise, steps, watch
from tracker.base.times import DAY, HOUR
from tracker.estimators import Step
from tracker.estimators.anomaly import charts, regressions
from tracker.estimators.anomaly.state import KNOWN, LEVEL, SensorBank

ROWS = np.arange(1200)
FAULT = (ROWS >= 700) & (ROWS < 900)


def blamed(said):
    return [(each["input"], each["what"], np.sign(each["sds"])) for each in said["inputs"]]


def learnt(estimator, gap=1.0, **series):
    state = estimator.start()
    for step in steps(gap, **series):
        state = estimator.step(state, step)[0]
    return SensorBank.copied(state)


def test_while_learning_it_says_so_and_claims_no_health():
    chances, said = watch(model("xy"), x=noise(500), y=np.where(ROWS[:500] % 2, noise(500, seed=1), np.nan))
    assert set(chances[:399]) == {0.25} and said[199]["learning"] == {"x": 0.5, "y": 0.25}
    assert said[399]["learning"] == {"y": 0.5} and chances[399] == pytest.approx(0.175)


def test_quiet_charts_do_not_rule_out_a_fault():
    assert watch(model(), x=noise(900))[0][400:].min() == pytest.approx(0.1, abs=0.001)


def test_by_default_it_learns_for_a_day_and_then_watches():
    hours = np.arange(0, 96, 1 / 30)
    x = 10 * ((hours % 24 >= 8) & (hours % 24 < 17)) + noise(len(hours)) + 40 * (hours >= 90)
    chances, said = watch(model(), 120.0, x=x)
    assert chances[: 90 * 30].max() < 0.5 < chances[-170:].min()
    assert said[540]["learning"] == {"x": 0.75} and said[720]["learning"] == {}


@pytest.mark.parametrize("day", [0, 2, 4], ids=["monday", "wednesday", "friday"])
def test_a_daily_rhythm_may_rest_on_its_first_weekend(day):
    hours = np.arange(24 * day, 24 * (day + 16), 1 / 20)
    working = (hours % 24 >= 8) & (hours % 24 < 17) & (hours // 24 % 7 < 5)
    assert watch(model(), 180.0, x=10 * working + noise(len(hours)))[0].max() < 0.5


@pytest.mark.parametrize("day", [0, 5], ids=["monday", "saturday"])
def test_a_week_of_learning_takes_in_the_days_off(day):
    hours = np.arange(24 * day, 24 * (day + 16), 1 / 6)
    working = (hours % 24 >= 8) & (hours % 24 < 17) & (hours // 24 % 7 < 5)
    x = 10 * working + noise(len(hours)) + 40 * (hours >= 24 * (day + 15))
    chances, said = watch(model(learning_time="7d"), 600.0, x=x)
    assert chances[: 15 * 144].max() < 0.5 < chances[-130:].min()
    assert said[504]["learning"] == {"x": 0.5} and said[1008]["learning"] == {}


def test_a_fast_input_is_watched_in_the_hour_that_it_has_seen_and_an_episode_outlasts_that():
    rows = np.arange(1000)
    chances, said = watch(model("xy"), 5.0, x=noise(1000) + 9 * (rows > 600), y=noise(1000, seed=1))
    assert said[500]["learning"] == {} and list(said[-1]["learning"]) == ["y"] and chances[620:].min() > 0.5


def test_a_slow_input_learns_in_two_weeks_and_learning_time_prolongs_a_fast_one():
    assert watch(model(), 6 * HOUR, x=noise(60))[1][56]["learning"] == {}
    assert watch(model(learning_time="1000s"), x=noise(501))[1][-1]["learning"] == {"x": 0.5}


@pytest.mark.parametrize(
    ("faulty", "what", "sign"),
    [(noise(1200) - 4, "level", -1), (8 * noise(1200), None, None), (np.zeros(1200), "noise", -1)],
    ids=["shifted", "noisy", "stuck"],
)
def test_a_fault_is_named_dated_and_let_go(faulty, what, sign):
    chances, said = watch(model("xy"), x=np.where(FAULT, faulty, noise(1200)), y=noise(1200, seed=1))
    assert chances[400:700].max() < 0.5 < chances[740:900].min() and chances[960:].max() < 0.5
    assert [each[0] for each in blamed(said[850])] == ["x"] and abs(said[850]["since"] - (T + 700)) < 20
    assert what is None or blamed(said[850]) == [("x", what, sign)]


def test_sensors_that_part_are_noticed_though_each_stays_in_its_range():
    load = noise(1200, 0.8)
    x, y = load + 0.05 * noise(1200, seed=1), 3 * load + 0.15 * noise(1200, seed=2) + FAULT
    assert watch(model("y"), y=y)[0].max() < 0.5
    chances, said = watch(model("xy"), x=x, y=y)
    assert chances[400:700].max() < 0.5 < chances[720:900].min() and ("y", "relation", 1) in blamed(said[800])


def test_a_day_without_its_rhythm_is_abnormal():
    hours = np.arange(0, 24 * 12, 0.25)
    x = np.where(hours // 24 == 10, 0, 5 * np.sin(hours / 24 * 2 * np.pi)) + 0.3 * noise(len(hours))
    chances = watch(model(), 900.0, x=x)[0]
    assert chances[400:960].max() < 0.5 and (chances[960:1056] > 0.5).mean() > 0.5


def test_a_routine_that_learning_missed_is_abnormal_twice_and_then_learnt():
    hours = np.arange(0, 24 * 6, 1 / 12)
    x = 30 * ((hours % 24 >= 12) & (hours % 24 < 18)) + noise(len(hours))
    flagged = watch(model(learning=100), 300.0, x=x)[0] > 0.5
    assert flagged.reshape(6, -1).any(axis=1).tolist() == [True, True, False, False, False, False]


def test_a_plain_fault_is_never_learnt_however_long_or_often():
    lasting = noise(3000, 0.5) + 8 * (np.arange(3000) >= 600)
    assert watch(model(), HOUR, x=lasting)[0][620:].min() > 0.5
    bouts = (np.arange(3000) >= 600) & (np.arange(3000) % 200 < 60)
    assert watch(model(), x=noise(3000) + 6 * bouts)[0][650::200].min() > 0.9


def test_units_make_no_difference():
    x = noise(1200, 0.5) + 6 * FAULT
    plain = watch(model(), x=x)[0]
    for other in (1e-9 * x, 1e12 - 1e7 * x):
        assert watch(model(), x=other)[0] == pytest.approx(plain, abs=0.02)


def test_a_counter_is_judged_by_its_gain_through_restarts():
    gains = np.random.default_rng(0).poisson(20, 1200) * ~FAULT
    chances, said = watch(model(), x=gains.cumsum() % 5000)
    assert chances[:700].max() < 0.5 < chances[730:900].min() and said[800]["inputs"][0]["sds"] < 0
    assert watch(model(), x=1e6 + 0.1 * ROWS)[0].max() < 0.5


def test_a_constant_may_take_one_step_but_not_a_leap():
    assert watch(model(), x=21.5 + 0.1 * FAULT)[0].max() < 0.5
    assert watch(model(), x=21.5 + 40 * FAULT)[0][705:900].min() > 0.5


@pytest.mark.parametrize("code", [-9999, 1e9])
def test_an_error_code_is_abnormal_briefly_and_is_not_learnt_as_a_rhythm(code):
    x = noise(1200) + 5 * np.sin(ROWS / 24 * 2 * np.pi)
    x[600] = code
    chances = watch(model(), HOUR, x=x + 8 * (ROWS >= 1100))[0]
    assert chances[610:1100].max() < 0.5 < min(chances[600], chances[1105:].min())


def test_error_codes_that_recur_neither_go_on_alarming_nor_blind_it():
    x = noise(2600) + 6 * (np.arange(2600) >= 2500)
    x[500:2400:101] = -9999
    chances = watch(model(), HOUR, x=x)[0]
    assert benchmark.runs(chances[1000:2500] > 0.5).max() <= 2 and chances[2520:].min() > 0.5


def test_error_codes_during_learning_do_not_blind_it():
    x = noise(1200) + 4 * FAULT
    x[[0, 100, 101]] = 850, -9999, 1e15
    assert watch(model(), x=x)[0][730:900].min() > 0.5


@pytest.mark.parametrize("seed", range(6))
def test_wild_values_and_gaps_leave_every_number_finite(seed):
    random, estimator = np.random.default_rng(seed), model("abc", learning=30, rhythms=["1s", "1h"])
    sizes, gaps = [0, 5e-324, 1e-160, 1e-20, 1, 1e15], [0, 1e-6, 1, 1, 1, 3e8]
    state, ts = estimator.start(), T
    for row in range(600):
        if not row % 100:
            size, gap = random.choice(sizes, 3), random.choice(gaps)
        ts += gap
        fresh = list(zip("abc", (size * random.uniform(-1, 1)).tolist(), strict=True))
        state, log_likelihood = estimator.step(state, Step(gap, fresh, ts=ts))
        json.dumps([log_likelihood, estimator.summarise(state)], allow_nan=False)
        state = estimator.accept(state, bool(seed % 2)) if row % 250 == 249 else state
    assert np.isfinite(SensorBank.copied(state).sensors["baseline"]).all()


def test_silence_fades_to_not_knowing():
    estimator = model()
    for x in (noise(900), noise(900) + 9 * FAULT[:900]):
        later = estimator.step(learnt(estimator, x=x).plain(), Step(HOUR, ts=T + 899 + HOUR))[0]
        assert estimator.summarise(later)["beliefs"]["anomalous"]["probs"]["yes"] == pytest.approx(0.25)


def test_hindsight_dates_an_episode_back():
    x = noise(1200) + 2.5 * FAULT
    smoothed = [beliefs["anomalous"]["probs"]["yes"] for beliefs in model().smooth(list(steps(x=x)))]
    first, noticed = (np.argmax(np.array(each) > 0.5) for each in (smoothed, watch(model(), x=x)[0]))
    assert abs(first - 700) < 8 < noticed - first


def test_charts_have_the_spread_of_exponentially_weighted_means():
    sensor = learnt(model(learning=10**6), x=noise(8000)).sensors[0]
    for span, length in enumerate((1, 4, 16)):
        assert charts.spread(sensor, LEVEL, span) == pytest.approx((2 * length - 1) ** -0.5, rel=0.08)


def test_peers_and_their_slopes_are_those_of_least_squares():
    data = np.random.default_rng(0).normal(size=(500, 5))
    data[:, 2] += data[:, 1]
    data[:, 0] = 2 * data[:, 2] - 1.5 * data[:, 4] + 0.3 * data[:, 0]
    bank = SensorBank.blank(list("abcde"), [])
    bank.sensors["swings"][:, KNOWN], bank.products[:] = 200, data.T @ data / 500
    regressions.choose_peers(bank.sensors, bank.products, 0)
    expected = np.linalg.lstsq(data[:, [2, 4]], data[:, 0], rcond=None)[0]
    assert bank.sensors["peers"][0, :2].tolist() == [2, 4]
    assert bank.sensors["slopes"][0] == pytest.approx([*expected, 0], rel=0.01)


@pytest.mark.slow
def test_false_alarms_keep_to_the_rate_that_is_set():
    times, alarms = T + np.arange(0, 100 * DAY, HOUR), {}
    for every in ("2d", "30d"):
        estimator, alarms[every] = model("abc", false_alarm_every=every), 0
        for _, values in list(benchmark.healthy_streams(times, np.random.default_rng(0)))[::2]:
            chances = watch(estimator, HOUR, **dict(zip("abc", values.T, strict=True)))[0]
            alarms[every] += benchmark.runs(chances > 0.5).max()
    assert alarms["30d"] <= 6 * 86 / 30 and 2 * alarms["30d"] < alarms["2d"] <= 6 * 86 / 2


@pytest.mark.slow
def test_the_pump_and_the_temperatures_are_watched_as_the_manual_says(public_data):
    def track(times, values):
        estimator = model([f"x{place}" for place in range(values.shape[1])])
        state, chances, gaps = estimator.start(), [], np.diff(times, prepend=times[0])
        for ts, gap, row in zip(times.tolist(), gaps.tolist(), values.tolist(), strict=True):
            state = estimator.step(state, Step(gap, list(zip(estimator.inputs, row, strict=True)), ts=ts))[0]
            chances.append(estimator.summarise(state)["beliefs"]["anomalous"]["probs"]["yes"])
        return np.array(chances)

    f1, flagged = benchmark.pump(public_data / "pump", {"": track})[""]
    found, false_alarms = benchmark.temperature(public_data / "temperature", {"": track})[""]
    assert f1 >= 0.78 and flagged <= 0.15 and found >= 5 and false_alarms < 1
