"""What the engine publishes when it is told that a broker retains something other than its last word."""

import pytest

from tests.engine.rig import HMM, T, make, on, send
from tracker.engine import Config, Engine, Event
from tracker.engine.handlers.retained import SCORES, Survey, has_scores
from tracker.engine.runtime import REMEMBERED_REMOVALS

RULES = {"a": {"of": "ill.yes", "raise": 0.9}}


def feed(engine, *values, start=0):
    return [e for i, s in enumerate(values, start) for e in send(engine, {"ts": T + i, "s": s}, T + i)]


def last(events):
    return next(event for event in reversed(events) if event.retain)


def survey(engine, found=None, name="e"):
    return engine.handle(Survey(T + 50, {name: found and found.encode()}).message("m"))


def copy_of(engine):
    twin, runtime = Engine(engine.config), engine.runtimes["m"]
    twin.runtimes["m"].load_shared(runtime.dump_shared())
    for name in runtime.entities:
        twin.runtimes["m"].load(name, runtime.dump(name))
    return twin


def remove(engine, entity="e"):
    return send(engine, {"command": "remove"}, T + 20, kind="commands", entity=entity)


@pytest.mark.parametrize(
    "settings",
    [{}, {"publishing": {"min_interval": 100}}, {"publishing": {"min_interval": 9}}, HMM | {"refresh": 10}],
    ids=["plain", "held back", "released", "predicted"],
)
def test_the_last_posterior_is_repeated_byte_for_byte_and_nothing_changes(settings):
    engine = make(**settings)
    events = [*feed(engine, "hi", "hi", "lo"), *engine.wait_until(T + 40)]
    engine = copy_of(engine)
    before = engine.runtimes["m"].dump("e")
    (repeat,) = survey(engine)
    assert (repeat.topic, repeat.encode(), repeat.retain) == (last(events).topic, last(events).encode(), True)
    assert engine.runtimes["m"].dump("e") == before and not engine.runtimes["m"].changed
    assert survey(engine, repeat) == []


def test_a_raised_alarm_is_told_as_it_was_and_marked_unless_it_is_snoozed():
    engine = make(alarms=RULES)
    events = feed(engine, "hi", "hi", "hi")
    (raised,) = on("alarm", events)
    assert on("alarm", survey(copy_of(engine), events[0])) == [raised | {"repeat": True}]
    assert not on("alarm", survey(engine, events[1]))
    send(engine, {"command": "snooze", "rule": "a", "for": 100}, T + 5, kind="commands")
    assert not on("alarm", survey(engine))


def test_an_alarm_that_the_broker_brought_back_is_cleared_again():
    engine = make(alarms=RULES)
    saved, events = last(feed(engine, "hi", "hi")), feed(engine, "lo", "lo", start=2)
    posterior, clear = survey(engine, saved)
    assert posterior == last(events)
    assert (clear.payload["active"], clear.payload["repeat"], clear.payload["seq"]) == (False, True, 4)


def test_a_removed_entity_stays_gone_and_lends_nothing_to_the_next_of_its_name():
    engine = make(alarms=RULES)
    saved = last(feed(engine, "hi", "hi", "hi"))
    remove(engine)
    clear, withdrawn = survey(engine := copy_of(engine), saved)
    assert (clear.payload["active"], withdrawn.payload, withdrawn.retain) == (False, None, True)
    assert not engine.runtimes["m"].counts["unknown"]
    (successor,) = feed(engine, "lo", start=-10)
    assert last(survey(engine, saved)) == successor
    assert (successor.payload["seq"], successor.payload["alarms"]) == (1, {})


def test_only_the_latest_removals_are_remembered():
    engine = make()
    for number in range(REMEMBERED_REMOVALS + 5):
        remove(engine, number)
    assert list(engine.runtimes["m"].removed) == [str(n + 5) for n in range(REMEMBERED_REMOVALS)]


def test_a_restored_state_keeps_the_newer_posterior_and_its_alarm_until_evidence_clears_it():
    engine = make(alarms=RULES, **HMM, refresh=10)
    feed(engine, "lo")
    restored = copy_of(engine)
    newest = last(feed(engine, "hi", "hi", "hi", "hi", start=1))
    assert last(survey(restored, newest)) == newest
    idle = on("posterior", restored.wait_until(T + 25))
    assert [(each["seq"], each["alarms"]) for each in idle] == [(6, {"a": "warning"}), (7, {"a": "warning"})]
    events = feed(restored, "lo", start=26)
    assert (last(events).payload["seq"], on("alarm", events)[0]["active"]) == (8, False)
    assert restored.runtimes["m"].alarms.raised.total() == 0


def test_a_restored_state_does_not_bring_back_an_alarm_that_has_cleared():
    engine = make(alarms=RULES)
    feed(engine, "hi", "hi")
    restored = copy_of(engine)
    newest = last(feed(engine, "lo", "lo", start=2))
    assert survey(restored, newest) == survey(restored) == [newest]


