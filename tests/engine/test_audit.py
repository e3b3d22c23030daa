"""What a run over a file says of its refusals, and of routes that match nothing."""

import json

import pytest

from tracker.base.times import HOUR
from tracker.cli.preview import preview
from tracker.engine import Config, Engine, Message
from tracker.engine.audit import Audit
from tracker.engine.ingest.recorded_table import recorded_table
from tracker.engine.ingest.routing.misses import FEWEST, MOST_KEYS, PATIENCE, Misses
from tracker.engine.observers import Observers
from tracker.engine.replay import replay
from tracker.errors import TrackerError
from tracker.learning.continuous.runs import read_runs
from tracker.report import ReplayResult
from tracker.tables import read_table

T = 1_772_442_900
LEVEL = {"type": "level", "mean": 18, "sd": 20, "wander": 1, "per": "1h"}
MODEL = {
    "family": "kalman",
    "components": {"level": LEVEL},
    "inputs": {name: {"measures": "level", "sd": 1} for name in "ab"},
}


def configured(*routes):
    filled = [{"topic": "home/{entity}/state", "model": "m", "read": {"a": "temp"}} | it for it in routes]
    return Config.model_validate({"models": {"m": MODEL}, "routes": filled})


@pytest.fixture
def save(tmp_path):
    def save(messages):
        lines = [{"topic": topic, "payload": it, "at": T + n} for n, (topic, it) in enumerate(messages)]
        (path := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, lines)))
        return path

    return save


def audited(path, *routes):
    audit = Audit(config := configured(*routes))
    engine = Engine(config, observers=audit.watching())
    list(replay(engine, path))
    return "\n".join(audit.conclude(engine, path))


def sensed(count, **values):
    return [("sensors/m/e", values)] * count


def homes(count, payload, name="hall"):
    return [(f"home/{name}/state", payload)] * count


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (sensed(1, a="warm"), "bad_value"),
        (sensed(1, a=1, ts="noon"), "bad_time"),
        (sensed(1, a=1, ts=2 * T), "future"),
        ([("sensors/m/e", "{")], "not_json"),
        (homes(1, {"temp": 99}), "bad_value"),
    ],
)
def test_a_run_fails_only_if_most_readings_are_refused(save, bad, cause):
    route, good = {"read": {"a": {"path": "temp", "max": 50}}}, homes(5, {"temp": 1}, "e")
    assert f"5 of 10 readings were refused:\n  5 {cause}, such as" in audited(save(good + bad * 5), route)
    with pytest.raises(TrackerError, match=f"6 of 11 readings were refused:\n  6 {cause}, such as"):
        audited(save(good + bad * 6), route)


def test_other_traffic_is_no_refusal(save):
    assert audited(save(sensed(2, a=1) + [("lights/on", "{")] * 50)) == ""


@pytest.mark.parametrize(
    ("messages", "why"),
    [(sensed(3, c=1), "no value for any input"), ([("x", 1)], "on other topics")],
)
def test_a_run_that_reads_nothing_fails(save, messages, why):
    with pytest.raises(TrackerError, match=f"holds no reading .*{why}"):
        audited(save(messages))


def test_an_input_that_never_gave_a_value_is_named(save):
    said = audited(save(sensed(9, a=1, b="warm")))
    assert "all values of b were refused (9), such as: " in said and "readings" not in said


def test_a_poll_that_repeats_its_old_entries_does_not_fail(save):
    entries = [{"ts": T - 10**6 + 3600 * n, "a": n % 7} for n in range(240)]
    said = audited(save([("sensors/m/e", entries[: n + 1]) for n in range(0, 240, 20)]))
    refused, total = (int(word.replace(",", "")) for word in said.split()[1:4:2])
    assert "too_late" in said and refused > total / 2


def test_labels_are_judged_apart_from_readings(tmp_path):
    rows = [f"{T + n},{n % 3},{'high' if n else 1}" for n in range(200)]
    (path := tmp_path / "in.csv").write_text("\n".join(["ts,a,level", *rows]))
    with pytest.raises(TrackerError, match=r"199 of 200 labels for m were refused:\n.*'high'"):
        ReplayResult("c", configured(), path)


def test_a_report_fails_if_most_labels_have_no_belief_to_score(save):
    labels = [("labels/m/e", {"ts": T - n, "level": 1}) for n in range(200)]
    with pytest.raises(TrackerError, match=r"199 of 200 labelled times of m\.level"):
        ReplayResult("c", configured(), save(sensed(1, a=1) + labels))


