"""What families draw, against the distributions that their configs describe."""

import math
from collections import Counter
from itertools import count, islice, pairwise

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import expm

from tests.estimators.test_capabilities import CHAIN, FLAG, NORMALS, assert_drawn_from
from tests.estimators.test_conformance import EXAMPLES, FLIPS, ROBOT, SLICES, T
from tracker.errors import TrackerError
from tracker.estimators import Unsupported, build_estimator
from tracker.estimators.checks import check_estimator
from tracker.estimators.sampling import draw_entity

HMM = {"family": "hmm", **CHAIN, "rates": FLIPS}
SWITCH = {"kind": "held", "switch": {"no": {"on": 1, "off": 8}, "yes": {"on": 4, "off": 2}}}


def moments(model, length, every=1.0, given=lambda i: {}, seed=0):
    timed = ((T + i * every, given(i)) for i in range(length))
    model = build_estimator(model) if isinstance(model, dict) else model
    return list(draw_entity(model, timed, np.random.default_rng(seed)))


def assert_normal(values, mean, sd):
    assert stats.kstest(values, stats.norm(mean, sd).cdf).pvalue > 1e-3


def test_a_switch_and_its_chain_move_by_their_joint_generator():
    drawn = moments(HMM | {"inputs": {"lamp": SWITCH}}, 4000, every=3.0)
    path = [(each.truth["ill"], each.readings["lamp"]) for each in drawn if each.truth]
    states = [(ill, lamp) for ill in ("no", "yes") for lamp in ("no", "yes")]
    rates = np.array([[0, 1 / 8, 0.1, 0], [1, 0, 0, 0.1], [0.2, 0, 0, 1 / 2], [0, 0.2, 1 / 4, 0]])
    for before, row in zip(states, expm(3 * (rates - np.diag(rates.sum(axis=1)))), strict=True):
        following = Counter(b for a, b in pairwise(path) if a == before)
        assert_drawn_from(following, dict(zip(states, row, strict=True)))
    changes = [(a.readings, b.readings) for a, b in pairwise(drawn) if not b.truth]
    assert len(changes) > 1000 and all(a != b for a, b in changes)
    assert all(a.ts < b.ts for a, b in pairwise(drawn))


@pytest.mark.parametrize("every", [1.0, 4.0, 25.0])
def test_a_held_value_is_renewed_once_it_has_counted_in_full(every):
    inputs = {"x": {"kind": "held", "gaussian": NORMALS, "correlation_time": 10}}
    drawn = moments(HMM | {"inputs": inputs}, round(100 / every) + 1, every)
    assert [each.ts - T for each in drawn if each.readings] == pytest.approx(range(0, 101, 10))


def test_given_inputs_set_off_jumps_and_expire():
    model = HMM | {
        "rates": {},
        "prior": {"no": 1, "yes": 0},
        "controls": {"dose": {"values": ["none", "some"], "expires": 1e-3}},
        "when": {"dose=some": {"yes": {"no": 0.01}}},
        "jumps": [{"on": "struck=yes", "transition": {"no": {"yes": 1}}}],
        "inputs": {"flag": FLAG, "struck": {"kind": "event", "bernoulli": {"no": 0.5, "yes": 0.5}}},
    }
    assert build_estimator(model).given_inputs() == ["dose", "struck"]
    given = {2: {"struck": 1}, 3: {"dose": "some"}}
    drawn = moments(model, 6, 1e4, lambda i: given.get(i, {}))
    assert [each.truth["ill"] for each in drawn if each.truth] == ["no"] * 2 + ["yes"] * 4
    lasting = model | {"controls": {"dose": {"values": ["none", "some"]}}}
    drawn = moments(lasting, 6, 1e4, lambda i: given.get(i, {}))
    assert [each.truth["ill"] for each in drawn] == ["no", "no", "yes", "yes", "no", "no"]
    assert drawn[3].readings["dose"] == "some"


def test_a_rooms_door_opens_by_itself_unless_it_is_given():
    room = {"family": "room", "unnoticed_entries_a_day": 0}
    free = moments(room, 100, 600.0)
    assert {each.readings.get("door") for each in free} >= {"open", "closed"}
    assert {each.truth["occupied"] for each in free if each.truth} == {"no", "yes"}
    shut = moments(room, 100, 600.0, lambda i: {"door": "closed"})
    assert "open" not in {each.readings.get("door") for each in shut}
    assert len({each.truth["occupied"] for each in shut if each.truth}) == 1


