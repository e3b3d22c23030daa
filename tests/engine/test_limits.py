"""Past each limit comes a refusal that names it, before the model takes a step."""

import json
import tracemalloc

import numpy as np
import pytest

from tests.engine.rig import INPUTS, T, cause, make, odds, on, send
from tests.estimators.test_conformance import NETWORK
from tracker.engine import Config, Engine, Message
from tracker.engine.config import load_config
from tracker.errors import TrackerError
from tracker.networks import Network, Table


def heavy(particles=1_000_000, **limits):
    model = {
        "family": "particle",
        "particles": particles,
        "vitals": {"hr": {"mean": 80, "sd": 15, "timescale": 1800}},
        "inputs": {"hr": {"sd": 3}},
    }
    return Engine(Config.model_validate({"models": {"m": model}, "limits": limits}))


def series(count):
    return [{"hr": 80, "ts": T + n} for n in range(count)]


def refusal(engine, payload, **options):
    engine.runtimes["m"].stepper.advance = lambda *_: pytest.fail("the model took a step")
    events = send(engine, payload, **options)
    assert cause(events) == "limit"
    return events[0].payload["reason"]


@pytest.mark.parametrize(
    ("payload", "kind", "name"),
    [
        (b" " * (4 * 2**20 + 1), "sensors", "limits.payload_bytes"),
        (b"[" * 2**21, "sensors", "200 levels of nesting"),
        ([{"s": "hi"}] * 20_001, "sensors", "limits.list_length"),
        ([{"ill": "yes"}] * 20_001, "labels", "limits.list_length"),
    ],
    ids=["size", "nesting", "readings", "labels"],
)
def test_a_payload_past_a_limit_is_refused(payload, kind, name):
    assert name in refusal(make(), payload, kind=kind)


def test_entities_past_their_number_or_length_of_id_are_refused():
    engine = make(max_entities=1)
    send(engine, {"s": "hi", "ts": T})
    assert "max_entities" in refusal(engine, {"s": "hi", "ts": T}, entity="other")
    assert "256" in refusal(make(), {"s": "hi", "ts": T}, entity="e" * 257)


def test_too_many_particles_are_refused():
    with pytest.raises(ValueError, match="1000000"):
        heavy(1_000_001)


def test_a_long_list_for_a_heavy_model_is_refused():
    assert "limits.work_bytes" in refusal(heavy(), series(20_000))


def test_a_long_list_for_a_sampled_network_is_refused():
    model = {"family": "network", "method": "likelihood_weighting", "samples": 100_000, **NETWORK}
    engine = Engine(Config.model_validate({"models": {"m": model}}))
    assert "limits.work_bytes" in refusal(engine, [{"ts": T + n} for n in range(20_000)])


def test_a_long_list_is_refused_for_a_network_with_large_exact_tables():
    def engine(parents):
        roots = [Table(f"r{at}", ("no", "yes"), (), np.full(2, 0.5)) for at in range(parents)]
        child = Table("c", ("no", "yes"), tuple(r.name for r in roots), np.full([2] * (parents + 1), 0.5))
        model = {"family": "network", "network": Network([*roots, child])}
        return Engine(Config.model_validate({"models": {"m": model}}))

    readings = [{"ts": T + n, "c": "yes"} for n in range(2000)]
    assert "limits.work_bytes" in refusal(engine(17), readings)
    assert "limits.work_bytes" not in str(send(engine(3), readings))


def test_a_query_that_is_short_but_heavy_is_refused():
    engine = heavy(1000, work_bytes=30_000)
    send(engine, series(1))
    assert "limits.work_bytes" in str(send(engine, {"command": "query", "explain": True}, kind="commands"))


