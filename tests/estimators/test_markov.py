import itertools

import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM
from scipy.stats import poisson

from tests.engine.rig import send
from tracker.engine import Config, Engine
from tracker.errors import Conflict
from tracker.estimators import Step, build_estimator
from tracker.estimators.hmm import Trellis
from tracker.networks.formats.spec import NetworkSpec

T = 1_772_442_900.0
MATRIX = np.array([[0.9, 0.1], [0.2, 0.8]])
COUNTS = {
    "family": "hmm",
    "variable": "v",
    "states": ["a", "b"],
    "prior": {"a": 0.5, "b": 0.5},
    "transition": {"a": {"b": 0.1}, "b": {"a": 0.2}},
    "period": 10,
    "inputs": {"n": {"poisson": {"a": 2, "b": 6}}},
}


def enumerated(prior, matrices, evidence):
    paths = np.array(list(itertools.product(range(len(prior)), repeat=len(evidence))))
    with np.errstate(divide="ignore"):
        logs = np.log(prior)[paths[:, 0]] + evidence[range(len(evidence)), paths].sum(axis=1)
        logs += sum(np.log(m)[paths[:, t], paths[:, t + 1]] for t, m in enumerate(matrices))
    total = np.logaddexp.reduce(logs)
    smoothed = np.array([np.bincount(column, np.exp(logs - total)) for column in paths.T])
    return total, smoothed, paths[logs.argmax()].tolist()


def follow(model, readings):
    engine = Engine(Config.model_validate({"models": {"m": model}}))
    return [engine.read("m", "e", {"ts": T + ts, **values})[0].payload for ts, values in readings]


@pytest.mark.parametrize("sharp", [False, True])
def test_whole_sequences_match_enumeration(sharp):
    matrices = np.array([[[0.5, 0.5], [0, 1]], np.eye(2)] if sharp else [MATRIX, MATRIX[::-1]])
    evidence = np.random.default_rng(0).normal(size=(6, 2))
    if sharp:
        evidence[[1, 4], [0, 1]] = -2000, -2001
    moves = [0, 1, 1, 0, 1]
    total, smoothed, path = enumerated([0.3, 0.7], matrices[moves], evidence)
    trellis = Trellis([0.3, 0.7], matrices, evidence, moves)
    assert trellis.log_likelihood() == pytest.approx(total)
    assert trellis.smooth() == pytest.approx(smoothed)
    assert trellis.viterbi()[0].tolist() == path


@pytest.mark.slow
def test_a_long_sequence_of_many_states_matches_hmmlearn():
    random, peer = np.random.default_rng(0), CategoricalHMM(20)
    peer.startprob_, peer.transmat_ = np.full(20, 0.05), random.dirichlet(np.ones(20), 20)
    peer.emissionprob_, readings = random.dirichlet(np.ones(5), 20), random.integers(5, size=(2000, 1))
    trellis = Trellis(peer.startprob_, peer.transmat_, np.log(peer.emissionprob_.T[readings[:, 0]]))
    assert trellis.log_likelihood() == pytest.approx(peer.score(readings))
    assert np.allclose(trellis.smooth(), peer.predict_proba(readings))
    assert trellis.viterbi()[1] == pytest.approx(peer.decode(readings)[0])


def test_periodic_counts_match_enumeration_in_a_stream_and_as_a_sequence():
    times, counts = [1, 9, 10, 45, 51, 1e8], [1, 3, 7, 8, 0, 4]
    matrices = [np.linalg.matrix_power(MATRIX, k) for k in (0, 1, 3, 1, 9_999_995)]
    total, smoothed, path = enumerated([0.5, 0.5], matrices, poisson.logpmf(np.c_[counts], [2, 6]))
    readings = [(ts, {"n": n}) for ts, n in zip(times, counts, strict=True)]
    last = follow(COUNTS | {"viterbi_lag": 3}, readings)[-1]
    assert last["beliefs"]["v"]["probs"]["b"] == pytest.approx(smoothed[-1, 1])
    assert [point["state"] for point in last["path"]] == ["ab"[i] for i in path[-4:]]
    trellis = build_estimator(COUNTS).sequence(T + np.array(times), {"n": counts})
    assert trellis.log_likelihood() == pytest.approx(total)
    assert trellis.smooth() == pytest.approx(smoothed)


