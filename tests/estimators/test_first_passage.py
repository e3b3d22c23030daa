"""Each family's first passages, against closed forms, matrix exponentials, enumeration and simulation."""

import math
from itertools import product

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.stats import invgauss, norm

from tracker.engine import Config, Engine
from tracker.errors import Invalid
from tracker.estimators import (
    Conflict,
    Estimator,
    EventConfig,
    Input,
    InputConfig,
    ModelConfig,
    Step,
    Variable,
    build_estimator,
    normal_belief,
)
from tracker.models.axes import LOGARITHM
from tracker.models.passage.course import cut, evenly
from tracker.models.passage.curve import quantiles
from tracker.values import Number

LEVELS = (0.05, 0.5, 0.95)
WALK = {"type": "level", "sd": 0, "wander": 1, "per": 1}
REVERTING = {"type": "reverting", "sd": 1, "timescale": 1}


def kalman(*components, **settings):
    named = {f"c{place}": part for place, part in enumerate(components)}
    return {
        "family": "kalman",
        "components": named,
        "variables": {"y": list(named)},
        "inputs": {"y": {"sd": 0.1}},
        **settings,
    }


def curve(model, within, state=None, variable="y", now=0.0, during=None, **condition):
    event = EventConfig.model_validate({"variable": variable, "within": within, **condition})
    step = Step(within, during=during or {}, ts=now + within)
    return model.first_passage(model.start() if state is None else state, event, [step])


def times(model, within, state=None, **condition):
    def until(seconds):
        return curve(model, seconds, state, time_until=True, **condition)

    return quantiles(until(within), LEVELS, until)


def drifting(slope, wander):
    """A random walk from 0 with a known slope, and its state."""
    trend = {"type": "trend", "sd": 0, "slope_sd": 0, "slope_wander": 0, "wander": wander, "per": 1}
    model = build_estimator(kalman(trend))
    state = model.start()
    state[1] = slope
    return model, state


def reverting_passage(bound, seconds):
    """Of a stationary Ornstein-Uhlenbeck process, as a birth and death chain on a fine grid."""
    places, width = np.linspace(-6, bound, 200, endpoint=False, retstep=True)
    up, down = (np.exp((places**2 - (places + by) ** 2) / 4) / width**2 for by in (width, -width))
    down[0] = 0
    generator = np.diag(up, 1) + np.diag([*down[1:], 0], -1) - np.diag([*(up + down), 0])
    return (np.append(norm.pdf(places) * width, norm.sf(bound - width / 2)) @ expm(generator * seconds))[-1]


@pytest.mark.parametrize("bound", [0.1, 0.5, 1, 2, 3, 5, 8])
def test_a_random_walk_obeys_the_reflection_principle_far_into_the_tail(bound):
    model, exact = build_estimator(kalman(WALK)), 2 * norm.sf(bound)
    for condition in (
        {"above": 3 * bound},
        {"below": -3 * bound},
        {"above": 3 * bound, "below": 3.001 * bound},
    ):
        assert abs(curve(model, 9, **condition).chance - exact) < min(0.01, 0.06 * exact)


@pytest.mark.parametrize(
    ("slope", "wander", "within"), [(1, 1, 40), (1, 1, 1e5), (1, 0.01, 23), (0.2, 2, 1e3)]
)
def test_the_time_until_a_drifting_walk_arrives_is_inverse_gaussian(slope, wander, within):
    model, state = drifting(slope, wander)
    shape = (10 / wander) ** 2
    law = invgauss(10 / slope / shape, scale=shape)
    assert law.cdf(times(model, within, state, above=10)) == pytest.approx(LEVELS, abs=0.025)


def test_a_walk_on_a_log_scale_doubles_as_often_as_it_halves_and_never_reaches_zero():
    model = build_estimator(kalman(WALK | {"log": True, "mean": math.log(100), "wander": 0.5}))
    exact = 2 * norm.sf(math.log(2) / 0.5)
    for condition in ({"above": 200}, {"below": 50}, {"above": -5, "below": 50}):
        assert curve(model, 1, **condition).chance == pytest.approx(exact, abs=0.01)
    assert (curve(model, 1e6, below=0).chance, curve(model, 1, above=0).chance) == (0, 1)
    assert times(model, 1e6, below=-1) == [None] * 3
    assert times(model, 1e6, above=-1) == [0] * 3


def test_a_certain_course_arrives_at_one_time_or_never():
    model, state = drifting(1, 0)
    assert times(model, 23, state, above=10) == pytest.approx([10] * 3, abs=1e-3)
    assert times(model, 9, state, above=10) == [None] * 3
    assert [curve(model, within, state, above=10, below=10.01).chance for within in (9, 23)] == [
        pytest.approx(0, abs=1e-12),
        1,
    ]


