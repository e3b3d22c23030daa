import base64
import io
import random
import time
from itertools import islice

import numpy as np
import pytest
from PIL import Image

from tests.engine.ingest.test_sensor_faults import Broken
from tests.engine.partitioned import Cluster
from tests.engine.rig import make
from tests.web.rig import WARD, Held, client, engine_of, finish, ward
from tracker.engine import Engine, Message, load_config
from tracker.estimators import FAMILIES, Step
from tracker.simulation import simulate
from tracker.web import fleet_view, history
from tracker.web.entity_view import describe_entity, explain
from tracker.web.fleet_view import FleetView
from tracker.web.history import HistoryCache
from tracker.web.maps import draw_site, robots
from tracker.web.scores import calibration
from tracker.web.source import Missing, find_entity

T = 1_772_442_900.0


def names(page):
    return [row["entity"] for row in page["rows"]]


def chance(events):
    return next(e.payload for e in events if e.topic.endswith("posterior"))["beliefs"]["sepsis"]["probs"][
        "yes"
    ]


def drawn(engine, kept, span=0):
    past = finish(describe_entity(Held([engine]), kept, "ward", "a", 0, span))["past"]
    return dict(zip(past["times"], (mark["yes"] for mark in past["beliefs"][0]), strict=True))


@pytest.mark.slow
def test_alarms_and_stale_entities_lead_ten_thousand():
    fleet = FleetView(Held([ward(10_000)]))
    first = finish(fleet.page("", "", "all", 0))
    assert names(first)[:11] == [f"bed-{n}" for n in (7, 5, 9, 1, 2, 3, 4, 6, 8, 10, 11)]
    assert first["counts"] == {"all": 10_000, "alarm": 2, "stale": 1, "suspect": 0, "learning": 0, "ok": 9997}
    assert (len(first["rows"]), first["pages"]) == (50, 200)
    assert names(finish(fleet.page("", "", "all", 999)))[-1] == "bed-10000"
    assert names(finish(fleet.page("ward", "BED-999", "all", 0))) == [
        "bed-999",
        *(f"bed-999{n}" for n in range(10)),
    ]
    assert names(finish(fleet.page("", "", "stale", 0))) == ["bed-9"]
    assert not names(finish(fleet.page("other", "", "all", 0)))


def test_an_entity_that_is_learning_is_not_among_the_sound_ones():
    engine = engine_of(m={"family": "anomaly", "learning": 30, "inputs": {"x": {}}})
    for row in range(50):
        engine.read("m", "old", {"ts": T + row, "x": row**2 % 17})
    engine.read("m", "young", {"ts": T + 50, "x": 1})
    fleet = FleetView(Held([engine]))
    found = [names(finish(fleet.page("", "", group, 0))) for group in ("all", "learning", "ok")]
    assert found == [["young", "old"], ["young"], ["old"]]


def test_the_list_follows_entities_and_engines_that_come_and_go(monkeypatch):
    monkeypatch.setattr(fleet_view, "FRESH_FOR", -1)
    one, two = engine_of(), engine_of()
    source = Held([one, two])
    fleet = FleetView(source)
    for engine, name in ((one, "c"), (two, "b"), (one, "a")):
        engine.read("ward", name, {"hr": 80}, T)
        assert names(finish(fleet.page("", "", "all", 0)))[0] == name
    work = fleet.page("", "", "all", 0)
    next(work)
    one.command("ward", "a", {"command": "remove"}, T)
    assert names(finish(work)) == ["b", "c"]
    source.engines = [one]
    assert names(finish(fleet.page("", "", "all", 0))) == ["c"]


def test_a_node_says_which_partition_has_the_scores_or_the_entity_that_it_lacks():
    cluster = Cluster(engine_of().config, 3)
    for bed in range(20):
        cluster.handle(Message(f"sensors/ward/bed-{bed}", b'{"hr": 80}', T))
        cluster.handle(Message(f"labels/ward/bed-{bed}", b'{"sepsis": "no"}', T))
    (keeper,) = (engine for engine in cluster.engines if engine.runtimes["ward"].keeps_scores)
    others = Held([engine for engine in cluster.engines if engine is not keeper])
    (kept,) = finish(calibration(Held(cluster.engines), ""))["models"]
    assert (kept["elsewhere"], kept["cards"][0]["count"]) == (None, 20)
    (lacked,) = finish(calibration(others, ""))["models"]
    assert (lacked["elsewhere"], lacked["cards"]) == (keeper.partition.index, [])
    bed = next(iter(keeper.runtimes["ward"].entities))
    with pytest.raises(Missing, match=f"belongs to partition {keeper.partition.index}, which is not on this"):
        find_entity(others, "ward", bed)
    with pytest.raises(Missing, match="Nothing is tracked"):
        find_entity(Held(cluster.engines), "ward", "nobody")
    with pytest.raises(Missing, match="holds no partition"):
        find_entity(Held([], scope="no partitions"), "ward", bed)


