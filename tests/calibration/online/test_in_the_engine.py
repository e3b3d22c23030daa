"""What labels teach reaches every output, and survives restarts, crashes and edits."""

import json
import math
from copy import deepcopy
from functools import cache
from random import Random

import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError
from pytest import approx
from scipy.stats import norm

from tests.engine.partitioned import Cluster
from tests.engine.rig import INPUTS, T, chance, make, on, send
from tests.schemas.test_event_schemas import checked
from tests.service.edits.rig import Folder
from tracker.engine import Config, Engine, Message
from tracker.engine.tabulation import Tabulation
from tracker.report.scores import score_rows
from tracker.service.metrics import EngineCollector

LEARN = {"calibration": {"learn": True}}
SENSOR = {"inputs": {name: INPUTS[name] for name in ("x", "s", "held")}}
RATE = 0.001
WATCHED = {
    **LEARN,
    **SENSOR,
    "family": "hmm",
    "rates": {"no": {"yes": RATE}, "yes": {"no": RATE}},
    "forecast": [300],
    "events": {
        "sick": {"variable": "ill", "is": "yes"},
        "soon": {"variable": "ill", "is": "yes", "within": 300},
    },
    "alarms": {"unwell": {"of": "ill.yes", "raise": 0.8}},
}
LEVEL = {
    **LEARN,
    "family": "kalman",
    "components": {"level": {"type": "level", "mean": 0, "sd": 10, "wander": 0.05, "per": 1}},
    "inputs": {"x": {"measures": "level", "sd": 1}},
    "forecast": [300],
    "events": {
        "high": {"variable": "level", "above": 6},
        "later": {"variable": "level", "above": 6, "in": 300},
        "soon": {"variable": "level", "above": 6, "within": 300},
    },
}


def cases(numbers, reversed_=True):
    """The model takes a high `x` for illness, but the sensor is in backwards."""
    for i in numbers:
        random = Random(i)
        ill = random.random() < 0.5
        x = (3 * ill - 1) + random.gauss(0, 0.7)
        yield (
            f"e{i}",
            {"ts": T + i, "x": 1 - x if reversed_ else x},
            {"ts": T + i, "ill": "yes" if ill else "no"},
        )


def teach(engine, numbers, reversed_=True):
    events = []
    for entity, reading, label in cases(numbers, reversed_):
        events += send(engine, reading, entity=entity) + send(engine, label, kind="labels", entity=entity)
    return events


def copy_of(engine, config=None):
    runtime = engine.runtimes["m"]
    other = Engine(config or engine.config, lambda _: deepcopy(runtime.scorer.history))
    other.runtimes["m"].load_shared(runtime.dump_shared())
    return other


@cache
def _taught():
    engine = make(**WATCHED)
    return engine, teach(engine, range(200))


@pytest.fixture
def taught():
    return copy_of(_taught()[0])


def learning(engine):
    return engine.runtimes["m"].scorer.report()["variables"]["ill"]["learning"]


def test_a_takeover_is_announced_and_each_posterior_names_its_revision():
    engine, events = _taught()
    checked(events)
    (news,) = [each for each in on("drift", events) if "revision" in each]
    assert news["replaces"] is None and news["revision"] == learning(engine)["live"]["revision"]
    named = [posterior["beliefs"]["ill"].get("revision") for posterior in on("posterior", events)]
    assert named == [None] * 160 + [news["revision"]] * 40
    assert on("calibration", events)[-1]["variables"]["ill"]["learning"]["takeovers"] == 1


def test_the_live_revision_is_scored_as_it_was_published():
    engine, events = _taught()
    beliefs = [posterior["beliefs"]["ill"] for posterior in on("posterior", events)][160:192]
    pairs = list(zip(beliefs, (label["ill"] for *_, label in cases(range(160, 192))), strict=True))
    live = learning(engine)["live"]
    for key, part in (("loss", "probs"), ("base_loss", "raw")):
        assert live[key] == approx(np.mean([-math.log(belief[part][truth]) for belief, truth in pairs]))
    assert live["count"] == 32 and live["loss"] < 0.2 < 1 < live["base_loss"]