@pytest.mark.parametrize(
    ("route", "key", "nearest"),
    [
        ({"read": {"b": "air.humidty"}}, "read.b", "air.humidity"),
        ({"read": {"b": "humidity"}}, "read.b", "air.humidity"),
        ({"read": {"b": "probes[?id=='9'].value | [0]"}}, "read.b", "probes[0].value"),
        ({"read": {"b": "PM25"}}, "read.b", '"pm2.5"'),
        ({"time": "Stamp"}, "time", "stamp"),
        ({"when": {"knd": "air"}}, "when", "kind"),
        ({"when": {"kinds": {"not": "water"}}}, "when", "kind"),
        ({"each": "probe"}, "each", "probes"),
        ({"label": {"level": "truth"}, "each": "probes", "read": {"b": "value"}}, "label.level", "true"),
    ],
)
def test_a_path_that_matches_nothing_is_named_with_the_nearest_key(save, route, key, nearest):
    payload = {"temp": 1, "air": {"humidity": 2}, "stamp": T, "kind": "air", "pm2.5": 3}
    payload["probes"] = [{"id": "1", "value": 2, "true": 2}]
    path, notes = save(homes(3, payload)), []
    recorded_table(path, None, configured({}, route), notes.append)
    lines, _ = preview(configured({}, route), "home/a/state", json.dumps(payload).encode())
    for said in (audited(path, {}, route), *notes, lines[-2]):
        assert said.startswith(f"warning: routes.1.{key}: ") and said.endswith(f"key is {nearest!r}")
    assert notes


def test_a_key_that_only_some_devices_send_is_no_miss(save):
    messages = homes(30, {"temp": 1}) + homes(1, {"wet": None}, "loft")
    route = {"read": {"a": "temp", "b": "wet"}, "when": {"unit": {"not": "F"}}, "format": "zigbee2mqtt"}
    assert audited(save(messages), route) == ""


def test_a_topic_that_matches_nothing_is_named_with_the_nearest(save):
    path = save([("homes/hall/state", {"temp": 1}), ("home/hall/lights/set", 1)])
    for run in (lambda: audited(path, {}), lambda: recorded_table(path, None, configured({}), print)):
        with pytest.raises(TrackerError, match=r"routes\.0\.topic: .* nearest topic is 'homes/hall/state'"):
            run()


def test_a_fit_fails_if_most_readings_are_refused(save):
    path = save(homes(2, {"temp": 1}) + homes(3, {"temp": 99}))
    with pytest.raises(TrackerError, match="3 of 5 readings were refused"):
        recorded_table(path, None, configured({"read": {"a": {"path": "temp", "max": 50}}}), print)


def test_a_refit_fails_if_most_rows_are_refused(tmp_path):
    def runs(every):
        rows = [f"{T + n},{'err' if n % every else 1}," for n in range(30)]
        (path := tmp_path / "in.csv").write_text("\n".join(["ts,a,b", *rows]))
        return read_runs(configured().models["m"], read_table(path))

    assert runs(2)[1] == 15
    with pytest.raises(TrackerError, match=r"20 of 30 rows were refused:\n.*a: 'err'"):
        runs(3)


def test_a_refit_names_an_input_that_never_gave_a_value(tmp_path, caplog):
    (path := tmp_path / "in.csv").write_text(f"ts,a,b\n{T},1,err\n{T + 1},2,err")
    read_runs(configured().models["m"], read_table(path))
    assert "all values of b were refused, such as 'err'" in caplog.text


@pytest.mark.parametrize(("key", "told_at"), [("Temp", FEWEST - 1), ("power", PATIENCE / HOUR)])
def test_a_service_is_told_once_and_sooner_of_a_misspelling(key, told_at):
    misses, told = Misses(), []
    engine = Engine(configured({}), observers=Observers(misses=misses))
    for hour in range(40):
        engine.handle(Message("home/hall/state", json.dumps({key: 1}).encode(), T + HOUR * hour))
        told += [(hour, misses.news.pop()[0])] if misses.news else []
    assert told == [(told_at, "routes.0.read.a")]


def test_watching_is_bounded_and_ends_with_a_match():
    engine = Engine(config := configured({}), observers=Observers(misses=(misses := Misses())))
    watch = misses.watch("routes.0", config.routes[0])
    for n in range(100):
        engine.handle(Message(f"home/{n}/state", json.dumps({f"k{n}-{i}": 1 for i in range(99)}).encode(), T))
    assert len(watch.values[0].keys) < 2 * MOST_KEYS
    engine.handle(Message("home/a/state", b'{"temp": 1}', T))
    assert not watch.values
