"""Events about zones, in each family and wherever other events go."""

import json

import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError
from scipy.stats import multivariate_normal, norm

from tests.engine.rig import HMM, T, make, on, send
from tests.models.test_zones import box, collection, feature
from tracker.config.model import EventConfig
from tracker.engine import Config, Engine
from tracker.engine.alarms.checks import alarm_warnings
from tracker.engine.config import load_config, unbundle_config
from tracker.engine.tabulation import Tabulation

EAST = box(1, -100, 200, 100)
LEVEL = {"type": "level", "sd": 3, "wander": 0.5, "per": 1}
SENSORS = {"x": {"sd": 0.5}, "y": {"sd": 0.5}}
KALMAN = {"family": "kalman", "components": {"x": LEVEL, "y": LEVEL}, "inputs": SENSORS}
EQUATIONS = {
    "family": "state_space",
    "states": {name: {"mean": 0, "sd": 3, "wander": 0.5} for name in "xy"},
    "inputs": {name: {"measures": name, "sd": 0.5} for name in "xy"},
}
CODE = """
def start(n, rng):
    return {name: rng.normal(0, 3, n) for name in "xy"}
def move(state, dt, n, rng):
    return {name: state[name] + rng.normal(0, 0.5 * dt**0.5, n) for name in "xy"}
def read_x(state):
    return state["x"]
def read_y(state):
    return state["y"]
"""
MODELS = {
    "kalman": KALMAN,
    "equations": EQUATIONS,
    "sums": EQUATIONS | {"variables": {"x": "x", "y": "y", "u": "2 * x", "v": "x + y"}},
    "equations in particles": EQUATIONS | {"method": "particle"},
    "vitals": {
        "family": "particle",
        "vitals": {name: {"mean": 0, "sd": 30, "timescale": 7200} for name in "xy"},
        "inputs": SENSORS,
    },
    "custom": {"family": "particle", "inputs": SENSORS},
    "ensemble": {"family": "ensemble", "members": {"a": KALMAN, "b": KALMAN}},
    "derived": KALMAN | {"derived": {"y": {"latest": "north"}}},
}


def engine(model, **events):
    return Engine(Config.model_validate({"models": {"m": model | {"events": events}}}))


@pytest.mark.parametrize("name", MODELS)
def test_each_family_gives_a_random_walks_chances_now_later_and_within(name, tmp_path):
    model, area = MODELS[name], {"inside": EAST}
    if name == "custom":
        (tmp_path / "walk.py").write_text(CODE)
        model = model | {"custom": {"file": tmp_path / "walk.py"}, "particles": 20_000}
    if name == "sums":
        area = {"inside": box(2, -100, 200, 100), "position": ["u", "v"]}
    events = {"now": area, "then": area | {"in": 4}, "soon": area | {"within": 4, "time_until": True}}
    reading = {"ts": T, "x": 0, "north" if name == "derived" else "y": 0}
    first, again = (on("posterior", send(engine(model, **events), reading))[0] for _ in range(2))
    starts = 0.5 * norm.ppf((np.arange(2000) + 0.5) / 2000)
    exact = np.mean([starts > 1, norm.sf(1 - starts), np.minimum(2 * norm.sf(1 - starts), 1)], axis=1)
    assert list(first["events"].values()) == pytest.approx(exact, abs=0.035)
    assert 0 < first["time_until"]["soon"]["quantiles"]["0.05"] < 1
    assert first == again