@pytest.mark.parametrize(("seconds", "bound"), list(product([2, 20], [0, 2, 3, 4.5])))
def test_a_reverting_process_matches_its_diffusion_equation(seconds, bound):
    exact = reverting_passage(bound, seconds)
    found = curve(build_estimator(kalman(REVERTING)), seconds, above=bound).chance
    assert abs(found - exact) < min(0.015, 0.25 * exact)
    assert 0 < found < 1


def test_a_smooth_sum_with_a_learnt_volatility_matches_fine_simulation():
    spring = {"type": "oscillation", "mean": 5, "sd": 2, "period": 6, "timescale": 4}
    trend = {"type": "trend", "sd": 1, "slope_sd": 0.3, "slope_wander": 0.1, "per": 1}
    steady = {"type": "oscillation", "sd": 1, "period": 9, "timescale": 20, "steady": True}
    model = build_estimator(kalman(spring, trend, steady, volatility={"input": "y", "strength": 1}))
    state = model.start()
    for reading in (5, 8, 3, 7, 4):
        state = model.step(state, Step(0.7, [("y", reading)]))[0]
    volatility = model.summarise(state)["health"]["volatility"]
    assert volatility > 1.5

    random, (mean, covariance) = np.random.default_rng(0), model.moments(state)
    points = random.multivariate_normal(mean - model.system.means, covariance, 10_000).T
    transition, volatile, fixed = model.system.move(5 / 150)
    values = []
    for _ in range(151):
        values.append(5 + model.weights[0] @ points)
        points = transition @ points + (volatility * volatile + fixed) @ random.standard_normal(points.shape)
    highest, lowest = np.max(values, axis=0), np.min(values, axis=0)
    for low, high in ((10, None), (None, -8), (4, 4.1), (15, 16)):
        exact = np.mean((highest > (low or -math.inf)) & (lowest < (high or math.inf)))
        assert curve(model, 5, state, above=low, below=high).chance == pytest.approx(exact, abs=0.02)


def test_a_variable_that_swings_too_fast_for_the_horizon_is_refused_unless_that_part_is_slight():
    def build(*components):
        events = {"e": {"variable": "y", "above": 4, "within": "1d"}}
        return Config.model_validate({"models": {"m": kalman(*components, events=events)}})

    with pytest.raises(ValueError, match=r"swings too fast .* try \d.* (s|min) or less") as caught:
        build(REVERTING)
    assert caught.value.errors()[0]["ctx"]["error"].path == ("events", "e", "within")
    model = build(REVERTING | {"sd": 0.01}, WALK | {"per": "1d"}).models["m"]
    assert curve(model, 86400, above=1).chance == pytest.approx(2 * norm.sf(1), abs=0.02)


def test_an_ensemble_weighs_its_members_passages():
    members = {"calm": kalman(WALK), "wild": kalman(WALK | {"wander": 3})}
    model = build_estimator({"family": "ensemble", "members": members})
    state = [np.log([0.8, 0.2]).tolist(), *model.start()[1:]]

    def exact(seconds):
        return 1.6 * norm.sf(2 / np.sqrt(seconds)) + 0.4 * norm.sf(2 / 3 / np.sqrt(seconds))

    assert curve(model, 1, state, above=2).chance == pytest.approx(exact(1), abs=0.005)
    assert exact(np.array(times(model, 4000, state, above=2))) == pytest.approx(LEVELS, abs=0.02)


VITAL = {
    "family": "particle",
    "vitals": {"y": {"mean": 50, "sd": 1, "timescale": 1}},
    "inputs": {"y": {"sd": 0.1}},
}


@pytest.mark.parametrize(("seconds", "bound"), [(2, 1), (20, 4.5)])
def test_a_vital_matches_its_diffusion_equation(seconds, bound):
    exact = reverting_passage(bound, seconds)
    assert abs(curve(build_estimator(VITAL), seconds, below=50 - bound).chance - exact) < min(
        0.015, 0.25 * exact
    )


def test_a_vital_that_may_have_jumped_is_not_taken_for_one_normal():
    model = build_estimator(VITAL)
    calm, jumped = (model.start(0, {"y": {"mean": mean, "sd": 0.1}}) for mean in (50, 52.7))
    both = calm | {
        "particles": np.where(np.arange(len(calm["log_weights"])) % 5, calm["particles"], jumped["particles"])
    }
    chances = [curve(model, 0.2, state, above=53).chance for state in (calm, jumped, both)]
    assert chances[2] == pytest.approx(0.8 * chances[0] + 0.2 * chances[1], rel=0.01)


