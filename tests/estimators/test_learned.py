import json
import math

import numpy as np
import pytest
from pydantic import TypeAdapter
from scipy.linalg import expm
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression

from tracker.config.derived import Feature
from tracker.engine import Config, Engine
from tracker.estimators import Step, build_estimator
from tracker.estimators.learned.features import WindowFeatures
from tracker.learning.changes import without_repeats

T = 1_772_442_900.0
CLASSIFIER = {
    "family": "naive_bayes",
    "variable": "v",
    "states": ["no", "yes"],
    "inputs": {"score": {"evidence": "classifier"}},
}


def trees(features=("x",), classes=("no", "yes"), **more):
    """The log-odds, or the mean, is the sum of the features."""
    outputs = 1 if classes else 2
    lines = [[place, -1e9, 1e9, 0, [1, 0][:outputs]] for place in range(len(features))]
    file = {"format": 1, "features": features, "classes": classes, "base": [0] * outputs, "lines": lines}
    return json.dumps(file | {"trees": []} | more)


def posteriors(model, *readings):
    engine = Engine(Config.model_validate({"models": {"m": model}}))
    return [engine.read("m", "a", {"ts": T + ts, **values})[0].payload for ts, values in readings]


def chance(model, *readings):
    return posteriors(model, *readings)[-1]["beliefs"]["v"]["probs"]["yes"]


def test_a_table_and_a_stream_give_the_same_features():
    specs = [
        {"mean": "x", "fade": 5},
        {"time_mean": "door", "is": "b", "fade": 9},
        {"difference": [{"since": "door"}, {"elapsed": "latest"}]},
        {"elapsed": "first"},
        {"clock": 20},
    ]
    features = WindowFeatures(TypeAdapter(list[Feature]).validate_python(specs), {"x": (), "door": "abc"})
    random = np.random.default_rng(0)
    times, entities = T + np.cumsum(random.integers(1, 5, 80)), np.arange(80) // 40
    x, door = np.where(random.random((2, 80)) < 0.6, np.nan, random.integers(3, size=(2, 80)))
    x[:3] = door[:3] = np.nan
    door = without_repeats(door, entities)
    table, silences = features.rows({"x": x, "door": door}, times, entities, np.arange(80))
    memory = None
    for row in range(80):
        memory = memory if row % 40 else None
        fresh = [("door", "abc"[int(door[row])])] if door[row] >= 0 else []
        fresh += [("x", x[row])] if x[row] >= 0 else []
        memory, found, silence = features.step(
            memory, times[row] - times[row - 1] if row % 40 else 0, fresh, times[row]
        )
        np.testing.assert_allclose(silence, silences[row])
        if silence >= 0:
            np.testing.assert_allclose(found[0], table[row], atol=1e-12)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (CLASSIFIER, expit(1.5)),
        (
            {"family": "logit", "variable": "v", "inputs": {"score": {"at": [-9, 9], "adds": [-18, 18]}}},
            expit(3),
        ),
        (CLASSIFIER | {"inputs": {"score": {"bernoulli": {"no": 0.1, "yes": 0.9}}}}, 0.9),
        (
            {
                "family": "network",
                "network": {"variables": {"v": {"probs": 0.5}}},
                "inputs": {"score": {"node": "v", "evidence": "classifier"}},
            },
            expit(1.5),
        ),
    ],
)
def test_any_family_takes_a_classifier_in_the_form_of_its_input(model, expected):
    learned = {"learned": {"score": {"trees": trees([{"mean": "x"}])}}}
    assert chance(model | learned, (0, {"x": 1}), (1, {"x": 2})) == pytest.approx(expected)


def test_a_regressor_is_a_sensor_of_a_kalman_filter():
    plain = {
        "family": "kalman",
        "components": {"level": {"type": "level", "sd": 9, "wander": 0.1, "per": 1}},
        "inputs": {"y": {"measures": "level", "sd": 1}},
    }
    learned = plain | {"learned": {"y": {"trees": trees(["a", "b"], ())}}}
    found = posteriors(learned, (0, {"a": 1, "b": 2}), (5, {"b": 3}))[-1]
    assert found["beliefs"] == posteriors(plain, (0, {"y": 3}), (5, {"y": 4}))[-1]["beliefs"]


def test_classes_are_matched_to_states_by_name():
    model = CLASSIFIER | {"learned": {"score": {"trees": trees(classes=["On", "Off"])}}}
    assert chance(model, (0, {"x": 1})) == pytest.approx(expit(-1))


@pytest.mark.parametrize(
    ("trained", "now", "reading", "position"),
    [
        (["shut", "open"], ["open", "shut"], "open", 1),
        (["shut", "open"], ["ajar", "open", "shut"], "ajar", 0),
        ([], ["3", "2"], "2", 2),
        (["10", "20"], [], 20, 1),
    ],
)
def test_trees_take_a_source_as_they_did_in_training(trained, now, reading, position):
    sensor = {"trees": trees(states={"x": trained}), "inputs": {"x": {"states": now}}}
    assert chance(CLASSIFIER | {"learned": {"score": sensor}}, (0, {"x": reading})) == pytest.approx(
        expit(position)
    )


