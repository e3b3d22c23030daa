"""Models that go, return, are renamed or move to other topics, and what subscribers are told of that."""

import pytest
from pydantic import ValidationError

from tests.engine.rig import T, on
from tests.service.edits.rig import ALARM, BAYES, alarms, belief, cleared, config, read
from tracker.engine import Engine
from tracker.engine.edits.layouts import layouts, misfits
from tracker.engine.handlers.retained import Survey
from tracker.engine.output.home_assistant import device_topic
from tracker.errors import TrackerError

MODEL = BAYES | ALARM
RENAMED = MODEL | {"renamed_from": "m"}
OTHER = {"other": BAYES}
DEVICE = device_topic("homeassistant", "m", "e")
RETAINED = [DEVICE, "beliefs/m/e/posterior", "beliefs/m/calibration"]


@pytest.fixture(autouse=True)
def in_alarm(folder):
    folder.start(MODEL, home_assistant=True)
    folder.engine.command("m", "e", {"command": "bind", "device": "bed", "ts": T - 1})
    folder.read((0, {"s": "hi"}), (10, {"s": "hi"}), entity="bed")
    folder.engine.label("m", "e", {"ts": T, "ill": "yes"})


def devices(events):
    return [event for event in events if "/device/" in event.topic]


def test_a_removed_model_is_cleared_once_and_published_again_when_it_returns(folder):
    events = folder.start(models=OTHER)
    assert (alarms(events), cleared(events)) == ([("beliefs/m/e/alarm", "call", False)], RETAINED)
    assert folder.restored.left == {"m": 1}
    assert folder.start(models=OTHER) == [] and not (folder.restored.left or folder.restored.outdated)
    events = folder.start(MODEL, home_assistant=True)
    assert [event.topic for event in events if event.retain and event.payload] == RETAINED
    assert alarms(events) == [("beliefs/m/e/alarm", "call", True)] and belief(events) == pytest.approx(
        16 / 17
    )


@pytest.mark.parametrize(
    "edit",
    [
        {"models": OTHER},
        {"models": {"n": RENAMED}},
        {"model": MODEL | {"prior": {"no": 0.999, "yes": 0.001}}},
        {"model": BAYES | {"variable": "unwell"}, "discard": True},
    ],
)
def test_a_crash_before_the_checkpoint_repeats_an_edits_events(folder, edit):
    events = folder.start(**edit)
    folder.crash()
    assert alarms(events) and folder.start(**edit) == events
    assert folder.start(**edit) == []


@pytest.mark.parametrize("starts", [1, 3])
def test_a_renamed_model_goes_on_with_all_its_state(folder, starts):
    version = folder.engine.config.models["m"].version
    events = folder.start(models={"n": RENAMED}, home_assistant=True)
    assert alarms(events) == [("beliefs/m/e/alarm", "call", False), ("beliefs/n/e/alarm", "call", True)]
    assert cleared(events) == RETAINED and not folder.restored.left
    assert devices(events)[-1].payload["state_topic"] == "beliefs/n/e/posterior"
    assert on("calibration", events)[-1]["version"] == on("posterior", events)[-1]["version"] == version
    for _ in range(starts - 1):
        assert folder.start(models={"n": RENAMED}, home_assistant=True) == []
    assert belief(folder.read((5, {"s": "hi"}), model="n", entity="bed")) == pytest.approx(64 / 65)
    assert folder.engine.label("n", "e", {"ts": T, "ill": "yes"}) == []
    (scores,) = on("calibration", folder.engine.label("n", "e", {"ts": T + 1, "ill": "yes"}))
    assert (scores["variables"]["ill"]["count"], scores["variables"]["ill"]["brier"]) == (
        2,
        pytest.approx(0.04),
    )
    folder.start(MODEL)
    assert not folder.engine.runtimes["m"].entities


