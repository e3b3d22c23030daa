"""An edited model's beliefs, against an engine that had the new model all along."""

import math

import pytest
from pytest import approx

from tests.engine.rig import HMM, TABLE, T, on
from tests.service.edits.rig import ALARM, BAYES, afresh, alarms, belief
from tracker.engine.edits.layouts import layouts
from tracker.errors import TrackerError
from tracker.service import checkpoint

SHORT = {"window": 2, "window_time": 0}
MIXED = [(i, {"s": "hi" if i % 2 or i == 0 else "lo"}) for i in range(40)]
NUMBERS = [(i, {"x": 20 + math.sin(i)}) for i in range(40)]


def prior(p):
    return {"prior": {"no": 1 - p, "yes": p}}


def network(p):
    table = {f"ill={state}": row for state, row in TABLE.items()}
    nodes = {"ill": {"probs": p}, "s": {"states": ["lo", "hi"], "table": table}}
    return {"family": "network", "network": {"variables": nodes}}


def dynamic(p):
    nodes = network(p)["network"]["variables"] | {"ill": {"table": {"previous.ill=yes": 0.99, "else": 0.01}}}
    first = {"ill": {"probs": p}}
    return {"family": "dynamic_network", "period": 1, "first": first, "variables": nodes, "inputs": {"s": {}}}


def logit(p):
    inputs = {"s": {"states": ["lo", "hi"], "adds": [-1, 1]}}
    return {"family": "logit", "variable": "ill", "intercept": math.log(p / (1 - p)), "inputs": inputs}


def derived(p):
    inputs = BAYES["inputs"] | {"n": {"kind": "held", "poisson": {"no": 2, "yes": 3}}}
    return BAYES | prior(p) | {"inputs": inputs, "derived": {"n": {"count": "s", "over": 3}}}


def kalman(mean, kind="reverting"):
    own = {"timescale": 100} if kind == "reverting" else {"wander": 0.1, "per": 1}
    components = {
        "x": {"type": kind, "mean": mean, "sd": 2, **own},
        "lag": {"type": "follower", "follows": "x", "timescale": 5},
    }
    return {"family": "kalman", "components": components, "inputs": {"x": {"sd": 0.5}}}


def vitals(mean):
    x = {"mean": mean, "sd": 2, "timescale": 100}
    return {"family": "particle", "particles": 50, "vitals": {"x": x}, "inputs": {"x": {"sd": 0.5}}}


def ensemble(mean):
    return {"family": "ensemble", "members": {"a": kalman(mean), "b": kalman(mean, "level")}}


STATIC = {
    "bayes": lambda p: BAYES | prior(p),
    "naive_bayes": lambda p: BAYES | prior(p) | {"family": "naive_bayes"},
    "logit": logit,
    "network": network,
    "derived": derived,
}
TEMPORAL = {"hmm": lambda p: BAYES | HMM | prior(p), "dynamic_network": dynamic}


@pytest.mark.parametrize(
    ("family", "count"), [*((f, 3) for f in STATIC | TEMPORAL), *((f, 40) for f in STATIC)]
)
def test_a_corrected_prior_takes_effect_at_once(folder, family, count):
    old, new = ((STATIC | TEMPORAL)[family](p) | SHORT for p in (0.5, 0.01))
    folder.start(old)
    folder.read(*MIXED[:count])
    assert belief(folder.start(new)) == approx(afresh(new, *MIXED[:count]))
    late = (count - 1.5, {"s": "hi"})
    assert belief(folder.read(late)) == approx(afresh(new, *MIXED[:count], late))
    assert folder.start(new) == [] and not folder.restored.outdated


@pytest.mark.parametrize("count", [0, 3, 40])
@pytest.mark.parametrize("family", ["bayes", "logit", "network"])
def test_beliefs_given_by_a_reset_outlast_a_corrected_prior(folder, family, count):
    folder.start(STATIC[family](0.5) | SHORT)
    reset = {"command": "reset", "beliefs": {"ill": {"probs": {"no": 0.7, "yes": 0.3}}}}
    before = belief(folder.engine.command("m", "e", reset) + folder.read(*MIXED[:count]))
    assert belief(folder.start(STATIC[family](0.01) | SHORT)) == approx(before)


def test_a_state_that_the_old_prior_ruled_out_comes_back(folder):
    folder.start(BAYES | prior(0) | SHORT)
    assert belief(folder.read(*MIXED[:39], (39, {"s": "hi"}))) == 0
    assert 0.2 < belief(folder.start(BAYES | prior(0.5) | SHORT)) < 0.99


