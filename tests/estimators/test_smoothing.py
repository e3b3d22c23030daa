"""Beliefs in hindsight, against sums over every path."""

import math
from itertools import product

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import expm

from tests.estimators.test_conformance import DISCRETE, EXAMPLES, FLIPS, NETWORK, T
from tracker.estimators import Step, build_estimator
from tracker.estimators.hmm.room import RoomConfig, as_hmm
from tracker.estimators.stepper import steps_of

CHAIN = {"variable": "ill", "states": ["no", "yes"], "prior": {"no": 0.6, "yes": 0.4}}
X = {"gaussian": {"no": {"mean": 0, "sd": 1}, "yes": {"mean": 1, "sd": 2}}}
RATES = np.array([[-0.1, 0.1], [0.2, -0.2]])


def density(x):
    return stats.norm.pdf(x, [0, 1], [1, 2])


def steps_for(model, readings):
    return [
        step for steps in steps_of(model, [(T + ts, it) for ts, it in readings.items()]) for step in steps
    ]


def smoothed(settings, readings, variable="ill", beliefs=None):
    """(steps, states)."""
    model = build_estimator(settings)
    rows = model.smooth(steps_for(model, readings), *([model.start(0, beliefs)] if beliefs else []))
    return np.array([list(row[variable]["probs"].values()) for row in rows])


def enumerated(first, matrices):
    """Each state's share at each place, over all paths. A matrix holds a move and the evidence after it."""
    size, places = len(first), range(len(matrices) + 1)
    shares = np.zeros((len(places), size))
    for path in product(range(size), repeat=len(places)):
        shares[places, path] += first[path[0]] * math.prod(m[path[i : i + 2]] for i, m in enumerate(matrices))
    return shares / shares.sum(axis=1, keepdims=True)


def test_held_findings_count_by_time_until_they_expire_and_correlated_samples_in_part():
    inputs = DISCRETE["inputs"] | {"flag": DISCRETE["inputs"]["flag"] | {"correlation_time": 2}}
    readings = {0: {"x": 0.3, "flag": 1}, 1: {"x": 3.0}, 2: {"flag": 0}, 6: {"x": -1.0}}
    on, off = (RATES + np.diag(np.log(each)) / 2 for each in ([0.2, 0.7], [0.8, 0.3]))
    moves = [expm(on) * density(3.0) ** 0.5, expm(on), expm(2.5 * off), expm(1.5 * RATES) * density(-1.0)]
    settings = {"family": "hmm", "rates": FLIPS, **CHAIN, "inputs": inputs}
    assert smoothed(settings, readings) == pytest.approx(enumerated([0.6, 0.4] * density(0.3), moves))
    reset = smoothed(settings, readings, beliefs={"ill": {"probs": {"no": 0.1, "yes": 0.9}}})
    assert reset == pytest.approx(enumerated([0.1, 0.9] * density(0.3), moves))


def test_controls_switches_and_jumps_are_undone_in_reverse_order():
    settings = {
        "family": "hmm",
        "rates": FLIPS,
        **CHAIN,
        "controls": {"dose": {"values": ["off", "on"]}},
        "when": {"dose=on": {"yes": {"no": 1}}},
        "inputs": {
            "x": X,
            "cough": {"bernoulli": {"no": 0.2, "yes": 0.7}},
            "lamp": {"kind": "held", "switch": {"no": {"on": 1, "off": 4}, "yes": {"on": 5, "off": 2}}},
        },
        "jumps": [
            {"on": "dose=on", "transition": {"yes": {"no": 0.3}}},
            {"on": "cough=yes", "transition": {"no": {"yes": 0.4}}},
        ],
    }
    readings = {0: {"lamp": 0, "dose": "off"}, 2: {"lamp": 1, "dose": "on", "cough": 1}, 3: {"x": 2.0}}
    leaves_off, leaves_on = np.array([1 / 4, 1 / 2]), np.array([1, 1 / 5])
    dosed, coughed = np.array([[1, 0], [0.3, 0.7]]), np.array([[0.6, 0.4], [0, 1]])
    moves = [
        (expm(2 * (RATES - np.diag(leaves_off))) @ dosed * leaves_off) @ coughed * [0.2, 0.7],
        expm(np.array([[-0.1, 0.1], [1, -1]]) - np.diag(leaves_on)) * density(2.0),
    ]
    first = [0.6, 0.4] * np.array([4 / 5, 2 / 7])
    assert smoothed(settings, readings) == pytest.approx(enumerated(first, moves))


