import json

import numpy as np
import pytest

from tracker.base.times import DAY, HOUR
from tracker.discovery.design import write_config
from tracker.discovery.inventory import DeviceType, Field, Inventory, Readout
from tracker.engine import Config, Engine, Message, load_config
from tracker.errors import TrackerError

START, GAP = 1_767_225_600.0, 600.0


def room(seed, level, size, days=6):
    """A daily swing, a slow wander and noise, rounded as a thermometer does."""
    random, times = np.random.default_rng(seed), START + np.arange(0, days * DAY, GAP)
    wander = np.cumsum(random.normal(0, 0.03, len(times)))
    values = np.sin(times / DAY * 2 * np.pi) + wander + random.normal(0, 0.1, len(times))
    return Readout(times, np.round(level + size * values, 1))


def discovered(folder, series, name="temperature", until=START + 2 * DAY, **field):
    heard = {entity: Readout(*(part[it.times < until] for part in it)) for entity, it in series.items()}
    routes = [{"topic": "home/{entity}", "read": {name: "$"}}]
    fields = [Field(name, field.pop("type", "number"), heard, routes=routes, **field)]
    write_config(Inventory("a test", [DeviceType("home", "rooms", fields)]), folder / "tracker.yaml")
    return load_config(folder)


def run(config, series, since=START + 2 * DAY, until=None):
    engine, events = Engine(config), []
    rows = sorted((ts, name, value) for name, it in series.items() for ts, value in zip(*it, strict=True))
    for ts, name, value in rows:
        if ts >= since:
            events += engine.wait_until(float(ts))
            events += engine.handle(Message(f"home/{name}", str(value).encode(), float(ts)))
    events += engine.wait_until(until) if until else []
    return engine, [each.payload for each in events if each.topic.endswith("/posterior")]


def abnormal(posteriors):
    return [it["beliefs"]["anomalous"]["probs"]["yes"] > 0.5 for it in posteriors if "anomaly" in it]


ROOMS = {"fridge": room(1, 4, 1), "kiln": room(2, 900, 30)}


@pytest.fixture(scope="module")
def rooms(tmp_path_factory):
    return discovered(tmp_path_factory.mktemp("rooms"), ROOMS)


@pytest.mark.parametrize("entity", ROOMS)
def test_devices_of_any_size_are_ok_and_their_forecasts_hold(rooms, entity):
    engine, posteriors = run(rooms, {entity: ROOMS[entity]})
    assert {each["status"] for each in posteriors} == {"ok"}
    assert not any(abnormal(posteriors))
    (scores,) = (it.payload for it in engine.calibration_events() if it.payload["model"] == "temperature")
    assert 0.85 <= scores["forecasts"]["3600"]["temperature"]["coverage"] <= 0.95


def test_a_device_starts_from_its_own_normal_and_a_new_one_learns(rooms):
    hot = Readout(*(part[: 2 * 144 + 30] for part in ROOMS["kiln"]))
    assert abnormal(run(rooms, {"fridge": hot})[1])[-1]
    statuses = {it["status"] for it in run(rooms, {"attic": hot})[1] if "anomaly" in it}
    assert statuses == {"learning"}


def test_a_sensor_that_freezes_or_stops_is_noticed(rooms):
    times, values = (part[: 3 * 144].copy() for part in ROOMS["kiln"])
    stopped = run(rooms, {"kiln": Readout(times, values)}, until=times[-1] + HOUR)[1]
    assert {each["status"] for each in stopped[-2:]} == {"stale"}
    values[-18:] = values[-19]
    frozen = run(rooms, {"kiln": Readout(times, values)})[1]
    assert all("stuck" in each["health"]["suspect"]["temperature"] for each in frozen[-2:])