def test_a_bounded_vital_reaches_its_bound_and_never_passes_it():
    model = build_estimator(VITAL | {"vitals": {"y": VITAL["vitals"]["y"] | {"max": 51}}})
    assert curve(model, 2, above=51).chance == 0
    with pytest.raises(Invalid, match="y stops at 51, so it is never above 51"):
        model.passage_bytes(EventConfig(variable="y", above=51, within=2))
    assert curve(model, 2, above=50.999, below=52).chance == pytest.approx(reverting_passage(1, 2), abs=0.015)


def python(tmp_path, move):
    code = f"""
import numpy as np
def start(n): return {{"y": np.zeros(n)}}
def move(state, dt, n, rng, controls):
    y, noise = state["y"], dt**0.5 * rng.standard_normal(n)
    return {{"y": {move}}}
def read_y(state): return state["y"]
"""
    (path := tmp_path / "model.py").write_text(code)
    inputs = {"y": {"sd": 1}, "push": {"kind": "control"}}
    return build_estimator({"family": "particle", "custom": {"file": str(path)}, "inputs": inputs})


def test_a_users_python_under_a_control_arrives_as_the_inverse_gaussian_says(tmp_path):
    model = python(tmp_path, 'y + controls["push"] * dt + noise')
    found = times(model, 4000, during={"push": 1}, above=10)
    assert invgauss(0.1, scale=100).cdf(found) == pytest.approx(LEVELS, abs=0.035)
    assert found == times(model, 4000, during={"push": 1}, above=10)
    assert curve(model, 9, above=3).chance == pytest.approx(2 * norm.sf(1), abs=0.045)  # 3 standard errors


def test_sampled_paths_are_never_certain_and_count_rare_jumps(tmp_path):
    model = python(tmp_path, "y + 0.01 * noise + 5 * (rng.random(n) < 0.01 * dt)")
    assert curve(model, 30, above=1).chance == pytest.approx(1 - math.exp(-0.3), abs=0.035)
    assert 1e-4 < curve(model, 0.001, above=1).chance < 2e-3
    assert 1e-4 < 1 - curve(model, 1000, above=1).chance < 2e-3


def test_sampled_paths_do_not_pass_a_wall_that_they_rest_at(tmp_path):
    model = python(tmp_path, "np.minimum(y + dt + noise, 2)")
    assert curve(model, 10, above=2.1).chance < 1e-3


def test_a_robot_on_a_circle_passes_a_line_that_it_has_left_again_by_the_horizon(tmp_path):
    (path := tmp_path / "landmarks.csv").write_text("id,x,y\na,0,0\nb,9,9\n")
    model = build_estimator({"family": "particle", "robot": {"landmarks": str(path)}})
    state = model.start(0, {name: {"mean": 0, "sd": 0.01} for name in ("x", "y", "theta")})
    turning = {"v": 1, "omega": 0.5}
    later = model.forecast(state, Step(4 * math.pi, during=turning))
    assert model.probability(later, "y", 2, math.inf) < 0.2
    found = curve(model, 4 * math.pi, state, during=turning, above=2, time_until=True)
    assert 0.95 < found.chance < 1
    assert found.quantile(0.5) == pytest.approx(math.pi, abs=0.5)


RATES = {"a": {"b": 0.3, "c": 1e-9}, "b": {"a": 2, "c": 0.1}, "c": {"a": 5}}
GENERATOR = np.array([[-0.3 - 1e-9, 0.3, 1e-9], [2, -2.1, 0.1], [0, 0, 0]])
CHAIN = {
    "family": "hmm",
    "variable": "y",
    "states": ["a", "b", "c"],
    "prior": {"a": 0.9, "b": 0.1, "c": 0},
    "inputs": {"x": {"gaussian": {state: {"mean": 0, "sd": 1} for state in "abc"}}},
}


@pytest.mark.parametrize("seconds", [1e-3, 1, 50, 3e7])
def test_a_chain_matches_the_exponential_of_its_absorbing_generator(seconds):
    exact = ([0.9, 0.1, 0] @ expm(GENERATOR * seconds))[2]
    found = curve(build_estimator(CHAIN | {"rates": RATES}), seconds, **{"is": "c"})
    assert found.chance == pytest.approx(exact, rel=1e-6)


