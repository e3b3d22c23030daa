import pytest

from tests.engine.rig import T, cause, make, on, send
from tracker.engine.handlers.sensors import Sensors
from tracker.engine.state.bindings import MAX_CHANGES


def bind(engine, entity, ts, command="bind", device="bed", **more):
    return engine.command("m", entity, {"command": command, "device": device, "ts": ts, **more})


def odds_by_entity(events):
    probs = {p["entity"]: p["beliefs"]["ill"]["probs"] for p in on("posterior", events)}
    return {name: round(p["yes"] / p["no"], 6) for name, p in probs.items()}


def ward():
    engine = make()
    assert bind(engine, "bob", T + 100) == bind(engine, "ann", T) == []
    bind(engine, "bob", T + 200, "unbind")
    return engine


def test_each_reading_of_a_list_follows_the_binding_of_its_own_time():
    engine = ward()
    readings = [{"ts": T + dt, "s": "hi"} for dt in (100, 0, 200, 99, -1)]
    events = send(engine, readings, T + 300, entity="bed")
    assert odds_by_entity(events) == {"ann": 16, "bob": 4}
    (refusal,) = on("rejected", events)
    assert (refusal["cause"], refusal["count"]) == ("unbound", 2) and "'bed'" in refusal["reason"]
    assert odds_by_entity(send(engine, {"ts": T + 50, "s": "hi"}, T + 301, entity="bed")) == {"ann": 64}
    assert odds_by_entity(send(engine, {"s": "hi"}, T + 150, entity="bed")) == {"bob": 16}
    assert "bed" not in engine.runtimes["m"].entities


def test_bindings_survive_a_restart():
    restored = make()
    restored.runtimes["m"].load_shared(ward().runtimes["m"].dump_shared())
    assert odds_by_entity(send(restored, {"ts": T + 5, "s": "hi"}, entity="bed")) == {"ann": 4}


def test_a_device_that_was_never_bound_is_refused_by_name():
    (refusal,) = Sensors(make().runtimes["m"]).handle_device("cot", {"s": "hi"}, T, False)
    assert refusal.cause == "unbound" and "'cot'" in str(refusal)


def test_a_back_dated_binding_moves_no_applied_reading_and_says_so():
    engine = make()
    bind(engine, "ann", T)
    send(engine, {"ts": T + 50, "s": "hi"}, entity="bed")
    (notice,) = on("alarm", bind(engine, "bob", T + 10))
    assert (notice["entity"], notice["kind"], notice["since"]) == ("ann", "binding", T + 10)
    events = send(engine, [{"ts": T + 20, "s": "lo"}, {"ts": T + 5, "s": "hi"}], entity="bed")
    assert odds_by_entity(events) == {"ann": 16, "bob": 0.25}


@pytest.mark.parametrize(("entity", "ts"), [("bob", T + 5), ("eve", T + 300), ("ann", None)])
def test_an_unbinding_of_the_wrong_entity_or_with_no_time_changes_nothing(entity, ts):
    engine = ward()
    before = engine.runtimes["m"].dump_shared()
    assert cause(bind(engine, entity, ts, "unbind")) == "bad_command"
    assert engine.runtimes["m"].dump_shared() == before


def test_bindings_are_bounded_and_forgetting_frees_a_place():
    engine = make(max_entities=1)
    for i in range(MAX_CHANGES + 10):
        assert bind(engine, f"p{i}", T + i) == []
    assert cause(send(engine, {"ts": T + 9, "s": "hi"}, entity="bed")) == "unbound"
    assert cause(bind(engine, "ann", T)) == cause(bind(engine, "ann", T, device="cot")) == "limit"
    bind(engine, "ann", None, "unbind", forget=True)
    assert bind(engine, "ann", T, device="cot") == []
