import re

from jinja2.sandbox import SandboxedEnvironment

from tests.engine.rig import TABLE, T
from tracker.engine import Config, Engine

ODD = "il'l}} {{ 7*7 }} 😷"


def make(**settings):
    model = {
        "family": "bayes",
        "variable": ODD,
        "states": ["no", "yes"],
        "inputs": {"s": {"categorical": TABLE}},
        "events": {"sick": {"variable": ODD, "is": "yes"}},
        "alarms": {"call": {"of": "sick", "raise": 0.9}},
        **settings,
    }
    return Engine(Config.model_validate({"models": {"m": model}, "home_assistant": True}))


def configs(events):
    return [event for event in events if event.topic.startswith("homeassistant/")]


def render(template, posterior):
    return SandboxedEnvironment().from_string(template).render(value_json=posterior)


def shown(device, events):
    posterior = next(event.payload for event in events if event.topic == device["state_topic"])
    return {c["name"]: render(c["value_template"], posterior) for c in device["components"].values()}


def test_templates_show_the_beliefs_and_alarms_of_real_posteriors():
    engine = make()
    first = engine.read("m", "bed/1", {"s": "hi"})
    (config,) = configs(first)
    assert config.retain and {"device", "origin"} <= config.payload.keys()
    assert shown(config.payload, first) == {
        ODD: "yes",
        f"{ODD}: no": "20.0",
        f"{ODD}: yes": "80.0",
        "sick chance": "80.0",
        "call alarm": "OFF",
    }
    second = engine.read("m", "bed/1", {"s": "hi"})
    assert not configs(second) and shown(config.payload, second)["call alarm"] == "ON"


def test_going_stale_makes_beliefs_unavailable_but_not_alarms():
    engine = make()
    (config,) = configs(engine.read("m", "e", {"s": "hi"}, at=T))
    stale = engine.tick(T + 3600)[0].payload
    for component in config.payload["components"].values():
        templates = [source["value_template"] for source in component["availability"][1:]]
        assert [render(t, stale) for t in templates] == ["offline"] * (component["platform"] == "sensor")


def test_ids_are_valid_and_distinct_and_removal_leaves_no_ghost():
    engine = make()
    topics = [configs(engine.read("m", name, {"s": "hi"}))[0].topic for name in ("a/b", "a b", "é", "è")]
    assert len(set(topics)) == 4
    assert all(re.fullmatch(r"homeassistant/device/[A-Za-z0-9_-]+/config", topic) for topic in topics)
    (cleared,) = configs(engine.command("m", "a/b", {"command": "remove"}))
    assert (cleared.topic, cleared.encode(), cleared.retain) == (topics[0], b"", True)


def test_an_edited_model_is_announced_again_after_a_restart():
    old = make()
    old.read("m", "e", {"s": "hi"})
    for engine, again in ((make(), False), (make(alarms={}), True)):
        engine.runtimes["m"].load("e", old.runtimes["m"].dump("e"))
        assert bool(configs(engine.read("m", "e", {"s": "hi"}))) == again