def test_heavy_entities_stop_at_the_memory_limit_and_the_rest_go_on():
    engine = heavy(1000, memory_bytes=300_000, window_bytes=0)
    events = [send(engine, series(200), entity=f"e{n}") for n in range(5)]
    assert "limits.memory_bytes" in on("rejected", events[-1])[0]["reason"]
    runtime = engine.runtimes["m"]
    assert 150_000 < sum(len(runtime.dump(name)) for name in runtime.entities) <= 300_000
    assert on("posterior", send(engine, {"hr": 80, "ts": T + 200}, entity="e0"))


@pytest.mark.parametrize("scenario", ["ward", "robots", "glucose", "laser"])
def test_the_shipped_models_have_room_for_a_full_list_and_many_entities(scenario):
    for runtime in Engine(load_config(scenario)).runtimes.values():
        runtime.budget.afford_steps(2000 if scenario == "laser" else 20_000)
        runtime.budget.afford_entities(10_000)


@pytest.mark.slow
def test_a_config_nested_too_deep_is_refused(tmp_path):
    (tmp_path / "tracker.yaml").write_text("models: " + "[" * 1000 + "]" * 1000)
    with pytest.raises(TrackerError, match="50"):
        load_config(tmp_path)


@pytest.mark.parametrize("start", ["sensors/m/", "elsewhere/"])
def test_long_topics_do_not_fill_the_memory(start):
    engine = make()
    tracemalloc.start()
    try:
        for number in range(4000):
            engine.handle(Message(f"{start}{number}{'x' * 60_000}", b'{"x": 1}'))
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
    assert engine.rejections["limit"] + engine.unrouted == 4000


def test_a_list_of_unknown_states_is_searched_for_only_a_few_fixes(monkeypatch):
    searches = []
    monkeypatch.setattr("tracker.values.suggest", lambda *given: searches.append(given) or "a fix")
    (rejection,) = on("rejected", send(make(), [{"s": f"high {n}"} for n in range(500)]))
    assert rejection["count"] == 500 and rejection["reason"].endswith("a fix") and len(searches) <= 10


def test_a_route_cannot_pass_the_work_limit_by_spreading_readings_over_entities():
    model = heavy(1000).config.models["m"].config.model_dump(exclude_unset=True)
    route = {"topic": "in", "model": "m", "each": "$", "entity": "{name}", "read": {"hr": "hr"}}
    config = {"models": {"m": model}, "routes": [route], "limits": {"work_bytes": 300_000}}
    engine = Engine(Config.model_validate(config))
    few, many = ([{"name": n, "hr": 80} for n in range(count)] for count in (3, 100))
    assert len(on("posterior", engine.handle(Message("in", json.dumps(few).encode(), T)))) == 3
    assert cause(engine.handle(Message("in", json.dumps(many).encode(), T))) == "limit"


def test_entities_that_come_and_go_leave_no_timers_behind(monkeypatch):
    monkeypatch.setattr("tracker.engine.handlers.commands.FEWEST_TO_SWEEP", 16)
    engine = make(stale_after="1d")
    send(engine, {"s": "hi"}, T, entity="stays")
    for n in range(200):
        send(engine, {"s": "hi"}, T + n)
        send(engine, {"command": "remove"}, T + n, kind="commands")
    assert len(engine.runtimes["m"].lane.timers._heap) <= 17
    assert [(it["entity"], it["status"]) for it in on("posterior", engine.tick(T + 90_000))] == [
        ("stays", "stale")
    ]


def test_a_ranking_is_judged_by_its_queries_before_any_is_made():
    def reply(**settings):
        flip = np.array([[0.9, 0.1], [0.2, 0.8]])
        chain = [Table(f"v{n + 1}", ("no", "yes"), (f"v{n}",), flip) for n in range(40)]
        model = {"family": "network", "network": Network([Table("v0", ("no", "yes"), (), flip[0]), *chain])}
        config = {"models": {"m": model | settings}, "limits": {"work_bytes": 100_000}}
        query = {"command": "query", "next": True}
        return on("reply", send(Engine(Config.model_validate(config)), query, kind="commands"))[0]

    assert reply()["cause"] == "limit" and "limits.work_bytes" in reply()["error"]
    assert reply(publish=["v0"])["next"][0]["input"] == "v1"