def test_events_forecasts_alarms_and_queries_agree_with_the_revised_belief(taught):
    events = send(taught, {"ts": T, "x": -1})
    (posterior,), now = on("posterior", events), chance(events)
    assert now > 0.9 > 0.3 > posterior["beliefs"]["ill"]["raw"]["yes"]
    assert posterior["events"]["sick"] == now and posterior["alarms"].keys() == {"unwell"}
    ahead = posterior["forecast"]["300"]["ill"]["probs"]["yes"]
    assert ahead == approx(0.5 + (now - 0.5) * math.exp(-2 * RATE * 300))
    assert posterior["events"]["soon"] == approx(1 - (1 - now) * math.exp(-RATE * 300))

    query = {"command": "query", "readings": {"x": -1}, "ts": T, "explain": "ill.yes"}
    (reply,) = on("reply", send(taught, query, kind="commands", entity="other"))
    assert reply["what_if"]["beliefs"] == posterior["beliefs"]
    explained = reply["explanation"]["ill.yes"]
    assert explained["posterior"] == now and explained["findings"][0]["alone"]["decibans"] > 5
    (reply,) = on("reply", send(taught, {"command": "query", "without": ["x"]}, kind="commands"))
    assert reply["what_if"]["beliefs"]["ill"]["probs"]["yes"] == approx(explained["prior"])


def test_a_late_reading_gives_the_belief_that_order_would_have(taught):
    readings = [{"ts": T, "x": 2}, {"ts": T + 1, "x": -1}, {"ts": T + 2, "s": "hi"}]
    in_order = [chance(send(taught, each, entity="a")) for each in readings]
    assert [chance(send(taught, each, entity="b")) for each in readings[::-1]][-1] == in_order[-1]


def test_a_reading_that_has_gone_stale_no_longer_counts(taught):
    send(taught, {"ts": T, "x": -1})
    beliefs = [
        on("reply", send(taught, {"command": "query", "in": ahead}, kind="commands"))[0]["what_if"]["beliefs"]
        for ahead in (60, 86_400)
    ]
    assert beliefs[0]["ill"]["probs"]["yes"] > 0.9
    assert beliefs[1]["ill"]["probs"]["yes"] == approx(0.5, abs=0.25)


def test_a_revision_is_withdrawn_once_the_base_model_is_better(taught):
    live = learning(taught)["live"]["revision"]
    events = teach(taught, range(200, 270), reversed_=False)
    assert [(it["replaces"], it["revision"]) for it in on("drift", events) if "revision" in it] == [
        (live, None)
    ]
    assert on("posterior", events)[-1]["beliefs"]["ill"].keys() == {"probs"}


def test_metrics_and_the_report_show_both_scores():
    engine, _ = _taught()
    live = learning(engine)["live"]
    samples = {
        (sample.name, sample.labels.get("of") or sample.labels.get("revision")): sample.value
        for family in EngineCollector(lambda: [engine]).collect()
        for sample in family.samples
    }
    assert samples["tracker_learning_revision", live["revision"]] == 1
    assert samples["tracker_learning_live_loss", "base"] == live["base_loss"]
    assert live["revision"] in str(score_rows([engine.calibration_events()[0].payload], "ill"))