def test_a_chains_quantiles_are_as_sharp_under_a_far_horizon():
    found = times(build_estimator(CHAIN | {"rates": RATES}), 86400, **{"is": "c"})
    reached = [([0.9, 0.1, 0] @ expm(GENERATOR * seconds))[2] for seconds in found]
    assert reached == pytest.approx(LEVELS, abs=1e-3)


def test_a_control_steers_a_passage_until_it_expires():
    settings = {
        "rates": {"a": {"b": 0.01}, "b": {"a": 1}},
        "prior": {"a": 1, "b": 0, "c": 0},
        "controls": {"heat": {"values": ["off", "on"], "expires": 3}},
        "when": {"heat=on": {"a": {"b": 0.2}, "b": {"a": 7}}},
        "events": {"e": {"variable": "y", "is": "b", "within": 50, "time_until": True}},
    }
    engine = Engine(Config.model_validate({"models": {"m": CHAIN | settings}}))
    posterior = engine.read("m", "e", {"ts": 1000, "heat": "on"})[0].payload
    assert posterior["events"]["e"] == pytest.approx(1 - math.exp(-0.2 * 3 - 0.01 * 47))
    assert list(posterior["time_until"]["e"]["quantiles"].values()) == [
        pytest.approx(-math.log(0.95) / 0.2, rel=0.01),
        pytest.approx(3 + (math.log(2) - 0.6) / 0.01, rel=0.01),
        None,
    ]


def test_a_chain_with_a_period_arrives_only_at_its_boundaries():
    rows = {"a": {"c": 0.2}, "b": {"c": 0.2}, "c": {"a": 1}}
    model = build_estimator(CHAIN | {"period": 10, "transition": rows})
    for within, boundaries in ((6.9, 0), (7, 1), (200, 20)):
        assert curve(model, within, now=3, **{"is": "c"}).chance == pytest.approx(1 - 0.8**boundaries)
    assert times(model, 200, now=3, **{"is": "c"}) == pytest.approx([7, 37, 137])


def test_a_chain_with_many_states_takes_as_long_as_its_stages_together():
    from scipy.stats import gamma

    states = [f"s{place}" for place in range(80)]
    settings = {
        "states": states,
        "prior": {state: float(state == "s0") for state in states},
        "rates": {state: {states[(place + 1) % 80]: 1} for place, state in enumerate(states)},
        "inputs": {"x": {"gaussian": {state: {"mean": 0, "sd": 1} for state in states}}},
    }
    model = build_estimator(CHAIN | settings)
    assert curve(model, 75, **{"is": "s70"}).chance == pytest.approx(gamma.cdf(75, 70))


def test_a_room_is_occupied_in_any_of_its_hidden_states():
    model = build_estimator({"family": "room"})
    empty = model.start(0, {"occupied": {"probs": {"no": 1.0, "yes": 0.0}}})
    arrivals = -model.generator[model.states.index("empty")].min()
    found = curve(model, 3600, empty, "occupied", **{"is": "yes"})
    assert found.chance == pytest.approx(1 - math.exp(-3600 * arrivals))
    later = model.summarise(model.forecast(empty, Step(3600.0)))["beliefs"]["occupied"]["probs"]["yes"]
    assert found.chance > 1.1 * later


@pytest.mark.parametrize("variable", ["rain", "wet"])
def test_a_dynamic_network_matches_enumeration_for_a_variable_in_or_off_its_interface(variable):
    def given(parent, no, yes):
        return {
            "states": ["no", "yes"],
            "parents": [parent],
            "table": {f"{parent}={it}": {"no": 1 - p, "yes": p} for it, p in (("no", no), ("yes", yes))},
        }

    model = build_estimator(
        {
            "family": "dynamic_network",
            "period": 10,
            "variables": {
                "rain": given("previous.rain", 0.1, 0.7),
                "wet": given("rain", 0.05, 0.6),
                "seen": given("wet", 0.2, 0.9),
            },
            "first": {"rain": {"probs": {"no": 0.8, "yes": 0.2}}},
            "inputs": {"seen": {}},
        }
    )
    state = model.step(model.start(), Step(0.0, [("seen", "no")], ts=3))[0]
    total = met = 0.0
    for rain, wet in product(product((0, 1), repeat=4), repeat=2):
        chances = [0.2, *((0.1, 0.7)[it] for it in rain[:-1]), *((0.05, 0.6)[it] for it in rain)]
        weight = (0.8, 0.1)[wet[0]] * math.prod(
            p if it else 1 - p for p, it in zip(chances, rain + wet, strict=True)
        )
        total, met = total + weight, met + weight * any(rain if variable == "rain" else wet)
    for timed in (False, True):
        found = curve(model, 30, state, variable, now=3, time_until=timed, **{"is": "yes"})
        assert found.chance == pytest.approx(met / total)
    assert curve(model, 30, state, variable, **{"is": ["no", "yes"]}).chance == 1