@pytest.mark.parametrize("model", [KALMAN, EQUATIONS], ids=["kalman", "equations"])
def test_tables_use_the_joint_belief_filtered_and_smoothed(model, tmp_path):
    """Only x + y is read, so the two errors are opposed."""
    measures = {"x": 1, "y": 1} if model is KALMAN else "x + y"
    events = {"in": {"inside": box(0, 0, 50, 50)}, "soon": {"inside": EAST, "within": 1}}
    model = model | {"inputs": {"sum": {"measures": measures, "sd": 0.5}}, "events": events}
    (tmp_path / "in.csv").write_text(f"ts,sum\n{T},1\n{T + 1},2\n")
    for smooth, readings in ((False, [1]), (True, [1, 2])):
        table = Tabulation(Config.model_validate({"models": {"m": model}}), smooth=smooth)
        table.write(tmp_path / "in.csv", tmp_path / "out.csv")
        across = np.full((2, len(readings)), 9.0)
        gain = across @ np.linalg.inv(18 + np.diag([0.25, 0.75][: len(readings)]))
        belief = multivariate_normal(gain @ readings, 9 * np.eye(2) - gain @ across.T, seed=0)
        row = pl.read_csv(tmp_path / "out.csv").row(0, named=True)
        assert row["events.in"] == pytest.approx(belief.cdf([50, 50], lower_limit=[0, 0]), abs=1e-4)
        assert ("events.soon" in row) != smooth


ROBOT = {"family": "particle", "robot": {}}


@pytest.mark.parametrize("lon", [13.4, 179.9995])
def test_a_car_is_foreseen_to_cross_a_thin_zone_anywhere_on_earth(lon):
    metre = 1 / 55_800  # In degrees east, at 60° north.

    def east(metres):
        return (lon + metres * metre + 180) % 360 - 180

    gate, road = box(east(240), 59.99, east(240.1), 60.01), box(east(-50), 59.99, east(240), 60.01)
    events = {"on": {"inside": road}, "at": {"inside": gate, "in": 8}, "left": {"outside": road, "in": 8}}
    through = {"inside": gate, "within": 8, "time_until": True}
    running = engine(ROBOT | {"inputs": {"gps": {}}}, **events, through=through)
    for second in range(11):
        fix = {"lat": 60, "lon": east(20 * second), "accuracy": 1}
        posterior = on("posterior", send(running, {"ts": T + second, "gps": fix}))[0]
    chances = posterior["events"]
    assert chances["on"] > 0.999 > 0.01 > chances["at"]
    assert min(chances["left"], chances["through"]) > 0.95
    assert posterior["time_until"]["through"]["quantiles"]["0.5"] == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize(("omega", "corners"), [(0, (4, 0.3, 6, 2)), (0.5, (-0.5, 4.2, 0.5, 5))])
def test_a_driven_robots_chance_is_the_share_of_simulated_robots_that_enter(omega, corners):
    running = engine(ROBOT, e={"inside": box(*corners), "within": 10})
    reading = {"ts": T, "v": 1, "omega": omega, "fix": {"x": 0, "y": 0, "theta": 0, "accuracy": 0.05}}
    (posterior,) = on("posterior", send(running, reading))
    noise, random, dt = running.config.models["m"].robot.motion, np.random.default_rng(0), 0.05
    x, y, theta = random.multivariate_normal([0] * 3, posterior["covariance"], 4000).T
    turning = np.hypot(noise.veer_noise, noise.turn_noise * omega**0.5)
    sds, entered = dt**0.5 * np.array([noise.forward_noise, noise.sideways_noise, turning]), False
    for ahead, aside, turn in sds[:, None] * random.standard_normal((200, 3, 4000)):
        step = (dt + ahead + 1j * aside) * np.exp(1j * (theta + omega * dt / 2))
        x, y, theta = x + step.real, y + step.imag, theta + omega * dt + turn
        entered |= (corners[0] < x) & (x < corners[2]) & (corners[1] < y) & (y < corners[3])
    assert 0.2 < entered.mean() == pytest.approx(posterior["events"]["e"], abs=0.05)