def test_a_restored_state_that_has_had_a_later_reading_publishes_that_under_the_next_seq():
    engine = make()
    feed(engine, "hi")
    restored = copy_of(engine)
    found = last(feed(engine, "hi", "hi", "hi", start=1))
    own = last(feed(restored, "lo", start=9)).payload
    (posterior,) = on("posterior", survey(restored, found))
    assert (own["seq"], posterior["seq"], posterior["beliefs"]) == (2, 5, own["beliefs"])


def inheriting(*values, **settings):
    """A new engine that has found its predecessor's last posterior, and that posterior."""
    found = last(feed(make(alarms=RULES, **settings), *values))
    engine = make(alarms=RULES, **settings)
    assert survey(engine, found) == []
    return copy_of(engine), found


def test_an_unknown_entity_keeps_its_posterior_and_alarm_and_goes_stale():
    engine, found = inheriting("hi", "hi", **HMM, refresh=10, stale_after=100, forget_after=200)
    assert found.payload["alarms"] and not list(engine.wait_until(T + 149))
    posterior, notice = engine.wait_until(T + 1000)
    assert posterior.payload == found.payload | {"seq": 3, "status": "stale"} and posterior.retain
    assert [notice.payload[key] for key in ("kind", "active", "seq", "ts")] == ["stale", True, 3, T + 1]
    assert last(survey(engine)) == posterior


def test_an_unknown_entity_goes_on_from_the_prior_and_only_evidence_ends_its_alarm():
    engine, _ = inheriting("hi", "hi")
    events = feed(engine, "lo", start=60)
    assert last(events).payload == last(feed(make(alarms=RULES), "lo", start=60)).payload | {"seq": 3}
    assert [(each["active"], "repeat" in each) for each in on("alarm", events)] == [(False, False)]


def test_a_snooze_does_not_put_the_prior_in_place_of_an_inherited_belief():
    engine, found = inheriting("hi", "hi")
    events = send(engine, {"command": "snooze", "rule": "a", "for": 10}, T + 60, kind="commands")
    assert last(events).payload == found.payload | {"seq": 3, "snoozed": {"a": T + 70}}
    events = list(engine.wait_until(T + 200))
    assert last(events).payload == found.payload | {"seq": 4}
    assert on("alarm", events)[-1]["probability"] == found.payload["beliefs"]["ill"]["probs"]["yes"]


def test_an_inherited_posterior_loses_the_alarm_of_a_rule_that_has_gone():
    engine = make(alarms={"b": RULES["a"]}, stale_after=10)
    survey(engine, inheriting("hi", "hi")[1])
    assert last(list(engine.wait_until(T + 100))).payload["alarms"] == {}


def test_an_unknown_entity_without_an_alarm_is_forgotten_in_time():
    engine, found = inheriting("lo", forget_after=200)
    assert list(engine.wait_until(T + 251)) == [Event(found.topic, None, True)]


def test_an_unknown_entity_that_was_stale_is_told_of_only_when_it_is_back():
    earlier, engine = make(stale_after=10), make(stale_after=10)
    survey(engine, last([*feed(earlier, "hi"), *earlier.wait_until(T + 20)]))
    assert not list(engine.wait_until(T + 100))
    (notice,) = on("alarm", feed(engine, "hi", start=101))
    assert (notice["kind"], notice["active"]) == ("stale", False)


def test_an_unknown_entity_is_left_alone_where_there_is_no_room_for_it():
    engine = make(max_entities=1)
    send(engine, {"ts": T, "s": "hi"}, T, entity="first")
    assert survey(engine, last(feed(make(), "hi"))) == []
    assert list(engine.runtimes["m"].entities) == ["first"] and not engine.runtimes["m"].counts["errors"]


def test_an_entity_stored_without_its_posterior_takes_the_brokers_or_else_publishes_a_new_one():
    engine = make()
    newest = last(feed(engine, "hi", "hi"))
    engine.runtimes["m"].entities["e"].published = b""
    (fresh,) = on("posterior", survey(copy_of(engine)))
    assert (fresh["seq"], fresh["beliefs"]) == (3, newest.payload["beliefs"])
    assert survey(engine, newest) == [] and survey(engine) == [newest]


def test_scores_and_announcements_are_repeated():
    config = Config.model_validate({"models": make().config.models, "home_assistant": True})
    engine = Engine(config)
    events = feed(engine, "hi")
    assert not has_scores(engine.calibration_events()[0].payload)
    (scores,) = send(engine, {"ts": T, "ill": "yes"}, T + 1, kind="labels")
    assert has_scores(scores.payload)
    assert (len(events), survey(engine), survey(engine, name=SCORES)) == (2, events, [scores])


def test_an_inherited_entity_goes_stale_after_it_is_given_facts():
    engine = make(alarms=RULES, stale_after=100)
    survey(engine, inheriting("hi", "hi")[1])
    facts = {"command": "facts", "facts": {"held": "hi"}}
    assert last(send(engine, facts, T + 60, kind="commands")).payload["status"] == "ok"
    assert last(list(engine.wait_until(T + 300))).payload["status"] == "stale"