@pytest.mark.parametrize("kind", ["sample", "held"])
def test_a_dynamic_network_moves_by_a_slice_a_period(kind):
    drawn = moments({"family": "dynamic_network", **SLICES, "inputs": {"x": {"kind": kind}}}, 1500, 4.5)
    seen = [each for each in drawn if each.truth]
    move = np.linalg.matrix_power([[0.9, 0.1], [0.2, 0.8]], 3)
    for before, row, normal in zip(("no", "yes"), move, ((0, 1), (1, 2)), strict=True):
        following = Counter(b.truth["ill"] for a, b in pairwise(seen) if a.truth["ill"] == before)
        assert_drawn_from(following, {"no": row[0], "yes": row[1]})
        assert_normal([each.readings["x"] for each in seen if each.truth["ill"] == before], *normal)
    slices = [math.floor(each.ts / 1.5) for each in drawn if each.readings]
    assert {b - a for a, b in pairwise(slices)} == {1 if kind == "held" else 3}


def test_a_source_reads_what_is_derived_from_it_once_a_window():
    model = {"family": "bayes", **CHAIN, "prior": {"no": 0, "yes": 1}, "inputs": {"x": {"gaussian": NORMALS}}}
    drawn = moments(model | {"derived": {"x": {"mean": "raw", "over": 3}}}, 900)
    assert [list(each.readings) for each in drawn[:4]] == [["raw"], [], [], ["raw"]]
    assert_normal([each.readings["raw"] for each in drawn[::3]], 3, 2)
    with pytest.raises(Unsupported, match="no derived input says what raw would read"):
        moments(model | {"derived": {"x": {"slope": "raw"}}}, 1)


def test_a_derived_control_follows_its_given_source():
    still = dict.fromkeys(("forward_noise", "sideways_noise", "veer_noise", "drift"), 0)
    robot = {"family": "particle", "robot": ROBOT["robot"] | {"motion": still}}
    model = build_estimator(robot | {"derived": {"v": {"mean": "raw"}}})
    assert set(model.given_inputs()) == {"omega", "raw"}
    path = [
        complex(m.truth["x"], m.truth["y"]) for m in moments(model, 4, given=lambda i: {"raw": 1 + 2 * i})
    ]
    assert [abs(b - a) for a, b in pairwise(path)] == pytest.approx([1, 2, 3], abs=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        {"family": "kalman", "components": {"x": {"type": "reverting", "mean": 5, "sd": 2, "timescale": 3}}},
        {"family": "particle", "vitals": {"x": {"mean": 5, "sd": 2, "timescale": 3}}},
    ],
    ids=["kalman", "vitals"],
)
def test_a_reverting_process_has_its_steps_and_its_noise(model):
    sensor = {"sd": 0.5} | ({"outliers": 0} if "vitals" in model else {})
    drawn = moments(model | {"inputs": {"x": sensor}}, 2000, 1.5, seed=1)
    truth, read = np.array([(each.truth["x"], each.readings["x"]) for each in drawn]).T
    assert_normal(truth[1:] - 5 - math.exp(-0.5) * (truth[:-1] - 5), 0, 2 * math.sqrt(1 - math.exp(-1)))
    assert_normal(read - truth, 0, 0.5)


@pytest.mark.parametrize(
    ("component", "sensor", "measured"),
    [
        ({"log": True, "mean": 1}, {}, stats.lognorm(0.5, scale=math.e)),
        ({"log": True, "mean": 1}, {"censored": {"below": 2}}, stats.lognorm(0.5, scale=math.e)),
        ({"angle": "degrees", "mean": 359.8}, {}, stats.norm(359.8, 0.5)),
    ],
    ids=["log", "censored log", "angle"],
)
def test_a_kalman_sensor_draws_and_weighs_on_its_axis(component, sensor, measured):
    settings = {
        "components": {"x": {"type": "bias", "sd": 0} | component},
        "inputs": {"x": {"sd": 0.5} | sensor},
    }
    model = build_estimator({"family": "kalman", **settings})
    drawn, limit = moments(model, 1000, seed=2), 2 if sensor else 0
    assert [each.truth["x"] for each in drawn] == pytest.approx([measured.median()] * 1000)
    read = np.array([each.readings["x"] for each in drawn])
    assert read.min() >= limit - 1e-9 and read.max() < 360
    unwrapped = read + 360 * (read < 180) * ("angle" in component)
    shares = np.where(read < limit, measured.cdf(limit) * np.linspace(0, 1, 1000), measured.cdf(unwrapped))
    assert stats.kstest(shares, "uniform").pvalue > 1e-3
    point, weigh = (
        model.continuous.transition.start(1, np.random.default_rng(0)),
        model.continuous.observations["x"],
    )
    found = [weigh.log_likelihood(point, {}, value).item() for value in read[:30].tolist()]
    expected = np.where(read < limit, measured.logcdf(limit), measured.logpdf(unwrapped))
    assert found == pytest.approx(expected[:30], abs=1e-4)