@pytest.mark.parametrize("size", [3, pytest.param(17, marks=pytest.mark.slow)])
@pytest.mark.parametrize("periodic", [False, True])
def test_chains_of_any_size_with_a_finding_that_rules_a_state_out(size, periodic):
    random, states = np.random.default_rng(0), [f"s{i}" for i in range(size)]
    matrix, shown = random.dirichlet(np.ones(size), size), np.append(0, random.uniform(0.1, 0.9, size - 1))
    rows = {
        a: {b: p for b, p in zip(states, row, strict=True) if b != a}
        for a, row in zip(states, matrix.tolist(), strict=True)
    }
    flag = {s: {"0": 1 - p, "1": p} for s, p in zip(states, shown.tolist(), strict=True)}
    settings = {
        "family": "hmm",
        "variable": "ill",
        "states": states,
        "prior": dict.fromkeys(states, 1 / size),
        **({"transition": rows, "period": 1} if periodic else {"rates": rows}),
        "inputs": {
            "flag": {"kind": "held", "correlation_time": 1, "categorical": flag},
            "x": {"gaussian": {s: {"mean": i / size, "sd": 0.3} for i, s in enumerate(states)}},
        },
    }

    def move(likelihoods, start, end):
        if periodic:
            ends = [start, *range(math.ceil(start), math.ceil(end)), end]
            spells = [np.diag(likelihoods**seconds) for seconds in np.diff(ends)]
            return np.linalg.multi_dot([part for spell in spells for part in (matrix, spell)][1:])
        open_ = np.ix_(*[likelihoods > 0] * 2)
        generator, out = (matrix - np.eye(size))[open_], np.zeros((size, size))
        out[open_] = expm((end - start) * (generator + np.diag(np.log(likelihoods[likelihoods > 0]))))
        return out

    seen = stats.norm.pdf(0.9, np.arange(size) / size, 0.3)
    expected = enumerated(np.ones(size), [move(1 - shown, 0.25, 3.5), move(shown, 3.5, 5.125) * seen])
    readings = {0.25: {"flag": 0}, 3.5: {"flag": 1}, 5.125: {"x": 0.9}}
    assert smoothed(settings, readings) == pytest.approx(expected)
    assert expected[1, 0] == 0


def test_a_score_counts_only_while_it_is_in_force():
    inputs = {"x": X, "score": {"evidence": "classifier", "expires": 1}}
    readings = {0: {"x": 0.0}, 2: {"score": 0.9}, 4: {"x": 3.0}}
    chain = enumerated([0.6, 0.4] * density(0.0), [expm(2 * RATES), expm(RATES), expm(RATES) * density(3.0)])
    chain[1] *= [0.1 / 0.6, 0.9 / 0.4]
    found = smoothed({"family": "hmm", "rates": FLIPS, **CHAIN, "inputs": inputs}, readings)
    assert found == pytest.approx(chain / chain.sum(axis=1, keepdims=True))


def test_later_motion_behind_a_closed_door_says_that_the_room_was_occupied():
    readings = {
        0: {"door": "open", "motion": 0},
        10: {"motion": 1},
        20: {"door": "closed"},
        70: {"motion": 0},
    }
    readings |= {900: {"motion": 1}}
    room, chain = build_estimator({"family": "room"}), as_hmm(RoomConfig(family="room"))
    hidden, steps = build_estimator({"family": "hmm", **chain}), steps_for(room, readings)
    # From a certain state, the filter's belief and likelihood give a row of each step's matrix.
    starts = [
        {"occupied": {"probs": {s: float(s == one) for s in chain["states"]}}} for one in chain["states"]
    ]

    def row(state, step):
        state, log_likelihood = hidden.step(state, step)
        probs = hidden.summarise(state)["beliefs"]["occupied"]["probs"]
        return np.array(list(probs.values())) * math.exp(log_likelihood)

    matrices = [np.array([row(hidden.start(0, each), step) for each in starts]) for step in steps[1:]]
    found = smoothed({"family": "room"}, readings, "occupied")
    assert found[:, 0] == pytest.approx(enumerated(row(hidden.start(), steps[0]), matrices)[:, 0])
    assert found[3, 1] > room.smooth(steps[:4])[3]["occupied"]["probs"]["yes"] + 0.1


@pytest.mark.parametrize("beliefs", [None, {"ill": {"probs": {"no": 0.2, "yes": 0.8}}}])
def test_a_dynamic_network_with_skipped_slices_held_findings_and_a_score(beliefs):
    def leaf(yes, no):
        return {"table": {"ill=yes": yes, "else": no}}

    settings = EXAMPLES["dynamic_network"].model
    settings = settings | {
        "period": 1,
        "variables": settings["variables"] | {"cough": leaf(0.7, 0.2), "fever": leaf(0.9, 0.05)},
        "inputs": {
            "x": {},
            "cough": {"kind": "held"},
            "score": {"node": "ill", "evidence": "classifier"},
        },
    }
    readings = {0: {"x": 2.0}, 0.5: {"cough": "yes"}, 3: {"cough": "no", "score": 0.6}, 4: {"x": 3.0}}
    move, yes, no = np.array([[0.9, 0.1], [0.2, 0.8]]), np.array([0.2, 0.7]), np.array([0.8, 0.3])
    first = ([0.2, 0.8] if beliefs else [0.7, 0.3]) * density(2.0) * yes
    ill = enumerated(first, [move * yes, move * yes, move * no, move * no * density(3.0)])[[0, 0, 3, 4]]
    ill[2:] *= [0.4 / 0.7, 0.6 / 0.3]
    ill /= ill.sum(axis=1, keepdims=True)
    assert smoothed(settings, readings, beliefs=beliefs) == pytest.approx(ill)
    assert smoothed(settings, readings, "fever", beliefs)[:, 1] == pytest.approx(ill @ [0.05, 0.9])