def test_a_long_horizon_sees_what_comes_early_in_it():
    """A walk meets a disc of radius a from a distance r by a law whose Laplace transform is
    K₀(r√2s) / K₀(a√2s) / s. These are its values for r = 4a, after 86,400 and 30 times as many a² / σ²."""
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    disc = np.c_[2 + np.cos(angles) / 2, np.sin(angles) / 2].tolist()
    model = KALMAN | {"inputs": {name: {"sd": 0.1} for name in "xy"}}
    for days, exact in ((1, 0.762), (30, 0.815)):
        running = engine(model, e={"inside": disc, "within": f"{days}d"})
        (posterior,) = on("posterior", send(running, {"ts": T, "x": 0, "y": 0}))
        assert posterior["events"]["e"] == pytest.approx(exact, abs=0.035)


def test_a_zone_holds_only_on_its_own_map():
    model, area = ROBOT | {"robot": {"maps": {"ground": {}, "upper": {}}}}, box(-9, -9, 9, 9)
    with pytest.raises(ValidationError, match="which map this zone is on: ground, upper"):
        engine(model, e={"inside": area})
    upper = {"inside": area, "map": "upper"}
    running = engine(model, now=upper, soon=upper | {"within": 1}, out={"outside": area, "map": "upper"})
    for second, (site, chances) in enumerate([("ground", [0, 0, 1]), ("upper", [1, 1, 0])]):
        reading = {"ts": T + second, "map": site, "fix": {"x": 0, "y": 0}}
        events = on("posterior", send(running, reading))[0]["events"]
        assert list(events.values()) == pytest.approx(chances, abs=0.02)


def test_a_robot_that_is_not_located_yet_has_not_left_its_zone():
    fence, alarms = {"outside": box(13, 52, 14, 53)}, {"away": {"of": "soon", "raise": 0.6}}
    model = ROBOT | {"inputs": {"gps": {}, "compass": {}}, "alarms": alarms}
    running = engine(model, now=fence, soon=fence | {"within": 5})
    (posterior,) = on("posterior", send(running, {"ts": T, "compass": 90}))
    assert (posterior["events"], posterior["alarms"]) == ({"now": 0.5, "soon": 0.5}, {})
    assert on("posterior", send(running, {"ts": T + 1, "gps": {"lat": 51, "lon": 13.5}}))[0]["alarms"]


@pytest.mark.parametrize("refresh", [None, "1min"])
def test_a_phone_at_home_is_not_away_between_its_reports(refresh):
    settings = {"stale_after": "30min", "refresh": refresh, "alarms": {"away": {"of": "out", "raise": 0.9}}}
    home = {"outside": box(13.399, 52.4995, 13.401, 52.5005)}
    running = engine(ROBOT | settings | {"inputs": {"gps": {"every": "irregular"}}}, out=home)
    events = []
    for ts, lat in zip((T + 900 * k for k in range(10)), [52.5] * 9 + [52.52], strict=True):
        events += running.wait_until(ts)
        events += send(running, {"ts": ts, "gps": {"lat": lat, "lon": 13.4}}, at=ts)
    # Until its second report, nothing says that it stands still.
    *at_home, away = [bool(each["alarms"]) for each in on("posterior", events) if each["ts"] > T]
    assert len(at_home) >= 8 and not any(at_home) and away


def test_a_query_asks_what_a_fix_would_do_to_a_zones_chance():
    running = engine(ROBOT | {"inputs": {"gps": {}}}, out={"outside": box(13, 52, 14, 53)})
    query = {"command": "query", "readings": {"gps": {"lat": 51, "lon": 13}}, "explain": "out"}
    (reply,) = on("reply", send(running, query, at=T, kind="commands"))
    assert [reply[key]["events"]["out"] for key in ("present", "what_if")] == pytest.approx([0.5, 1])
    assert reply["explanation"]["out"]["findings"][0]["value"] == [51, 13, None, None]


def test_a_robot_refuses_a_pair_that_is_not_its_position():
    with pytest.raises(ValidationError, match="but for lon and lat"):
        engine(ROBOT | {"inputs": {"gps": {}}}, e={"inside": EAST, "position": ["speed", "lat"]})