def test_facts_and_held_values_are_weighed_by_corrected_tables(folder):
    def model(p):
        table = TABLE | {"yes": {"lo": 1 - p, "hi": p}}
        return BAYES | SHORT | {"family": "naive_bayes", "inputs": {n: {"categorical": table} for n in "abs"}}

    folder.start(model(0.8))
    folder.engine.command("m", "e", {"command": "facts", "facts": {"a": "hi"}})
    folder.read((-1, {"b": "hi"}), *MIXED)
    assert belief(folder.start(model(0.6))) == approx(27 / 28)


def test_a_finding_that_the_new_tables_rule_out_is_a_conflict(folder):
    def model(p):
        nodes = network(0.5)["network"]["variables"] | {"old": {"probs": p}}
        return {"family": "network", "network": {"variables": nodes}, **SHORT}

    folder.start(model(0.5))
    folder.read((-1, {"old": "yes"}), *MIXED)
    events = folder.start(model(0))
    assert belief(events) == approx(0.8)
    assert [(each["kind"], each["inputs"]) for each in on("alarm", events)] == [("conflict", ["old"])]


@pytest.mark.parametrize("family", [kalman, vitals, ensemble])
def test_a_filter_starts_from_a_changed_mean_while_its_window_reaches_the_start(folder, family):
    folder.start(family(20))
    folder.read(*NUMBERS[:2])
    assert belief(folder.start(family(23))) == approx(afresh(family(23), *NUMBERS[:2]))


@pytest.mark.parametrize("mean", [21, 100])
def test_a_changed_mean_leaves_a_level_where_it_was(folder, mean):
    both = {"variables": {"lag": "lag"}, **SHORT}
    folder.start(kalman(20, "level") | both)
    before = belief(folder.read(*NUMBERS))
    assert belief(folder.start(kalman(mean, "level") | both)) == approx(before)


@pytest.mark.parametrize("family", [kalman, vitals, ensemble])
def test_a_filter_keeps_its_state_and_reverts_to_a_changed_mean(folder, family):
    folder.start(family(20) | SHORT)
    before = belief(folder.read(*NUMBERS))
    assert belief(folder.start(family(21) | SHORT)) == approx(before, abs=0.03)
    if family is not ensemble:
        assert belief(folder.read((1e5, {})))[0] == approx(21, abs=0.05)


@pytest.mark.parametrize("sd", [0, 3])
def test_a_corrected_bias_is_what_it_would_have_been_all_along(folder, sd):
    def model(bias):
        components = kalman(20)["components"] | {"b": {"type": "bias", "mean": bias, "sd": sd}}
        return (
            kalman(20)
            | SHORT
            | {"components": components, "inputs": {"x": {"measures": ["x", "b"], "sd": 0.5}}}
        )

    folder.start(model(0))
    folder.read(*NUMBERS)
    assert belief(folder.start(model(1))) == approx(afresh(model(1), *NUMBERS), abs=1e-6 if sd else 0.05)


@pytest.mark.parametrize("released", [False, True])
def test_added_components_take_their_prior_beside_the_stored_belief(folder, released, monkeypatch):
    old = kalman(20) | SHORT | {"variables": {"x": "x", "lag": "lag"}}
    (_, x), (_, lag) = old["components"].items()
    spare = {"type": "oscillation", "sd": 3, "period": 50, "timescale": 500}
    new = old | {
        "components": {"spare": spare, "x": x, "quick": lag | {"timescale": 0.001}, "lag": lag},
        "inputs": old["inputs"] | {"s": {"measures": "spare", "sd": 1}, "q": {"measures": "quick", "sd": 1}},
    }
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "layouts", format_1 if released else layouts)
        folder.start(old)
        folder.read(*NUMBERS)
        folder.start(old)
    folder.start(new)
    later = (40, {"s": 1, "q": 25})
    assert belief(folder.read(later)) == approx(afresh(new, *NUMBERS, later))


def test_a_component_cannot_change_its_scale_and_keep_its_state(folder):
    old = kalman(20)
    folder.start(old)
    folder.read(*NUMBERS)
    with pytest.raises(TrackerError, match="on a log scale"):
        folder.start(
            old | {"components": old["components"] | {"x": kalman(3)["components"]["x"] | {"log": True}}}
        )


def format_1(config):
    """Layouts as the first release wrote them."""
    old = {}
    for name, layout in layouts(config).items():
        old[name] = {
            key: text for key, text in layout.items() if key and not key.endswith(("means", "prior"))
        }
        for key in [key for key in layout if key.endswith("components")]:
            text = layout[key].replace("(follower)", "(follower about 0)")
            old[name][key] = text.replace("(level)", "(level about 20)").replace("ing)", "ing about 20)")
    return old


@pytest.mark.parametrize("family", [kalman, ensemble])
def test_a_store_of_format_1_takes_a_changed_mean_but_no_other_component(folder, family, monkeypatch):
    monkeypatch.setattr(checkpoint, "layouts", format_1)
    folder.start(family(20) | SHORT)
    before = belief(folder.read(*NUMBERS))
    assert folder.start(family(20) | SHORT) == []
    assert belief(folder.start(family(21) | SHORT)) == approx(before, abs=0.03)
    folder.crash()
    with pytest.raises(TrackerError, match="no longer fits"):
        folder.start(kalman(20, "level"))