def test_a_load_that_was_heard_once_while_off_may_switch_on(tmp_path):
    times = START + 60 * np.arange(300)
    plug = {"kettle": Readout(times, np.where(np.arange(300) // 100 == 1, 2000.0 + np.arange(300) % 7, 0.0))}
    engine, posteriors = run(discovered(tmp_path, plug, "power", START + 1), plug, START)
    power = [each for each in posteriors if each["model"] == "power"]
    assert not engine.rejections and np.mean([each["status"] == "ok" for each in power]) > 0.9
    assert [it["beliefs"]["power"]["mean"] for it in power] == pytest.approx(plug["kettle"].values, abs=8)
    assert power[-1]["status"] == "ok"


def test_a_state_is_believed_at_once_and_stands_through_silence(tmp_path):
    door = {"front": Readout(START + np.array([0.0, 50, 7000, 7090]), np.array([0.0, 1, 0, 1]))}
    config = discovered(tmp_path, door, "door", type="state", states=("shut", "open"), reports_changes=True)
    said = {"front": Readout(START + np.array([0.0, 60]), np.array(["shut", "open"]))}
    last = run(config, said, START, until=START + 3 * DAY)[1][-1]
    assert last["status"] == "ok" and last["beliefs"]["door"]["probs"]["open"] == pytest.approx(0.98)


def test_names_from_the_traffic_stay_in_comments(tmp_path):
    field = Field("x", "number", {"a": Readout(np.array([START]), np.array([1.0]))})
    text = "a\nseed: 7\u2028seed: 8\x85seed: 9"
    write_config(Inventory(text, [DeviceType("d", text, [field])], [text]), tmp_path / "tracker.yaml")
    assert load_config(tmp_path).seed == 0


def statuses(settings, values):
    level = {"type": "level", "mean": 50, "sd": 100, "wander": 1, "per": 60}
    model = {"family": "kalman", "components": {"x": level}, "inputs": {"x": {"sd": 0.1} | settings}}
    engine = Engine(Config.model_validate({"models": {"m": model}}))
    events = [it for row, x in enumerate(values) for it in engine.read("m", "e", {"ts": 60 * row, "x": x})]
    return json.dumps([it.payload["health"].get("suspect") for it in events if "health" in it.payload][-1])


def test_what_is_usual_is_not_off_scale():
    values = [10.0 + row % 3 for row in range(30)] + [90.0]
    assert "off scale" in statuses({}, values)
    assert statuses({"usual": [0, 100]}, values) == statuses({"usual": "any"}, values) == "null"
    assert "off scale" in statuses({"usual": [0, 20]}, values)


def test_a_stay_is_stuck_only_after_its_allowance():
    values = [10.0 + row % 3 for row in range(30)] + [11.0] * 30
    assert "stuck" in statuses({"stuck_after": "20min"}, values)
    assert statuses({"stuck_after": "40min"}, values) == "null"


def test_a_field_that_is_silent_each_night_is_not_missed(tmp_path):
    times, values = room(3, 230, 2, days=3)
    day = abs((times - START) % DAY - 12 * HOUR) < 7 * HOUR
    heard, inverter = times < START + DAY, Readout(times[day], values[day])
    routes = [{"topic": "home/{entity}", "read": {"volts": "$"}}]
    volts = Field(
        "volts", "number", {"roof": Readout(times[day & heard], values[day & heard])}, routes=routes
    )
    total = Field("total", "number", {"roof": Readout(times[heard], values[heard])})
    write_config(Inventory("a test", [DeviceType("pv", "", [volts, total])]), tmp_path / "tracker.yaml")
    posteriors = run(load_config(tmp_path), {"roof": inverter}, START + DAY)[1]
    assert {each["status"] for each in posteriors if each["model"] == "volts"} == {"ok"}


def errors(config, entity, truth, noise):
    """Of each belief after the second day, in its own standard deviations."""
    times = START + GAP * np.arange(len(truth))
    posteriors = run(config, {entity: Readout(times, truth + noise)})[1]
    beliefs = [it["beliefs"]["temperature"] for it in posteriors if it["model"] == "temperature"]
    return np.array([abs(it["mean"] - x) / it["sd"] for it, x in zip(beliefs, truth[288:], strict=True)])


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    heard = Readout(START + GAP * np.arange(288), np.random.default_rng(4).normal(50, 1, 288))
    return discovered(tmp_path_factory.mktemp("steady"), {"a": heard})


def test_a_level_that_was_steady_may_move(steady):
    truth = 50.0 + 4 * (np.arange(500) > 400)
    assert (errors(steady, "a", truth, np.random.default_rng(5).normal(0, 1, 500)) > 4).sum() < 8


def test_a_device_far_noisier_than_its_type_soon_has_a_belief_as_wide(steady):
    for seed in range(5):
        noise = np.random.default_rng(seed).normal(0, 100, 400)
        assert errors(steady, "b", np.full(400, 5000.0), noise)[12:].max() < 5


def test_a_low_that_was_never_heard_before_is_not_ok(steady):
    said = Readout(START + GAP * np.arange(4), np.array(["50", "51", "Low", "50"]))
    found = [it["status"] for it in run(steady, {"a": said}, START)[1] if it["model"] == "temperature"]
    assert found == ["ok", "ok", "suspect", "ok"]


@pytest.mark.parametrize("size", [1e-40, 1.5e14])
def test_a_field_that_cannot_be_fitted_is_guessed(tmp_path, size):
    values = size * np.random.default_rng(6).uniform(-5, 5, 200)
    config = discovered(tmp_path, {"a": Readout(START + GAP * np.arange(200), values)}, "x")
    assert "x" in config.models and "none could be fitted" in (tmp_path / "tracker.yaml").read_text()


def test_a_file_beside_the_config_is_replaced_only_if_it_is_that_config_s(tmp_path):
    (other := tmp_path / "home_anomaly.json").write_text("another's")
    for _ in range(2):
        discovered(tmp_path, {"a": Readout(START + GAP * np.arange(200), 20.0 + np.arange(200) // 20)})
    assert other.read_text() == "another's"
    assert sorted(it.name for it in tmp_path.glob("*.json")) == ["home_anomaly.2.json", "home_anomaly.json"]


def test_a_rising_volatility_gives_the_conjugate_posterior_of_a_constant():
    """With unknown mean and variance, the mean's is centred on the average, with a variance of s² / n."""
    values = [0.0, 3.0, -4.0, 7.0, -9.0, 12.0]
    model = {
        "family": "kalman",
        "components": {"x": {"type": "level", "sd": 1, "wander": 0, "per": 60}},
        "inputs": {"x": {"sd": 1, "jump": 10}},
        "volatility": {"input": "x", "memory": "10000d", "strength": 1},
    }
    engine = Engine(Config.model_validate({"models": {"m": model}}))
    for row, x in enumerate(values[1:]):  # The prior counts as the first.
        (last,) = (it.payload for it in engine.read("m", "e", {"ts": row, "x": x}) if "beliefs" in it.payload)
    square = (1 + len(values) * np.var(values)) / len(values)
    assert last["beliefs"]["x"]["mean"] == pytest.approx(np.mean(values), rel=1e-3)
    assert last["beliefs"]["x"]["sd"] ** 2 == pytest.approx(square / len(values), rel=1e-3)


def test_a_belief_follows_a_bound_at_once(tmp_path):
    heard = Readout(START + GAP * np.arange(288), np.random.default_rng(4).normal(50, 1, 288))
    config = discovered(tmp_path, {"a": heard}, "x", settings={"censored": {"below": 46.0}})
    said = Readout(START + GAP * np.arange(31), np.array([*map(str, heard.values[:30]), "Low"]))
    assert run(config, {"a": said}, START)[1][-1]["beliefs"]["x"]["mean"] < 46


@pytest.mark.parametrize("name", ["total", "load"])
def test_a_total_may_start_again_and_a_load_may_turn_negative(tmp_path, name):
    times, values = room(4, 0, 10, days=3)
    values = np.exp(values / 10)
    if name == "total":
        values = 5000 + np.cumsum(values)
        values[350:] -= values[349]
    else:
        values[350:] -= values[350] + 0.1
    meter = {"m": Readout(times, values)}
    engine, posteriors = run(discovered(tmp_path, meter, name), meter)
    own = [each for each in posteriors if each["model"] == name]
    assert not engine.rejections and own[350 - 288]["beliefs"][name]["mean"] == pytest.approx(
        values[350], abs=1
    )
    assert name == "load" or own[-1]["status"] == "ok"


def test_a_config_that_does_not_load_is_not_passed_off_as_ready(tmp_path):
    field = Field(
        "door", "state", {}, states=("off", "on"), routes=[{"topic": "a/#/b", "read": {"door": "$"}}]
    )
    with pytest.raises(TrackerError, match="needs an edit before it will load"):
        write_config(Inventory("a test", [DeviceType("home", "", [field])]), tmp_path / "tracker.yaml")


def test_a_normal_covers_every_season_that_was_heard(tmp_path):
    times = START + HOUR / 2 * np.arange(6000)
    noise = np.random.default_rng(5).normal(size=6000)
    winter = np.clip(1.2 - np.arange(6000) / 1000, 0, 1)
    boiler = {"b": Readout(times, np.round(20 + 40 * winter + (0.2 + 5 * winter) * noise, 1))}
    config = discovered(tmp_path, boiler, until=np.inf)
    assert not any(abnormal(run(config, {"b": Readout(*(it[:200] for it in boiler["b"]))}, START)[1]))