def test_a_number_is_moved_along_with_its_events_and_forecasts():
    engine, random = Engine(Config.model_validate({"models": {"m": LEVEL}})), Random(0)
    for i in range(200):
        truth = random.gauss(0, 10)
        send(engine, {"ts": T, "x": truth - 5 + random.gauss(0, 1)}, entity=f"e{i}")
        send(engine, {"ts": T, "level": truth}, kind="labels", entity=f"e{i}")
    checked(events := send(engine, {"ts": T, "x": 0}))
    (posterior,) = on("posterior", events)
    now, ahead = posterior["beliefs"]["level"], posterior["forecast"]["300"]["level"]
    assert (now["raw"]["mean"], now["mean"], now["sd"]) == approx((0, 5, 1), abs=0.3)
    assert (ahead["mean"], ahead["sd"] ** 2) == approx((now["mean"], now["sd"] ** 2 + 300 * 0.05**2))
    assert posterior["events"]["high"] == approx(norm.sf(6, now["mean"], now["sd"]))
    assert posterior["events"]["later"] == approx(norm.sf(6, ahead["mean"], ahead["sd"]))
    # The reflection principle, for a walk that starts below the bound.
    starts = norm.ppf((np.arange(2000) + 0.5) / 2000, now["mean"], now["sd"])
    reached = np.minimum(1, 2 * norm.sf(6, starts, 0.05 * math.sqrt(300))).mean()
    assert posterior["events"]["soon"] == approx(reached, abs=0.04)


def test_intervals_widen_while_a_revision_of_a_number_misses():
    engine, random, beliefs = Engine(Config.model_validate({"models": {"m": LEVEL}})), Random(0), []
    for i in range(193):
        beliefs.append(
            on("posterior", send(engine, {"ts": T, "x": 0}, entity=f"e{i}"))[0]["beliefs"]["level"]
        )
        send(
            engine, {"ts": T, "level": random.gauss(20 if i < 160 else 25, 1)}, kind="labels", entity=f"e{i}"
        )
    before, after = beliefs[-2:]
    assert (after["revision"], after["mean"]) == (before["revision"], before["mean"])
    assert after["sd"] > 1.8 * before["sd"]


def test_an_input_that_the_model_ignores_raises_and_clears_an_alarm_once_it_is_learnt():
    engine = make(**WATCHED | {"inputs": {"x": INPUTS["x"] | {"weight": 0}}})
    teach(engine, range(200))
    notices = [it for i, x in enumerate((-1, 2)) for it in on("alarm", send(engine, {"ts": T + i, "x": x}))]
    assert [notice["active"] for notice in notices] == [True, False]


def test_labels_that_all_name_one_state_do_not_silence_the_model():
    engine = make(**LEARN, **SENSOR)
    for i in range(200):
        send(engine, {"ts": T, "x": -1}, entity=f"e{i}")
        send(engine, {"ts": T, "ill": "no"}, kind="labels", entity=f"e{i}")
    assert chance(send(engine, {"x": 5})) == approx(1 / (1 + math.exp(-4.5)))


def test_a_derived_value_is_learnt_from():
    model = {"family": "logit", "variable": "ill", "derived": {"first": {"max": "x"}}, **LEARN}
    engine = Engine(Config.model_validate({"models": {"m": model}}))
    for entity, reading, label in cases(range(200)):
        send(engine, [reading | {"ts": reading["ts"] - 1}, {"ts": reading["ts"], "x": -9}], entity=entity)
        send(engine, label, kind="labels", entity=entity)
    assert chance(send(engine, [{"ts": T, "x": -1}, {"ts": T + 1, "x": -9}])) > 0.9


def test_a_posterior_that_is_held_back_is_learnt_from_with_its_own_inputs():
    engine = make(**LEARN, **SENSOR, publishing={"min_interval": 60})
    for entity, reading, label in cases(range(200)):
        send(engine, {"ts": reading["ts"] - 1, "s": "hi"}, entity=entity)
        assert not on("posterior", send(engine, reading, entity=entity))
        send(engine, label, kind="labels", entity=entity)
    assert chance(send(engine, [{"ts": T, "s": "hi"}, {"ts": T + 1, "x": -1}])) > 0.9


def test_new_words_are_learnt(tmp_path):
    vocabulary = tmp_path / "words.json"
    vocabulary.write_text(json.dumps({"states": ["no", "yes"], "counts": {"hello": [1, 1]}}))
    engine = make(**LEARN, family="naive_bayes", inputs={"text": {"words": {"vocabulary": str(vocabulary)}}})
    for i in range(200):
        send(engine, {"ts": T, "text": f"hello {'fever' if i % 2 else 'happy'} {i % 7}"}, entity=f"e{i}")
        send(engine, {"ts": T, "ill": "yes" if i % 2 else "no"}, kind="labels", entity=f"e{i}")
    assert chance(send(engine, {"text": "a FEVER"})) > 0.9 > 0.1 > chance(send(engine, {"text": "so happy"}))