def test_a_trail_shows_what_was_published_and_outgrows_the_window_only_while_it_is_watched():
    engine, watched, published, noise = engine_of(), HistoryCache(), {}, random.Random(0)
    for n in range(200):
        published[T + n] = chance(engine.read("ward", "a", {"ts": T + n, "hr": noise.gauss(92, 9)}))
        if n % 7 == 0:
            drawn(engine, watched)
    assert drawn(engine, watched) == published
    window = drawn(engine, HistoryCache())
    assert 60 <= len(window) < 80 and window.items() <= published.items()
    assert drawn(engine, HistoryCache(), span=100) == {ts: p for ts, p in published.items() if ts >= T + 99}
    sampled = drawn(engine, HistoryCache(), span=2400)
    assert sampled.items() <= published.items() and min(sampled) < T + 10 and len(sampled) < 100


def test_late_and_corrected_readings_redraw_the_trail_and_a_reset_ends_it():
    engine, ordered, watched = engine_of(), engine_of(), HistoryCache()
    readings = [{"ts": T + n, "id": n, "hr": 85 + n % 13} for n in range(30)]
    for reading in [*readings[:12], *readings[13:], readings[12], readings[3] | {"hr": 140}, readings[3]]:
        engine.read("ward", "a", reading)
        drawn(engine, watched)
    assert drawn(engine, watched) == {r["ts"]: chance(ordered.read("ward", "a", r)) for r in readings}
    engine.command("ward", "a", {"command": "reset"})
    assert drawn(engine, watched) == {}


def test_a_costly_trail_is_rebuilt_over_several_looks(monkeypatch):
    engine, watched = engine_of(), HistoryCache()
    engine.read("ward", "a", [{"ts": T + n, "hr": 90} for n in range(30)])
    whole = drawn(engine, HistoryCache())
    monkeypatch.setattr(history, "WORK_PER_POLL", -1)
    looks = [drawn(engine, watched) for _ in range(5)]
    assert 0 < len(looks[0]) < len(looks[1]) and looks[-1] == whole


def test_a_silent_entity_shows_its_last_posterior_and_the_explanation_of_a_query():
    engine = engine_of()
    engine.read("ward", "a", {"hr": 110}, T)
    predicted = chance([*engine.wait_until(T + 600)][::-1])
    view = finish(describe_entity(Held([engine]), HistoryCache(), "ward", "a", 0, 0))
    assert view["stale"] and view["now"]["sepsis"]["yes"] == predicted
    reply = engine.command("ward", "a", {"command": "query", "explain": True}, T + 600)[-1].payload
    assert (
        finish(explain(Held([engine]), "ward", "a", "sepsis"))["text"]
        == reply["explanation"]["sepsis"]["text"]
    )


@pytest.mark.parametrize("scenario", ["ward", "robots"])
@pytest.mark.slow
def test_looking_changes_no_entity_and_no_event(scenarios, scenario):
    config = load_config(scenarios / scenario)
    watched, alone = Engine(config), Engine(config)
    source, kept = Held([watched]), HistoryCache()
    for n, message in enumerate(islice(simulate(scenarios / scenario, start=T, seed=1), 500)):
        assert watched.handle(message) == alone.handle(message)
        if n % 60 == 59:
            finish(FleetView(source).page("", "", "all", 0))
            finish(calibration(source, ""))
            for model, runtime in watched.runtimes.items():
                for name in runtime.entities:
                    finish(describe_entity(source, kept, model, name, 0, 900))
                    assert finish(explain(source, model, name, next(iter(runtime.estimator.variables))))[
                        "text"
                    ]
            if scenario == "robots":
                finish(robots(source, FleetView(source), "robots", ""))
    for runtime, twin in zip(watched.runtimes.values(), alone.runtimes.values(), strict=True):
        assert runtime.entities and all(runtime.dump(name) == twin.dump(name) for name in twin.entities)
        assert runtime.aggregator.event() == twin.aggregator.event()