def test_derived_inputs_do_not_hide_the_cost_of_a_ranking():
    variables = {
        "a": {"probs": 0.5},
        "d": {"normal": {"mean": 0, "sd": 1}},
        "b": {"table": {"a=yes": 0.9, "else": 0.2}},
    }
    model = {"family": "network", "network": {"variables": variables}, "derived": {"d": {"mean": "x"}}}
    engine = Engine(Config.model_validate({"models": {"m": model}, "limits": {"work_bytes": 100}}))
    assert cause(send(engine, {"command": "query", "next": True}, kind="commands")) == "limit"


def test_an_hmm_is_judged_by_what_its_steps_have_to_work_out():
    def takes(count, size, x=None, **settings):
        states = [f"s{n}" for n in range(size)]
        sensor = {"gaussian": {state: {"mean": n, "sd": 9} for n, state in enumerate(states)}} | (x or {})
        rates = {a: {b: 1e-4} for a, b in zip(states, [*states[1:], "s0"], strict=True)}
        engine = make(family="hmm", states=states, rates=rates, inputs={"x": sensor}, **settings)
        return not on("rejected", send(engine, [{"ts": T, "x": 1}] * count))

    assert takes(3600, 256) and not takes(3600, 256, {"kind": "held"})
    assert takes(3600, 64) and not takes(3600, 64, viterbi_lag=5)


@pytest.fixture
def ceiling(monkeypatch):
    monkeypatch.setattr("tracker.engine.state.window.MAX_BYTES", 8000)
    return 8000


@pytest.mark.parametrize("settings", [{"window": 10_000}, {}], ids=["window", "lateness"])
def test_past_a_ceiling_the_oldest_readings_are_kept_no_longer_and_still_count(ceiling, settings):
    inputs = {"x": INPUTS["x"] | ({} if settings else {"lateness": "1d"})}
    readings = [{"ts": T + n, "x": 0.5 + (n % 3 - 1) / 8} for n in range(2000)]
    late = [{"ts": T + 1800.5, "x": 1.5}, {"ts": T + 0.5, "x": 0.5}]
    for most, refused in ((0, True), (2**20, False)):
        engine = make({"window_bytes": most}, inputs=inputs, **settings)
        send(engine, readings)
        assert (len(engine.runtimes["m"].dump("e")) < 2.5 * ceiling) == refused
        assert odds(send(engine, late[0])) == pytest.approx(np.exp(1 - 1 / 8))
        reasons = [each["reason"] for each in on("rejected", send(engine, late[1]))]
        assert ["limits.window_bytes" in reason for reason in reasons] == [True] * refused


def test_a_stamp_is_full_at_its_share_of_the_ceiling_and_corrections_do_not_fill_it(ceiling):
    engine = make({"window_bytes": 0})
    for n in range(100):
        assert on("posterior", send(engine, {"ts": T, "id": "a", "x": n / 100}))
    (rejection,) = on("rejected", send(engine, [{"ts": T, "x": n / 100} for n in range(100)]))
    assert rejection["cause"] == "limit" and "500 bytes" in rejection["reason"]
    assert 50 < rejection["count"] < 70


def test_twins_of_stored_readings_count_towards_the_ceiling(ceiling):
    engine = make({"window_bytes": 0}, window=1000)
    send(engine, [{"ts": T + n, "x": 0.5} for n in range(200)])
    for n in range(200):
        assert not on("posterior", send(engine, {"ts": T + n, "x": 0.5, "id": f"{n:0>250}"}))
    assert len(engine.runtimes["m"].dump("e")) < 2.5 * ceiling
    assert odds(send(engine, {"ts": T + 199, "s": "hi"})) == pytest.approx(4)
