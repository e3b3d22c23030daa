"""The shipped checks catch families that are broken on purpose."""

import itertools
import math
import re

import numpy as np
import pytest

from tests.estimators.plugin.coins import Scale
from tracker.errors import TrackerError
from tracker.estimators import Estimator, Fitter, Gauge, Sample, Unsupported, normal_belief
from tracker.estimators.capabilities import SiteMap, Whereabouts
from tracker.estimators.checks import NonConforming, check_estimator
from tracker.estimators.wrapper import Wrapper

CONFIG = Scale.Config(family="scale", noise=0.5)
TICKS = itertools.count()


def in_place(self, state, step):
    state[:], log_likelihood = Scale.step(self, state, step)
    return state, log_likelihood


def drifting(self, state, step):
    return Scale.step(self, [state[0], state[1] + step.elapsed**2], step)


def keeping(extra):
    def step(self, state, step):
        moved, log_likelihood = Scale.step(self, state[:2], step)
        return [*moved, extra(state[2:])], log_likelihood

    return step


def weighing(noise=0.5, bias=0.0):
    def sample(self, steps, random):
        mass = random.normal(10, 2)
        return (Sample({"mass": mass}, {"grams": random.normal(mass + bias, noise)}) for _ in steps)

    return sample


BROKEN = {
    "gauge of nothing": ("declarations", {"gauges": lambda self: {"ounces": Gauge("mass", 1)}}),
    "infinite likelihood": ("valid_beliefs", {"step": lambda self, state, step: (state, -math.inf)}),
    "negative sd": ("valid_beliefs", {"summarise": lambda *_: {"beliefs": {"mass": normal_belief(0, -1)}}}),
    "array in a summary": (
        "valid_beliefs",
        {"summarise": lambda *a: Scale.summarise(*a) | {"x": np.ones(2)}},
    ),
    "ignored beliefs": ("starting_beliefs", {"start": lambda self, key=0, beliefs=None: [10.0, 4.0]}),
    "step in place": ("unchanged_states", {"step": in_place}),
    "hidden memory": ("repeatable_steps", {"step": keeping(lambda kept: next(TICKS))}),
    "object in a state": ("storable_states", {"step": keeping(lambda kept: object())}),
    "forgetful renewal": ("storable_states", {"renew": lambda self, state: self.start()}),
    "growing state": ("bounded_states", {"step": keeping(lambda kept: [*(kept[0] if kept else ()), 1.0])}),
    "undeclared time": ("elapsed_time", {"step": drifting}),
    "time that does not add up": ("elapsed_time", {"step": drifting, "temporal": True}),
    "density for probability": ("probabilities", {"probability": lambda *_: 0.8}),
    "a half for any range": ("probabilities", {"probability": lambda *_: 0.5}),
    "no number for probability": ("probabilities", {"probability": lambda *_: math.nan}),
    "no number to start from": (
        "starting_beliefs",
        {
            "start": lambda self, key=0, beliefs=None: [
                math.nan if beliefs else 10.0,
                0.01 if beliefs else 4.0,
            ]
        },
    ),
    "renewal in place": ("unchanged_states", {"renew": lambda self, state: state.reverse() or state}),
    "ranking in place": ("ranking", {"predict_readings": lambda self, state, *_: state.clear() or {}}),
    "misspelt option": ("fitting", {"fitter": Fitter(print, ["lable"])}),
    "missing fitter": ("fitting", {"fitter": Fitter("absent_module:fit")}),
    "smoother of the prior": (
        "smoothing",
        {"smooth": lambda _, s: [{"mass": normal_belief(10, 2)}] * len(s)},
    ),
    "overconfident filter": ("calibration", {"sample": weighing(noise=1.2)}),
    "underconfident filter": ("calibration", {"sample": weighing(noise=0.1)}),
    "biased filter": ("calibration", {"sample": weighing(bias=0.15)}),
    "truth of something else": (
        "sampling",
        {"sample": lambda _, steps, r: (Sample({"size": 10}, {"grams": 10}) for _ in steps)},
    ),
    "unreadable samples": (
        "sampling",
        {"sample": lambda _, steps, r: (Sample({"mass": 10}, {"grams": "heavy"}) for _ in steps)},
    ),
    "unknown input ranked": ("ranking", {"predict_readings": lambda *_: {"ounces": Gauge("mass", 1)}}),
    "map without a pose": (
        "drawing",
        {
            "site_maps": lambda self: {"": lambda: SiteMap({})},
            "locate": lambda *_: Whereabouts("", np.zeros((2, 1)), np.zeros(1), np.zeros(2)),
        },
    ),
}