def test_a_sensor_with_no_valid_answer_is_suspect():
    score = {"gaussian": {"no": {"mean": 0, "sd": 1}, "yes": {"mean": 1, "sd": 1}}, "max": 5}
    model = CLASSIFIER | {"inputs": {"score": score}, "learned": {"score": {"trees": trees()}}}
    assert [each["status"] for each in posteriors(model, (0, {"x": 6}), (1, {"x": 1}))] == ["suspect", "ok"]


def test_a_held_source_counts_from_its_change_and_explanations_name_the_sources():
    sensor = {
        "trees": trees([{"since": "door"}, "x"]),
        "inputs": {"door": {"kind": "held", "states": ["shut", "open"]}},
    }
    model = CLASSIFIER | {"learned": {"score": sensor}, "explain": True}
    last = posteriors(model, (0, {"door": "open"}), (1, {"door": "open"}), (2, {"x": -0.5}))[-1]
    assert last["beliefs"]["v"]["probs"]["yes"] == pytest.approx(expit(1.5))
    weights = {
        each["input"]: each["given_others"]["likelihood_ratio"]
        for each in last["explanation"]["v"]["findings"]
    }
    assert weights == pytest.approx({"door": math.exp(2), "x": math.exp(-0.5)})


def test_a_score_lapses_when_its_sources_fall_silent():
    inputs = {"score": {"evidence": "classifier", "expires": 10}}
    model = CLASSIFIER | {"inputs": inputs, "learned": {"score": {"trees": trees()}}}
    built = build_estimator(model)
    state = built.step(built.start(), Step(0, [("x", 2.0)]))[0]
    found = [
        built.summarise(built.step(state, Step(wait))[0])["beliefs"]["v"]["probs"]["yes"] for wait in (9, 11)
    ]
    assert found == pytest.approx([expit(2), 0.5])


def test_a_reading_beyond_all_in_training_is_suspect():
    model = CLASSIFIER | {"learned": {"score": {"trees": trees(familiar={"x": [0, 2]})}}}
    found = posteriors(model, (0, {"x": 1}), (1, {"x": 2.5}), (2, {"x": 1.5}))
    assert [each["status"] for each in found] == ["ok", "suspect", "ok"]
    assert found[1]["health"]["suspect"]["x"].startswith("unfamiliar: 2.5")


def test_a_second_opinion_moves_no_belief_but_disputes_a_sure_one():
    model = CLASSIFIER | {"learned": {"other": {"trees": trees(), "checks": "v"}}}
    readings = ({"score": 0.999, "x": 3}, {"x": 1}, {"score": 0.9})
    found = posteriors(model, *enumerate(readings))
    assert [each["beliefs"]["v"]["probs"]["yes"] for each in found] == pytest.approx([0.999, 0.999, 0.9])
    assert [each["status"] for each in found] == ["ok", "suspect", "ok"]


def test_a_held_score_enters_the_chain_at_the_pace_of_its_correlation_time():
    score = {"evidence": "classifier", "correlation_time": 20, "weight": 0.5}
    model = CLASSIFIER | {
        "family": "hmm",
        "rates": {"no": {"yes": 0.01}, "yes": {"no": 0.01}},
        "inputs": {"score": score},
    }
    chain = np.full(2, 0.5) @ expm(
        30 * (np.array([[-0.01, 0.01], [0.01, -0.01]]) + np.diag(0.5 * np.log([0.1, 0.9]) / 20))
    )
    joint = chain * np.sqrt([0.7, 0.3])
    assert chance(model, (0, {"score": 0.9}), (30, {"score": 0.3})) == pytest.approx(joint[1] / joint.sum())


def test_stored_states_outlast_a_new_sensor_and_new_features():
    old = {"family": "logit", "variable": "v", "inputs": {"x": {"at": [-9, 9], "adds": [-9, 9]}}}
    model = build_estimator(old)
    state = model.step(model.start(), Step(0, [("x", 1.0)]))[0]
    for features in (["y"], [{"mean": "y"}, {"max": "y"}]):
        inputs = {"score": old["inputs"]["x"]} | old["inputs"]
        stored, model = (
            model.layout(),
            build_estimator(old | {"inputs": inputs, "learned": {"score": {"trees": trees(features)}}}),
        )
        assert {
            key for key, text in model.restate(stored).items() if model.layout()[key] != text
        } <= model.renewable
        state = model.step(model.rebase(state, stored, None), Step(1, [("y", 0.25)]))[0]
        assert model.summarise(state)["beliefs"]["v"]["probs"]["yes"] == pytest.approx(
            expit(1 + len(features) / 4)
        )