@pytest.mark.slow
def test_partitions_that_crash_repeat_their_events_and_all_get_the_revision():
    cluster, random = Cluster(make(**LEARN, **SENSOR).config, 3), Random(1)
    records = [
        Message(f"{kind}/m/{entity}", json.dumps(payload).encode(), reading["ts"])
        for entity, reading, label in cases(range(230))
        for kind, payload in (("sensors", reading), ("labels", label))
    ]
    cluster.scramble(records, random)
    (news,) = [each for each in on("drift", cluster.events) if "revision" in each]
    beliefs = [
        on("posterior", send(cluster, {"x": -1}, T + 300, entity=f"p{i}"))[0]["beliefs"] for i in range(9)
    ]
    assert beliefs[0]["ill"]["revision"] == news["revision"] and beliefs == beliefs[:1] * 9


def test_a_restart_in_mid_trial_changes_nothing():
    engine = make(**WATCHED)
    teach(engine, range(140))
    restarted = copy_of(engine)
    assert teach(restarted, range(140, 200)) == teach(engine, range(140, 200))


@pytest.mark.parametrize(
    ("edit", "kept"),
    [
        ({"inputs": dict(reversed(SENSOR["inputs"].items())), "window": 8}, True),
        ({"calibration": {"learn": True, "recalibrate": True}}, True),
        ({"calibration": {}}, False),
        ({"rates": {"no": {"yes": 0.1}, "yes": {"no": 0.1}}}, False),
    ],
)
def test_a_revision_lasts_until_the_model_believes_otherwise_or_stops_learning(taught, edit, kept):
    edited = copy_of(taught, make(**WATCHED | edit).config)
    before, after = (on("posterior", send(it, {"ts": T, "x": -1}))[0]["beliefs"] for it in (taught, edited))
    assert after == before if kept else "raw" not in after["ill"]


def test_learning_can_be_turned_on_and_off_over_a_store(tmp_path):
    folder, model = (
        Folder(tmp_path),
        {"family": "bayes", "variable": "ill", "states": ["no", "yes"], **SENSOR},
    )
    folder.start(model)
    version = on("posterior", send(folder.engine, {"ts": T, "x": -1}))[0]["version"]
    folder.start(model | LEARN)
    send(folder.engine, {"ts": T, "ill": "yes"}, kind="labels")  # Its posterior kept no features.
    teach(folder.engine, range(200))
    folder.start(model | LEARN)
    assert chance(send(folder.engine, {"ts": T, "x": -1}, entity="new")) > 0.9
    republished = on("posterior", folder.start(model))
    assert len(republished) == 202 and {it["version"] for it in republished} == {version}
    assert not any("raw" in it["beliefs"]["ill"] for it in republished)


def test_a_table_is_learnt_from_as_it_is_replayed(tmp_path):
    rows = [
        {"entity": who, "time": it["ts"], "x": it["x"], "ill": label["ill"]}
        for who, it, label in cases(range(200))
    ]
    pl.DataFrame(rows).write_csv(tmp_path / "in.csv")
    Tabulation(make(**WATCHED).config).write(tmp_path / "in.csv", tmp_path / "out.csv")
    said = [it["beliefs"]["ill"]["probs"]["yes"] for it in on("posterior", _taught()[1])]
    assert pl.read_csv(tmp_path / "out.csv")["ill.yes"].to_list() == approx(said)


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"calibration": {"learn": True, "variables": []}}, "nothing to learn"),
        ({"inputs": {f"x{i}": INPUTS["x"] for i in range(513)}}, "1,026 numbers, and at most 1,024"),
    ],
)
def test_what_cannot_be_learnt_is_refused_with_the_cause(settings, problem):
    with pytest.raises(ValidationError, match=problem):
        make(**LEARN | settings)