def test_a_late_rename_does_not_overwrite_state_without_the_flag(folder):
    folder.start(models={"n": MODEL})
    folder.read((0, {"s": "lo"}), (20, {"s": "lo"}), model="n", entity="new")
    with pytest.raises(TrackerError, match=r"'n' .*state of 'm' in place of its own.* 1 entities"):
        folder.start(models={"n": RENAMED})
    events = folder.start(models={"n": RENAMED}, discard=True)
    assert "beliefs/n/new/posterior" in cleared(events) and on("calibration", events)[-1]
    folder.start(models={"n": RENAMED})
    runtime = folder.engine.runtimes["n"]
    assert list(runtime.entities) == ["e"]
    assert runtime.scorer.latest("e", T) and not runtime.scorer.latest("new", T)


def test_a_rename_is_judged_by_the_old_names_layout_and_has_one_heir():
    stored = layouts(config(MODEL))
    assert misfits(stored, config(models={"n": RENAMED})) == {}
    assert list(misfits(stored, config(models={"n": BAYES | {"renamed_from": "m", "variable": "x"}}))) == [
        "m"
    ]
    for models in ({"m": MODEL, "n": RENAMED}, {"n": RENAMED, "o": RENAMED}):
        with pytest.raises(ValidationError, match="only one model"):
            config(models=models)


def test_discarded_state_leaves_no_alarm_no_retained_message_and_no_history(folder):
    model = BAYES | {"variable": "unwell"}
    events = folder.start(model, discard=True, home_assistant=True)
    assert (alarms(events), cleared(events)) == ([("beliefs/m/e/alarm", "call", False)], RETAINED)
    for _ in range(2):
        runtime = folder.engine.runtimes["m"]
        assert not (runtime.entities or runtime.scorer.latest("e", T))
        assert folder.start(model, home_assistant=True) == []


def test_changed_topics_take_their_retained_messages_and_alarms_along(folder):
    topics = {kind: f"new/{{model}}/{{entity}}/{kind}" for kind in ("posterior", "alarm")}
    topics |= {"calibration": "new/{model}/calibration", "status": "new/status"}
    events = folder.start(MODEL, topics=topics, home_assistant=True)
    assert cleared(events) == [*RETAINED[1:], "beliefs/status"]
    retained = [event.topic for event in events if event.retain and event.payload]
    assert retained == [DEVICE, "new/m/e/posterior", "new/m/calibration"]
    assert alarms(events) == [("new/m/e/alarm", "call", True)]


def test_home_assistant_is_given_a_removed_component_bare_and_then_not_at_all(folder):
    first, second = (each.payload["components"] for each in devices(folder.start(BAYES, home_assistant=True)))
    (gone,) = first.keys() - second.keys()
    assert first == second | {gone: {"platform": "binary_sensor"}} and gone.startswith("alarm_call")
    assert len(devices(folder.start(MODEL, home_assistant=True))) == 1


def test_home_assistant_follows_its_prefix_and_its_switch(folder):
    moved = device_topic("ha", "m", "e")
    for setting, expected in [
        ({"prefix": "ha"}, [(DEVICE, False), (moved, True)]),
        (False, [(moved, False)]),
        (False, []),
        (True, [(DEVICE, True)]),
    ]:
        events = folder.start(MODEL, home_assistant=setting)
        assert [(event.topic, bool(event.payload)) for event in events] == expected


def test_an_inherited_posterior_takes_its_models_new_name(folder):
    (found,) = read(Engine(config(BAYES)), (0, {"s": "hi"}), entity="new")
    folder.start(BAYES)
    folder.engine.handle(Survey(T + 50, {"new": found.encode()}).message("m"))
    events = folder.start(models={"n": BAYES | {"renamed_from": "m"}})
    (moved,) = (each.payload for each in events if each.topic == "beliefs/n/new/posterior")
    assert (moved["model"], moved["beliefs"]) == ("n", found.payload["beliefs"])