def test_a_bound_that_no_valid_number_can_give_is_sent_as_a_word():
    sensor = {"sd": 1, "censored": {"below": -1, "above": 1}, "min": -1, "max": 1}
    model = {"family": "kalman", "components": {"x": {"type": "bias", "sd": 0}}, "inputs": {"x": sensor}}
    read = Counter(x if isinstance(x := each.readings["x"], str) else "" for each in moments(model, 500))
    assert_drawn_from(
        read, {"Low": stats.norm.cdf(-1), "High": stats.norm.cdf(-1), "": 1 - 2 * stats.norm.cdf(-1)}
    )


def test_a_risk_score_draws_outcomes_for_the_inputs_that_it_is_given():
    drawn = moments(EXAMPLES["plain logit"].model, 2000, given=lambda i: {"x": 1 if i % 2 else -1})
    high = 1 / (1 + math.exp(-1))
    chances = {(-1, "no"): 0.25, (-1, "yes"): 0.25, (1, "no"): (1 - high) / 2, (1, "yes"): high / 2}
    assert_drawn_from(Counter((each.readings["x"], each.truth["ill"]) for each in drawn), chances)


def test_equations_are_drawn_under_the_controls_in_force_with_their_modes_and_variables():
    model = {
        "family": "state_space",
        "modes": {"states": ["shut", "open"], "prior": {"shut": 0, "open": 1}},
        "states": {"x": {"sd": 0, "rate": "open * pump", "wander": 0.1}},
        "variables": {"twice": "2 * x"},
        "inputs": {"pump": {"kind": "control"}, "y": {"measures": "x + 10 * pump", "sd": 0.5}},
    }
    drawn = moments(model, 300, 4.0, lambda i: {"pump": i % 3}, seed=1)
    x, y, pump = np.array([(m.truth["twice"] / 2, m.readings["y"], m.readings["pump"]) for m in drawn]).T
    assert {each.truth["mode"] for each in drawn} == {"open"}
    assert_normal(np.diff(x) - 4 * pump[:-1], 0, 0.2)
    assert_normal(y - x - 10 * pump, 0, 0.5)


def test_a_truth_that_runs_away_is_an_error():
    states = {"calm": {"sd": 1}, "x": {"mean": 1, "sd": 0, "rate": "x"}}
    model = {"family": "state_space", "states": states, "inputs": {"x": {"sd": 1}}}
    assert moments(model, 5)[-1].truth["x"] == pytest.approx(math.exp(4))
    with pytest.raises(TrackerError, match="the simulated x ran away"):
        moments(model, 100)


def test_endless_steps_are_drawn_as_they_are_needed():
    model = build_estimator(EXAMPLES["kalman"].model)
    endless = draw_entity(model, ((T + i, {}) for i in count()), np.random.default_rng(0))
    assert [each.ts for each in islice(endless, 300)] == [T + i for i in range(300)]


def test_a_robots_own_commands_expire_as_the_filter_takes_them_to():
    inputs = {"v": {"expires": 1}, "omega": {"expires": 1}, "landmarks": {}}
    drawn = moments({"family": "particle", **ROBOT, "inputs": inputs}, 20, every=10.0)
    places = [complex(each.truth["x"], each.truth["y"]) for each in drawn]
    assert np.abs(np.diff(places)).sum() == pytest.approx(sum(m.readings["v"] for m in drawn[:-1]), rel=0.3)


def test_a_robot_on_a_map_gets_about_without_entering_a_wall():
    model = build_estimator(EXAMPLES["laser"].model)
    drawn, floor = moments(model, 150), model.site_maps()[""]().floor
    places = np.array([complex(each.truth["x"], each.truth["y"]) for each in drawn])
    cells = (places - complex(*floor.origin[:2])) * np.exp(-1j * floor.origin[2]) / floor.resolution
    assert floor.free[cells.imag.astype(int), cells.real.astype(int)].mean() > 0.98
    assert np.abs(np.diff(places)).sum() > 20


@pytest.mark.parametrize(
    "model",
    [
        HMM | {"inputs": {"lamp": SWITCH}, "when": {"lamp=yes": {"no": {"yes": 0.5}}}},
        {"family": "hmm", **CHAIN, "transition": FLIPS, "period": 2, "inputs": {"lamp": SWITCH}},
        {
            "family": "room",
            "typical_stay": 20,
            "typical_absence": 40,
            "motion_every": 5,
            "motion_stays_on": 2,
        },
        {"family": "dynamic_network", **SLICES, "period": 20, "inputs": {"x": {"kind": "held"}}},
    ],
    ids=["switch", "periodic switch", "busy room", "held slices"],
)
def test_filters_are_calibrated_on_changes_between_steps(model):
    assert "calibration" in check_estimator(model, every=0.3)