def test_derived_inputs_leave_the_passage_of_a_model_with_dynamics_and_give_none_to_one_without():
    model = build_estimator(kalman(WALK, derived={"y": {"mean": "raw", "over": 60}}))
    assert curve(model, 1, above=1).chance == pytest.approx(2 * norm.sf(1), abs=0.01)
    still = {key: CHAIN[key] for key in ("variable", "states", "inputs")} | {"family": "bayes"}
    events = {"e": {"variable": "y", "is": "a", "within": 5}}
    with pytest.raises(ValueError, match="no dynamics"):
        Config.model_validate(
            {"models": {"m": still | {"derived": {"x": {"since": "raw"}}, "events": events}}}
        )


class Reverting(Estimator):
    """A family of a user's own, which knows nothing of passages."""

    temporal = True
    inputs = {"x": Input(InputConfig(), Number())}  # noqa: RUF012
    variables = {"y": Variable()}  # noqa: RUF012

    def start(self, key=0, beliefs=None):
        belief = (beliefs or {}).get("y", {"mean": 0.0, "sd": 1.0})
        return [belief["mean"], belief["sd"] ** 2]

    def step(self, state, step):
        kept = math.exp(-step.elapsed)
        return [kept * state[0], 1 + kept**2 * (state[1] - 1)], 0.0

    def summarise(self, state):
        return {"beliefs": {"y": normal_belief(state[0], math.sqrt(state[1]))}}


class Flickering(Reverting):
    variables = {"y": Variable(("no", "yes"))}  # noqa: RUF012

    def start(self, key=0, beliefs=None):
        return beliefs["y"]["probs"]["yes"] if beliefs else 0.0

    def step(self, state, step):
        return 0.01 + (state - 0.01) * math.exp(-10 * step.elapsed), 0.0

    def summarise(self, state):
        return {"beliefs": {"y": {"probs": {"no": 1 - state, "yes": state}}}}


@pytest.mark.parametrize(("seconds", "bound"), [(2, 1), (20, 3)])
def test_a_users_continuous_family_gets_passages_from_its_forecasts(seconds, bound):
    found = curve(Reverting(ModelConfig(family="own")), seconds, above=bound)
    assert found.chance == pytest.approx(reverting_passage(bound, seconds), abs=0.015)


def test_a_users_family_on_a_log_scale_is_followed_on_that_scale():
    class Positive(Reverting):
        variables = {"y": Variable(axis=LOGARITHM)}  # noqa: RUF012

        def start(self, key=0, beliefs=None):
            mean, sd = LOGARITHM.normal(beliefs["y"]["mean"], beliefs["y"]["sd"]) if beliefs else (0.0, 1.0)
            return [mean, sd**2]

        def summarise(self, state):
            return {"beliefs": {"y": LOGARITHM.belief(state[0], math.sqrt(state[1]))}}

        def probability(self, state, variable, low, high):
            return LOGARITHM.between(state[0], math.sqrt(state[1]), low, high)

    found = curve(Positive(ModelConfig(family="own")), 2, below=math.exp(-1))
    assert found.chance == pytest.approx(reverting_passage(1, 2), abs=0.015)


def test_a_users_categorical_family_counts_visits_far_briefer_than_a_step():
    found = curve(Flickering(ModelConfig(family="own")), 20, **{"is": "yes"})
    assert found.chance == pytest.approx(1 - math.exp(-0.1 * 20), abs=1e-3)


def test_a_users_family_that_takes_no_starting_belief_is_told_what_to_define():
    class Stubborn(Reverting):
        def start(self, key=0, beliefs=None):
            if beliefs:
                raise Conflict("no")
            return super().start()

    with pytest.raises(Invalid, match="needs a `first_passage`"):
        Stubborn(ModelConfig(family="own")).passage_bytes(EventConfig(variable="y", above=1, within=1))


def test_cutting_a_course_keeps_each_control_for_its_time():
    steps = [Step(1.5, during={"u": 1}, ts=11.5), Step(0.1, during={"u": 2}, ts=11.6), Step(2.4, ts=14)]
    pieces = cut(steps, evenly(steps, 4))
    assert [[(round(it.elapsed, 9), it.during.get("u"), it.ts) for it in piece] for piece in pieces] == [
        [(1, 1, 11)],
        [(0.5, 1, 11.5), (0.1, 2, 11.6), (0.4, None, 12)],
        [(1, None, 13)],
        [(1, None, 14)],
    ]