def test_a_reset_in_a_store_of_format_1_is_recognised(folder, monkeypatch):
    folder.start(BAYES)
    reset = {"command": "reset", "beliefs": {"ill": {"probs": {"no": 0.7, "yes": 0.3}}}}
    folder.engine.command("m", "given", reset)
    folder.engine.runtimes["m"].entities["given"].started_from = None
    folder.read(MIXED[0])
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "layouts", format_1)
        folder.start(BAYES)
    events = folder.start(BAYES | prior(0.2))
    assert sorted(belief([event]) for event in events) == approx([0.3, 0.5])


@pytest.mark.parametrize(
    "edit", [prior(0.01), {"alarms": {"call": {"of": "ill.yes", "raise": 0.99}}}, {"alarms": {}}]
)
def test_an_alarm_that_an_edit_undoes_is_cleared_and_comes_back_with_it(folder, edit):
    folder.start(BAYES | ALARM)
    folder.read(MIXED[0])
    events = folder.start(BAYES | ALARM | edit)
    assert alarms(events) == [("beliefs/m/e/alarm", "call", False)]
    assert not on("posterior", events)[-1].get("alarms")
    events = folder.start(BAYES | ALARM)
    assert alarms(events) == [("beliefs/m/e/alarm", "call", True)]
    assert on("posterior", events)[-1]["alarms"] == {"call": "warning"}


def test_an_alarm_that_only_time_has_worn_down_outlasts_an_edit(folder):
    model = (
        BAYES | ALARM | {"family": "hmm", "rates": {"no": {"yes": 1e-4}, "yes": {"no": 1e-2}}} | prior(0.5)
    )
    folder.start(model)
    folder.engine.read("m", "e", {"ts": T, "s": "hi"}, T)
    shown = on("posterior", list(folder.engine.wait_until(T + 600)))[-1]
    events = folder.start(model | prior(0.55), at=T + 601)
    (posterior,) = on("posterior", events)
    assert belief(events) < 0.1 and posterior["alarms"] == {"call": "warning"} and not alarms(events)
    assert (posterior["predicted_for"], posterior["seq"]) == (shown["predicted_for"], shown["seq"] + 1)


@pytest.mark.parametrize("old", [{"urgent": 0.75}, {"severity": "warning"}])
def test_an_alarm_that_outlasts_an_edit_takes_a_severity_that_its_rule_still_has(folder, old):
    def model(rule):
        inputs = {"s": {"categorical": TABLE, "kind": "held", "expires": 10}, "o": {"categorical": even}}
        return BAYES | {"inputs": inputs, "alarms": {"call": ALARM["alarms"]["call"] | {"clear": 0.6} | rule}}

    even = {state: {"lo": 0.5, "hi": 0.5} for state in TABLE}
    folder.start(model(old))
    assert belief(folder.read((0, {"s": "hi"}), (20, {"o": "hi"}))) == approx(0.5)
    events = folder.start(model({"severity": "advisory"}))
    assert [(each["active"], each["severity"]) for each in on("alarm", events)] == [(True, "advisory")]
    assert on("posterior", events)[-1]["alarms"] == {"call": "advisory"}


def test_a_chained_model_follows_its_corrected_and_renamed_source(folder):
    def models(source, p, **more):
        fed = {"family": "logit", "variable": "risk"}
        fed["inputs"] = {"p": {"from": f"{source}.ill.yes", "kind": "sample", "at": [0, 1], "adds": [0, 1]}}
        return {"fed": fed, source: BAYES | prior(p) | more}

    folder.start(models=models("m", 0.5))
    folder.read(MIXED[0])
    events = folder.start(models=models("n", 0.2, renamed_from="m"))
    assert belief(events) == approx(1 / (1 + math.exp(-0.5)))
    assert belief(folder.read((0, {"s": "lo"}), model="n")) == approx(1 / (1 + math.exp(-0.2)))


@pytest.mark.parametrize("family", [{}, HMM])
def test_beliefs_outlast_a_first_derived_input(folder, family):
    old = BAYES | family | SHORT
    level = {"gaussian": {"no": {"mean": 0, "sd": 1}, "yes": {"mean": 1, "sd": 1}}}
    new = old | {"inputs": old["inputs"] | {"level": level}, "derived": {"level": {"mean": "x", "over": 5}}}
    folder.start(old)
    folder.read(*MIXED[:5])
    folder.start(new)
    assert belief(folder.read((9, {"x": -1}))) == approx(afresh(new, *MIXED[:5], (9, {"x": -1})))