def test_controls_replace_rows_and_events_jump():
    steered = COUNTS | {
        "controls": {"c": {"values": ["x", "y"]}},
        "when": {"c=y": {"a": {"b": 0.5}}},
        "jumps": [{"on": "c=x", "transition": {"b": {"a": 0.5}}}],
    }
    last = follow(steered, [(0, {"c": "y"}), (10, {"c": "x"})])[-1]
    assert last["beliefs"]["v"]["probs"]["b"] == pytest.approx((0.5 * 0.5 + 0.5 * 0.8) * 0.5)


def test_a_forecast_starts_from_the_held_score():
    model = build_estimator(COUNTS | {"inputs": {"s": {"evidence": "classifier"}}})
    state = model.step(model.start(), Step(after={"s": [0.1, 0.9]}))[0]
    ahead = model.summarise(model.forecast(state, Step(10, ts=10)))
    assert ahead["beliefs"]["v"]["probs"]["b"] == pytest.approx(0.1 * 0.1 + 0.9 * 0.8)


def test_a_stuck_sensor_is_suspect_and_a_healthy_one_fits():
    healthy = np.random.default_rng(0).poisson(2, 100).tolist()
    out = follow(COUNTS, [(10 * i, {"n": n}) for i, n in enumerate(healthy + [3] * 60)])
    assert all("suspect" not in payload["health"] for payload in out[:100])
    assert 0.3 < out[99]["health"]["fit"] < 2
    assert "stuck" in out[-1]["health"]["suspect"]["n"]


def test_a_dynamic_network_matches_the_one_unrolled_by_hand():
    def part(now, before):
        return {
            f"{now}a": {"table": {f"{before}a=yes": 0.7, "else": 0.2}},
            f"{now}b": {"noisy_or": {"causes": {f"{before}b=yes": 0.6, f"{now}a=yes": 0.5}, "leak": 0.1}},
            f"{now}s": {"table": {f"{now}b=yes": 0.9, "else": 0.2}},
            f"{now}h": {"table": {f"{now}a=yes": 0.6, "else": 0.3}},
        }

    first = {"a": {"probs": 0.4}, "b": {"probs": 0.1}}
    inputs = {"s": {}, "h": {"kind": "held"}}
    model = {"family": "dynamic_network", "period": 10, "first": first, "inputs": inputs}
    readings = [(1, {"s": "yes"}), (12, {"s": "no"}), (15, {"h": "yes"}), (75, {"s": "yes"})]
    last = follow(model | {"variables": part("", "previous.")}, readings)[-1]
    variables = {k: v for t in range(8) for k, v in part(f"t{t}", f"t{t - 1}").items()}
    unrolled = NetworkSpec(variables=variables | {"t0a": first["a"], "t0b": first["b"]}).build()
    answer = unrolled.query(
        {"t0s": "yes", "t1s": "no", "t7s": "yes"} | {f"t{t}h": "yes" for t in range(1, 8)}
    )
    for name in "ab":
        assert last["beliefs"][name]["probs"] == pytest.approx(answer[f"t7{name}"])


WEATHER = {
    "family": "dynamic_network",
    "period": 10,
    "first": {"rain": {"probs": 0.2}},
    "variables": {
        "rain": {"table": {"previous.rain=yes": 0.8, "else": 0.1}},
        "wet": {"table": {"rain=yes": 0.9, "else": 0.3}},
    },
    "inputs": {"wet": {}},
}