def broken_rules(model):
    with pytest.raises(NonConforming, match="the scale family breaks") as caught:
        check_estimator(model, [{"grams": 11.0}, {"grams": 12.0}])
    return re.findall(r"^- (\w+): .+\n  But .+", str(caught.value), re.MULTILINE)


@pytest.mark.parametrize(("rule", "changes"), BROKEN.values(), ids=BROKEN)
def test_a_broken_family_is_told_the_rule(rule, changes):
    assert rule in broken_rules(type("Broken", (Scale,), changes)(CONFIG))


def test_the_family_that_they_are_made_from_passes():
    assert "sampling" in check_estimator(Scale(CONFIG), [{"grams": 11.0}, {"grams": 12.0}])


@pytest.mark.parametrize("hiding", [{}, {"scratch_bytes": lambda self: 0}])
def test_a_wrapper_may_not_hide_its_members_cost(hiding):
    class Plain(Wrapper):
        def start(self, key=0, beliefs=None):
            return [self.members[0].start(key, beliefs)]

        def step(self, state, step):
            moved, log_likelihood = self.members[0].step(state[0], step)
            return [moved], log_likelihood

    member = type("Costly", (Scale,), {"scratch_bytes": lambda self: 1000})(CONFIG)
    wrapper = type("Hiding", (Plain,), hiding)(CONFIG, [member])
    if hiding:
        assert broken_rules(wrapper) == ["declared_cost"]
    else:
        assert "fit" not in wrapper.capabilities, "`tracker fit` would find no fitter"
        assert check_estimator(wrapper) == [name for name in check_estimator(member) if name != "fitting"]


def test_a_model_that_cannot_sample_needs_readings():
    with pytest.raises(Unsupported, match="the scale family cannot be simulated"):
        check_estimator(type("Silent", (Scale,), {"sample": Estimator.sample})(CONFIG))
    with pytest.raises(TrackerError, match="draws no readings of its own"):
        check_estimator({"family": "logit", "variable": "ill", "inputs": {"x": {"at": [0], "adds": [1]}}})


def test_a_cautious_model_may_be_too_unsure_but_never_too_sure():
    unsure, sure = (type("Off", (Scale,), {"sample": weighing(noise)})(CONFIG) for noise in (0.1, 1.2))
    assert "calibration" in check_estimator(unsure, cautious=True)
    with pytest.raises(NonConforming, match=r"mass was in its 90% interval for \d+ of 200 entities"):
        check_estimator(sure, cautious=True)


def test_readings_that_name_no_input_are_refused():
    with pytest.raises(TrackerError, match=r"no reading names an input \(grams\)"):
        check_estimator(Scale(CONFIG), [{"gram": 11.0}])


def test_a_draw_outside_an_inputs_valid_range_is_no_fault():
    sensor = {"min": -2, "max": 2, "gaussian": {"no": {"mean": 0, "sd": 1}, "yes": {"mean": 1, "sd": 1}}}
    model = {"family": "bayes", "variable": "ill", "states": ["no", "yes"], "inputs": {"x": sensor}}
    assert "sampling" in check_estimator(model)


@pytest.mark.parametrize("sign", [1, -1])
def test_by_default_a_spread_that_lies_beyond_the_quantiles_is_not_ruled_out(sign):
    """A count that is 1 with a chance of 4%, and else 0."""
    belief = {"mean": 0.04 * sign, "sd": 0.196, "quantiles": dict.fromkeys(("0.05", "0.5", "0.95"), 0.0)}
    model = type("Rare", (Scale,), {"summarise": lambda *_: {"beliefs": {"mass": belief}}})(CONFIG)
    assert 0.005 < model.probability(None, "mass", *sorted((0.5 * sign, math.inf * sign))) <= 0.05
    assert model.probability(None, "mass", -math.inf, math.inf) == 1