def test_the_drawn_floor_is_free_where_robots_are_simulated_to_be(scenarios):
    model = load_config(scenarios / "laser").models["laser"]
    floor, random = draw_site(model, "")["floor"], np.random.default_rng(0)
    cells = np.asarray(Image.open(io.BytesIO(base64.b64decode(floor["image"].partition(",")[2]))))
    truths = [next(model.sample([Step()], random)).truth for _ in range(30)]
    places = np.array([(truth["x"], truth["y"]) for truth in truths]) - floor["origin"][:2]
    columns, rows = (places / floor["width"] * cells.shape[1]).astype(int).T
    assert (cells[rows, columns] == 1).mean() > 0.95 > 0.6 > (cells == 1).mean()


async def test_every_shipped_model_can_be_shown_before_its_first_reading(scenarios):
    paths = sorted(set(scenarios.glob("*/tracker.yaml")) - {scenarios / "laser/tracker.yaml"})
    for path in paths:
        engine = Engine(load_config(path))
        async with client(Held([engine])) as session:
            for model, runtime in engine.runtimes.items():
                engine.command(model, "a/b&c", {"command": "reset"}, time.time())
                query = {
                    "model": model,
                    "id": "a/b&c",
                    "of": next(iter(runtime.estimator.variables)),
                    "span": 9,
                }
                for view in ("fleet", "entity", "explanation", "calibration"):
                    answer = await (await session.get(f"/api/{view}", params=query)).json()
                    assert not answer["view"].get("error"), (path, view)


async def test_odd_requests_get_an_answer_and_create_nothing():
    engine = engine_of(ward=WARD)
    async with client(Held([engine])) as session:
        for path in ("entity?model=ward&id=x", "entity?model=%ff", "robots?model=ward", "site?model=ward"):
            assert (await (await session.get(f"/api/{path}")).json())["missing"]
        for path in ("fleet?page=-1", "fleet?page=²", "entity?span=nan", f"fleet?page={'9' * 5000}"):
            assert (await session.get(f"/api/{path}")).status == 400
    assert not engine.runtimes["ward"].entities


def test_views_are_drawn_while_a_long_list_of_readings_is_half_applied(monkeypatch):
    """As they are whenever a heavy model's step is on its thread."""
    engine, seen = engine_of(), []
    engine.read("ward", "a", {"ts": T, "hr": 80})
    evidence, kept = engine.runtimes["ward"].stepper, HistoryCache()
    advance = evidence.advance

    def look_first(estimate, ts, *arguments):
        if ts in (T + 1, T + 20, T + 690):
            with monkeypatch.context() as patch:
                patch.setattr(evidence, "advance", advance)
                seen.append(drawn(engine, kept))
                assert "error" not in finish(explain(Held([engine]), "ward", "a", "sepsis"))
        return advance(estimate, ts, *arguments)

    evidence.advance = look_first
    events = engine.read("ward", "a", [{"ts": T + n, "hr": 80 + n % 30, "id": str(n)} for n in range(1, 700)])
    evidence.advance = advance
    assert len(seen) == 3
    for _ in range(100):
        past = drawn(engine, kept)
    assert past[T + 699] == pytest.approx(chance(events))


def test_an_entity_that_its_model_cannot_describe_hides_no_other(monkeypatch):
    monkeypatch.setitem(FAMILIES, "broken", f"{Broken.__module__}:Broken")
    source = Held([engine := make(family="broken")])
    for name in ("failed", "sound", *["failed"] * 9):
        engine.read("m", name, {"s": "hi"})
    failed, sound = finish(FleetView(source).page("", "", "all", 0))["rows"]
    assert "ZeroDivisionError" in failed["error"] and not failed["beliefs"]
    assert sound["beliefs"][0]["chance"] == pytest.approx(0.8)
    with pytest.raises(Missing, match=r"The model failed.*ZeroDivisionError"):
        finish(describe_entity(source, HistoryCache(), "m", "failed", 0, 0))