@pytest.mark.parametrize("trained", [{}, {"trained_prior": {"no": 0.6, "yes": 0.4}}])
def test_a_dynamic_network_takes_a_classifier_as_the_same_hmm_does(trained):
    score = {"evidence": "classifier", "expires": 100, **trained}
    chain = COUNTS | {
        "variable": "rain",
        "states": ["no", "yes"],
        "prior": {"no": 0.8, "yes": 0.2},
        "transition": {"no": {"yes": 0.1}, "yes": {"no": 0.2}},
        "inputs": {"wet": {"bernoulli": {"no": 0.3, "yes": 0.9}}, "score": score},
    }
    network = WEATHER | {"inputs": {"wet": {}, "score": {"node": "rain", **score}}}
    readings = [(1, {"score": 0.9}), (2, {"score": 0.7}), (12, {"score": 0.7}), (55, {"wet": "no"})]
    readings += [(61, {"score": 0.1, "wet": "yes"}), (175, {"wet": "yes"})]
    runs = [follow(model | {"forecast": [3, 30]}, readings) for model in (network, chain)]
    for ours, theirs in zip(*runs, strict=True):
        assert ours["beliefs"]["rain"]["probs"] == pytest.approx(theirs["beliefs"]["rain"]["probs"])
        if ours["ts"] > T + 10:  # Within a slice, a network reports the change that a replacement makes.
            assert ours["evidence"] == pytest.approx(theirs["evidence"])
        for ahead, beliefs in theirs["forecast"].items():
            assert ours["forecast"][ahead]["rain"]["probs"] == pytest.approx(beliefs["rain"]["probs"])


def test_a_dynamic_network_starts_from_a_belief_and_carries_it_on():
    model = build_estimator(WEATHER)
    state = model.start(beliefs={"rain": {"probs": {"no": 0.0, "yes": 1.0}}})
    assert model.summarise(state)["beliefs"]["wet"]["probs"]["yes"] == pytest.approx(0.9)
    state = model.step(state, Step(10, ts=10))[0]
    assert model.summarise(state)["beliefs"]["rain"]["probs"]["yes"] == pytest.approx(0.8)
    with pytest.raises(Conflict, match="does not depend on wet"):
        model.start(beliefs={"wet": {"probs": {"no": 0.5, "yes": 0.5}}})


@pytest.mark.parametrize(("hit", "warned"), [(1, True), (0.99, False)])
def test_networks_warn_of_a_reading_that_forces_certainty(hit, warned):
    sensor = {"wet": {"table": {"rain=yes": hit, "else": 0.3}}}
    static = {"family": "network", "network": {"variables": WEATHER["first"] | sensor}, "inputs": {"wet": {}}}
    for model in (static, WEATHER | {"variables": WEATHER["variables"] | sensor}):
        warnings = [str(warning) for warning in build_estimator(model).warnings()]
        assert ["wet = 'no' would rule out rain = 'yes'" in text for text in warnings] == [True] * warned


def test_networks_keep_their_belief_through_an_absurd_number():
    gauge = {"gauge": {"normal": {"mean": 5, "sd": 1}}}
    static = {"family": "network", "network": {"variables": WEATHER["first"] | gauge}}
    for model in (static, WEATHER | {"variables": WEATHER["variables"] | gauge, "inputs": {"gauge": {}}}):
        out = follow(model, [(1, {"gauge": 5}), (2, {"gauge": 1e12}), (3, {"gauge": 6})])
        assert out[1]["evidence"]["log_likelihood"] == pytest.approx(0, abs=1e-12)
        assert out[1]["beliefs"]["rain"]["probs"] == pytest.approx({"no": 0.8, "yes": 0.2})


def test_a_dynamic_network_finds_a_stuck_sensor():
    gauge = {"normal": {"mean": 5, "sd": 1}}
    model = WEATHER | {"variables": WEATHER["variables"] | {"gauge": gauge}, "inputs": {"gauge": {}}}
    values = np.random.default_rng(0).normal(5, 1, 100).round(1).tolist() + [5.1] * 40
    out = follow(model, [(10 * i, {"gauge": value}) for i, value in enumerate(values)])
    assert all("suspect" not in payload["health"] for payload in out[:100])
    assert 0.5 < out[99]["health"]["fit"] < 2
    assert "stuck" in out[-1]["health"]["suspect"]["gauge"]


