"""Scores belong to the version of the model whose beliefs they judge."""

import pytest
from pytest import approx

from tests.calibration import test_forecast_scores as forecasts
from tests.engine.partitioned import Cluster
from tests.engine.rig import T, make, send
from tests.rig import message
from tests.service.rig import stored
from tracker.base.packing import pack, unpack
from tracker.calibration.label_scorer import EARLIER_VERSIONS
from tracker.engine import Engine

EDIT = {"prior": {"no": 0.8, "yes": 0.2}}
HI, YES = {"ts": T, "s": "hi"}, {"ts": T, "ill": "yes"}


@pytest.fixture
def run(tmp_path):
    """Starts on one store under some settings, handles (kind, entity, payload), and gives the scores."""

    def run(settings, *messages):
        with stored(make(**settings).config, tmp_path) as kept:
            for kind, entity, payload in messages:
                send(kept.engine, payload, payload["ts"], kind=kind, entity=entity)
            kept.save()
            return kept.engine.calibration_events()[0].payload

    return run


def brief(scores):
    return scores["ill"]["count"], scores["ill"]["brier"]


def test_a_new_version_starts_afresh_and_late_labels_count_for_the_old_one(run):
    old = run({}, ("sensors", "a", HI), ("sensors", "b", HI), ("labels", "a", YES))["version"]
    event = run(EDIT)
    assert (brief(event["variables"]), brief(event["earlier"][old])) == ((0, None), (1, approx(0.04)))

    event = run(EDIT, ("labels", "b", YES), ("labels", "a", YES | {"ill": "no"}))
    assert (brief(event["variables"]), brief(event["earlier"][old])) == ((0, None), (2, approx(0.34)))

    event = run(EDIT, ("sensors", "c", HI), ("labels", "c", YES))
    assert brief(event["variables"]) == (1, approx(0.25))
    undone = run({})
    assert brief(undone["variables"]) == (2, approx(0.34))
    assert {version: brief(each) for version, each in undone["earlier"].items()} == {
        event["version"]: (1, approx(0.25))
    }


def test_the_new_version_learns_nothing_from_the_old_ones_posteriors(run):
    settings, names = {"calibration": {"recalibrate": True}}, [f"e{i}" for i in range(64)]
    run(settings, *(("sensors", name, HI) for name in names))
    event = run(settings | EDIT, *(("labels", name, YES) for name in names))
    assert event["variables"]["ill"]["recalibration"]["count"] == 0
    assert [scores["ill"]["count"] for scores in event["earlier"].values()] == [64]


def test_a_posterior_that_is_held_back_leaves_the_edits_own_in_force(run):
    slow = {"publishing": {"min_interval": "1h"}}
    run(slow, ("sensors", "a", HI))
    event = run(slow | EDIT, ("sensors", "a", HI | {"ts": T + 1}), ("labels", "a", YES | {"ts": T + 1}))
    assert brief(event["variables"]) == (1, approx(0.25)) and not event["earlier"]


def test_only_so_many_versions_keep_their_scores(run):
    versions = [
        run(
            {"prior": {"no": i / 100, "yes": 1 - i / 100}}, ("sensors", f"e{i}", HI), ("labels", f"e{i}", YES)
        )["version"]
        for i in range(1, EARLIER_VERSIONS + 3)
    ]
    assert list(run({})["earlier"]) == versions[-EARLIER_VERSIONS:]


def test_what_was_stored_without_a_version_stays_with_the_one_that_stored_it():
    old, new, newer = make(), make(**EDIT), make(**EDIT)
    send(old, HI)
    send(old, YES, kind="labels")
    stored = unpack(old.runtimes["m"].scorer.dump())
    new.runtimes["m"].scorer.load(
        pack({key: stored[key] for key in ("variables", "forecasts", "unmatched", "steward", "pace")})
    )
    scorer = newer.runtimes["m"].scorer
    scorer.load(new.runtimes["m"].scorer.dump())
    scorer.history.record("b", T, pack({"ill": {"probs": {"no": 0.2, "yes": 0.8}}}), 1e9)
    send(newer, YES, kind="labels", entity="b")
    report = scorer.report()
    assert brief(report["variables"]) == (0, None)
    assert brief(report["earlier"][old.config.models["m"].version]) == (2, approx(0.04))


def test_in_a_cluster_a_label_takes_its_version_to_the_partition_that_keeps_the_scores():
    cluster, names = Cluster(make().config, 3), [f"e{i}" for i in range(12)]
    for name in names:
        cluster.handle(message(f"sensors/m/{name}", HI))
    for partition in cluster.partitions:
        partition.save()
        partition.config = make(**EDIT).config
        partition.crash()
    for name in names:
        cluster.handle(message(f"labels/m/{name}", YES))
    (event,) = (event.payload for engine in cluster.engines for event in engine.calibration_events())
    assert brief(event["variables"]) == (0, None)
    assert [brief(scores) for scores in event["earlier"].values()] == [(12, approx(0.04))]


def test_a_reading_does_not_score_the_old_versions_forecast_for_the_new_one():
    old = forecasts.make()
    send(old, {"ts": T, "hr": 90})
    counts = []
    for version in (old.config.models["m"].version, "edited"):
        config = forecasts.make().config
        if version == "edited":
            config.models["m"].version = config.models["m"].fingerprint = version
        engine = Engine(config)
        engine.runtimes["m"].load_shared(old.runtimes["m"].dump_shared())
        engine.runtimes["m"].load("e", old.runtimes["m"].dump("e"))
        send(engine, {"ts": T + 60, "hr": 70})
        counts.append(forecasts.scores(engine)["count"])
    assert counts == [1, 0]