def ensemble(**members):
    return {
        "family": "ensemble",
        "members": {n: {"family": "hmm", **CHAIN, **it} for n, it in members.items()},
    }


def test_an_ensemble_sums_over_its_members_as_over_paths():
    slow, fast = ({"rates": FLIPS, "rates_per": per, "inputs": {"x": X}} for per in (10, 0.1))
    values, joint = [0.0, 4.0, 0.1, -4.0], np.zeros((4, 2))
    for move, path in product((expm(RATES / 10), expm(RATES * 10)), product((0, 1), repeat=4)):
        seen = math.prod(density(x)[state] for x, state in zip(values, path, strict=True))
        joint[range(4), path] += [0.6, 0.4][path[0]] * move[path[:-1], path[1:]].prod() * seen
    found = smoothed(ensemble(slow=slow, fast=fast), {i: {"x": x} for i, x in enumerate(values)})
    assert found == pytest.approx(joint / joint.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("memory", [None, 5])
def test_each_member_answers_for_the_time_when_it_was_right(memory):
    def sure(state, mean):
        gaussian = {name: {"mean": mean, "sd": 1} for name in CHAIN["states"]}
        prior = {name: float(name == state) for name in CHAIN["states"]}
        return {"rates": {}, "prior": prior, "inputs": {"x": {"gaussian": gaussian}}}

    settings = ensemble(low=sure("no", 0), high=sure("yes", 3)) | {"memory": memory}
    found = smoothed(settings, {i: {"x": 3.0 * (i >= 40)} for i in range(80)})[:, 1]
    assert found[:30].max() < 0.01 and found[50:].min() > 0.99


def test_a_member_that_cannot_explain_a_reading_is_smoothed_without_it():
    def chain(no, yes):
        categorical = {"no": {"a": 1 - no, "b": no}, "yes": {"a": 1 - yes, "b": yes}}
        return {"rates": FLIPS, "inputs": {"x": {"categorical": categorical}}}

    readings = {0: {"x": "a"}, 1: {"x": "b"}, 2: {"x": "a"}}
    alone = smoothed({"family": "hmm", **CHAIN, **chain(0.1, 0.6)}, readings)
    assert smoothed(ensemble(deaf=chain(0, 0), sound=chain(0.1, 0.6)), readings) == pytest.approx(alone)


def test_a_derived_held_input_is_smoothed_as_if_it_had_been_sent():
    settings = {"family": "hmm", "rates": FLIPS, **CHAIN, "inputs": {"x": X | {"kind": "held"}}}
    derived = smoothed(
        settings | {"derived": {"x": {"max": "raw"}}}, {0: {"raw": 1}, 90: {"raw": 0}, 99: {"raw": 4}}
    )
    assert derived == pytest.approx(smoothed(settings, {0: {"x": 1}, 90: {"x": 1}, 99: {"x": 4}}))


def test_a_fixed_state_gets_every_sample_and_the_findings_that_stood():
    inputs = {"x": X, "flag": DISCRETE["inputs"]["flag"] | {"expires": None}}
    readings = {0: {"x": 0.0}, 1: {"flag": 1}, 2: {"flag": 0}, 3: {"x": 3.0}}
    joint = [0.6, 0.4] * density(0.0) * density(3.0) * np.array([[0.2, 0.7]] * 2 + [[0.8, 0.3]] * 2)
    found = smoothed({"family": "bayes", **CHAIN, "inputs": inputs}, readings)
    assert found == pytest.approx(joint / joint.sum(axis=1, keepdims=True))


def test_a_network_gains_later_findings_but_none_that_contradicts_its_own():
    readings = {0: {"flag": 1}, 1: {"x": 1.0}, 2: {"flag": 0}}
    settings = {"family": "network", **NETWORK}
    joint = np.array([0.7 * 0.1, 0.3 * 0.6]) * [[0.2, 0.7], [0.2, 0.7], [0.8, 0.3]]
    assert smoothed(settings, readings) == pytest.approx(joint / joint.sum(axis=1, keepdims=True))
    assert smoothed(settings, readings, "flag")[:, 1].tolist() == [1, 1, 0]


def test_a_risk_score_stays_what_it_was():
    found = smoothed(EXAMPLES["plain logit"].model, {0: {"x": -1}, 1: {"x": 1}})
    assert found[:, 1] == pytest.approx([0.5, 1 / (1 + math.exp(-1))])


@pytest.mark.parametrize("name", ["bayes", "hmm", "room", "network", "dynamic_network", "derived logit"])
def test_no_steps_give_no_beliefs_and_one_that_holds_nothing_gives_the_prior(name):
    model = build_estimator(EXAMPLES[name].model)
    assert model.smooth([]) == []
    (found,), (prior,) = (
        list(beliefs.values())[:1]
        for beliefs in (*model.smooth([Step()]), model.summarise(model.start())["beliefs"])
    )
    assert found["probs"] == pytest.approx(prior["probs"])