@pytest.mark.parametrize(
    ("sensor", "message"),
    [
        ({"trees": "{"}, "not trees from"),
        ({"trees": trees(base=[0, 0])}, "outputs do not suit"),
        ({"trees": trees([{"median": "x"}])}, "feature .* is wrong"),
        ({"trees": trees([{"clock": "1d"}])}, "no feature is made of a reading"),
        ({"trees": trees([{"latest": "x", "is": "on"}])}, "has no state 'on'"),
        ({"trees": trees(["score"])}, "itself worked out"),
        ({"trees": trees(classes=["cat", "dog"])}, "its classes are cat, dog"),
        ({"trees": trees(classes=())}, "gives a number"),
        ({"trees": trees(), "logits": True}, "this is for `onnx`"),
        ({"onnx": __file__}, "no ONNX model|'onnx' extra"),
    ],
)
def test_a_faulty_sensor_is_refused_with_its_cause(sensor, message):
    with pytest.raises(ValueError, match=message):
        build_estimator(CLASSIFIER | {"learned": {"score": sensor}})


def test_an_empty_file_of_trees_is_refused(tmp_path):
    (tmp_path / "trees.json").touch()
    with pytest.raises(ValueError, match="is empty"):
        build_estimator(CLASSIFIER | {"learned": {"score": {"trees": tmp_path / "trees.json"}}})


@pytest.fixture
def exported(tmp_path):
    """Fits one of scikit-learn's models to two features, and converts it as a user would."""
    to_onnx = pytest.importorskip("skl2onnx").to_onnx
    rows = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)

    def export(model, truth, **options):
        model.fit(rows, truth(rows[:, 0] - rows[:, 1] + np.sin(99 * rows[:, 0])))
        (tmp_path / "m.onnx").write_bytes(to_onnx(model, rows[:1], **options).SerializeToString())
        return {"onnx": tmp_path / "m.onnx", "features": ["a", {"mean": "b", "over": 10}]}

    return export


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"options": {"zipmap": False}}])
@pytest.mark.parametrize(
    "own", [LogisticRegression(), RandomForestClassifier(5, max_depth=2, random_state=0)]
)
def test_an_onnx_classifier_runs_on_the_readings_once_it_has_them_all(exported, own, options):
    model = CLASSIFIER | {"learned": {"score": exported(own, lambda y: (y > 0).astype(int), **options)}}
    found = posteriors(model, (0, {"a": 0.5}), (1, {"b": 1}), (2, {"b": -0.6}))
    assert [each["status"] for each in found] == ["suspect", "ok", "ok"] and "b" in found[0]["health"][
        "suspect"
    ]
    expected = [0.5, *own.predict_proba([[0.5, 1], [0.5, 0.2]])[:, 1]]
    assert [each["beliefs"]["v"]["probs"]["yes"] for each in found] == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_onnx_classes_are_never_taken_in_the_wrong_order(exported):
    bare, reading = {"options": {"zipmap": False}}, (0, {"a": 3, "b": 0})
    sensor = exported(LogisticRegression(), lambda y: (y > 0).astype(int), **bare)
    assert chance(CLASSIFIER | {"states": ["yes", "no"], "learned": {"score": sensor}}, reading) > 0.9
    sensor = exported(LogisticRegression(), lambda y: np.where(y > 0, "ill", "well"), **bare)
    with pytest.raises(ValueError, match="do not say which is which"):
        build_estimator(CLASSIFIER | {"states": ["well", "ill"], "learned": {"score": sensor}})


@pytest.mark.slow
def test_onnx_classes_go_by_name_and_a_regressor_gives_an_estimate(exported):
    own = LogisticRegression()
    sensor = exported(own, lambda y: np.where(y > 0, "ill", "well"))
    model = CLASSIFIER | {"states": ["well", "ill"], "learned": {"score": sensor}}
    (found,) = posteriors(model, (0, {"a": 1, "b": 0}))
    assert found["beliefs"]["v"]["probs"]["ill"] == pytest.approx(own.predict_proba([[1, 0]])[0, 0], abs=1e-5)
    with pytest.raises(ValueError, match="takes 2 numbers, and 1 are listed"):
        build_estimator(model | {"learned": {"score": sensor | {"features": ["a"]}}})

    sensor = exported(own := LinearRegression(), lambda y: y)
    model = {
        "family": "regression",
        "variable": "v",
        "prior": {"mean": 0, "sd": 2},
        "inputs": {"e": {"sd": 0.7}},
    }
    (found,) = posteriors(model | {"learned": {"e": sensor}}, (0, {"a": 1, "b": 0}))
    assert found["beliefs"]["v"]["mean"] == pytest.approx(own.predict([[1, 0]])[0], abs=1e-5)