def test_a_geofence_raises_an_alarm_feeds_a_model_and_is_scored():
    events = {"left": {"outside": box(-5, -5, 5, 5)}, "leaving": {"outside": box(-5, -5, 5, 5), "within": 4}}
    fence = KALMAN | {"events": events, "alarms": {"away": {"of": "left", "raise": 0.9}}}
    fed = KALMAN | {"inputs": {"x": {"from": "m.left", "kind": "sample", "sd": 0.001, "gate": None}}}
    running = Engine(Config.model_validate({"models": {"m": fence, "fed": fed}}))
    raised = []
    for second, y in enumerate([0, 0, 0, 0, 0, 0, 2, 4, 6, 8, 6, 4, 2, 0]):
        own, chained = on("posterior", send(running, {"ts": T + second, "x": 0, "y": y}))
        send(running, {"ts": T + second, "x": 0, "y": y}, kind="labels")
        assert chained["beliefs"]["x"]["mean"] == pytest.approx(own["events"]["left"], abs=0.001)
        assert own["events"]["leaving"] >= own["events"]["left"]
        raised.append(bool(own["alarms"]))
    assert (raised[:8], raised[9], raised[-1]) == ([False] * 8, True, False)
    scores = running.runtimes["m"].scorer.report()["events"]["leaving"]
    assert (scores["variable"], scores["labels"]["outcomes"]) == ("x, y", {"no": 4, "yes": 7})


def test_the_file_is_part_of_the_version_and_of_the_bundle(tmp_path):
    model = KALMAN | {"events": {"docked": {"inside": "zones.geojson", "feature": "dock"}}}
    (tmp_path / "tracker.yaml").write_text(json.dumps({"models": {"m": model}}))
    configs = []
    for east in (1, 2):
        (tmp_path / "zones.geojson").write_text(json.dumps(collection(feature("dock", box(0, 0, east, 1)))))
        configs.append(load_config(tmp_path))
    old, new = (config.models["m"] for config in configs)
    assert old.version != new.version
    assert old.fingerprint == new.fingerprint
    assert configs[0].edited_in(configs[1]) == {"m"}
    (tmp_path / "zones.geojson").unlink()
    assert unbundle_config(configs[0].origin.bundle).models["m"].version == old.version


@pytest.mark.parametrize(("dwell", "count"), [(0, 1), (10, 0)])
def test_a_geofence_that_would_be_raised_before_the_first_fix_is_warned_of(dwell, count):
    model = KALMAN | {"alarms": {"away": {"of": "left", "raise": 0.9, "dwell": dwell}}}
    warnings = alarm_warnings(engine(model, left={"outside": box(0, 0, 1, 1)}).config.models["m"])
    assert ["until it is located" in str(each) for each in warnings] == [True] * count


def test_an_event_without_a_zone_is_stored_as_it_was():
    dumped = EventConfig.model_validate({"variable": "y", "above": 1}).model_dump(mode="json")
    assert dumped == {"above": 1, "below": None, "variable": "y", "states": [], "ahead": 0}


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"inside": EAST, "variable": "x"}, "a zone takes no"),
        ({"inside": EAST, "outside": EAST}, "not both"),
        ({"variable": "x", "above": 0, "feature": "dock"}, "belongs to a zone"),
        ({"inside": EAST, "position": ["x", "z"]}, "unknown variable 'z'"),
        ({"inside": EAST, "position": ["x", "x"]}, "two different"),
        ({"inside": EAST, "position": ["lat", "lon"]}, "longitude first"),
        ({"inside": EAST, "map": "upper"}, "no 'maps'"),
        ({"inside": "absent.geojson"}, "there is no file"),
    ],
)
def test_a_zone_that_does_not_suit_its_model_is_refused(event, message):
    with pytest.raises(ValidationError, match=message):
        engine(KALMAN, e=event)


def test_a_family_without_positions_is_named():
    with pytest.raises(ValidationError, match="the hmm family cannot say whether a position is in a zone"):
        make(**HMM, events={"e": {"inside": EAST}})