def test_a_room_fits_the_timing_it_describes_and_not_a_chattering_sensor():
    gaps = np.random.default_rng(0).exponential(np.tile([180, 300], 50))
    usual, chatter = (
        follow({"family": "room"}, [(ts, {"motion": i % 2 == 1}) for i, ts in enumerate(times)])[-1]["health"]
        for times in (np.cumsum(gaps).tolist(), (np.arange(100) / 50).tolist())
    )
    assert 0.5 < usual["fit"] < 2 and "suspect" not in usual
    assert chatter["fit"] > 5 and "suspect" in chatter


def test_hours_of_unbroken_motion_are_suspect_and_weeks_of_quiet_are_not():
    readings = [(0, True), (2.5 * 3600, True), (3.5 * 3600, True), (4 * 3600, False), (3e6, False)]
    out = follow({"family": "room"}, [(ts, {"motion": value}) for ts, value in readings])
    assert [list(payload["health"].get("suspect", ())) for payload in out] == [[], [], ["motion"], [], []]


def occupancy(*readings):
    return [
        payload["beliefs"]["occupied"]["probs"]["yes"] for payload in follow({"family": "room"}, readings)
    ]


def test_motion_behind_a_closed_door_holds_the_room_until_it_opens():
    entry = [(0, {"door": "OPEN"}), (5, {"door": False}), (30, {"motion": "ON"}), (90, {"motion": "off"})]
    night = [(30_000, {"motion": False}), (30_010, {"door": True})]
    chances = occupancy(*entry, *night, *[(30_010 + 300 * i, {"motion": 0}) for i in range(1, 7)])
    assert min(chances[2:5]) > 0.95
    assert chances[5:] == sorted(chances[5:], reverse=True) and chances[-1] < 0.1


def test_closing_the_door_on_the_way_out_leaves_the_room_empty():
    leaving = [(0, {"door": "open", "motion": True}), (5, {"door": "closed"}), (60, {"motion": False})]
    assert occupancy(*leaving, (3600, {"motion": False}))[-1] < 0.05


def test_motion_that_goes_on_after_the_door_closes_holds_the_room():
    staying = [(0, {"door": "open", "motion": True}), (5, {"door": "closed"}), (600, {"motion": False})]
    assert occupancy(*staying, (30_000, {"motion": False}))[-1] > 0.95


def test_the_published_chance_goes_on_falling_after_a_last_no_motion():
    engine = Engine(Config.model_validate({"models": {"m": {"family": "room"}}}))
    send(engine, {"ts": T, "door": "open", "motion": "detected"}, T)
    send(engine, {"ts": T + 60, "motion": "clear"}, T + 60)
    chances = [event.payload["beliefs"]["occupied"]["probs"]["yes"] for event in engine.wait_until(T + 3600)]
    assert chances == sorted(chances, reverse=True) and chances[0] > 0.8 and chances[-1] < 0.1


def test_too_large_an_interface_is_refused():
    variables = {f"v{i}": {"table": {f"previous.v{i}=yes": 0.9, "else": 0.1}} for i in range(9)}
    with pytest.raises(ValueError, match="over 256 joint states"):
        build_estimator(
            {"family": "dynamic_network", "period": 1, "variables": variables, "inputs": {"v0": {}}}
        )


def test_kept_passages_give_what_working_each_one_out_gives(monkeypatch):
    kept = build_estimator({"family": "room"})
    monkeypatch.setattr("tracker.estimators.hmm.model._FEW_SETTINGS", 0)
    afresh, rng = build_estimator({"family": "room"}), np.random.default_rng(0)
    state, during = kept.start(), {}
    for elapsed in rng.choice([0, 0.5, 20, 900, 1e6], 300):
        drawn = {"door": str(rng.choice(["open", "closed"])), "motion": str(rng.choice(["yes", "no"]))}
        after = {name: value for name, value in drawn.items() if rng.random() < 0.9}
        step, during = Step(elapsed, during=during, after=after), after
        expected, (state, log_likelihood) = afresh.step(state, step), kept.step(state, step)
        np.testing.assert_allclose(state, expected[0], rtol=1e-9, atol=1e-9)
        assert log_likelihood == pytest.approx(expected[1], abs=1e-9)
