"""What a new user meets between a device's message and a fitted model."""

import json
import random
import re
import shutil
import subprocess
from importlib.metadata import version
from itertools import islice

import pytest
from typer.testing import CliRunner

from tests.conftest import ROOT, skip_or_fail
from tests.engine.rig import T, make
from tests.rig import TrackerProcess, free_port
from tracker.cli import app
from tracker.engine import Config
from tracker.engine.ingest.recorded_table import recorded_table
from tracker.errors import TrackerError


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_the_version_is_shown():
    assert run("--version").stdout == f"belief-tracker {version('belief-tracker')}\n"


@pytest.mark.parametrize(
    ("payload", "code"), [('{"Toss": "heads"}', 1), ('[{"Toss": 1, "toss": "heads"}]', 0)]
)
def test_check_names_a_key_that_is_no_input(coin_config, payload, code):
    result = run("check", coin_config, "--topic", "sensors/coin/a", "--payload", payload)
    assert "ignored: 'Toss' is no input; did you mean 'toss'?" in result.stdout
    assert result.exit_code == code


def test_a_routed_recording_fits_as_one_in_the_trackers_own_form(coin_config, tmp_path):
    route = "{topic: 'desk/{entity}', model: coin, time: t, read: {toss: side.up}, label: {bias: truth}}"
    coin_config.write_text(f"{coin_config.read_text()}routes: [{route}]\n")
    draw, own, routed = random.Random(0), [], []
    for ts in range(1_772_442_900, 1_772_443_100):
        entity, bias = ts % 6, ("fair", "heavy")[ts % 2]
        toss = "heads" if draw.random() < 0.5 + 0.4 * (bias == "heavy") else "tails"
        routed.append((f"desk/{entity}", {"t": ts, "side": {"up": toss}, "truth": bias}))
        own.append((f"sensors/coin/{entity}", {"ts": ts, "toss": toss}))
        own.append((f"labels/coin/{entity}", {"ts": ts, "bias": bias}))

    def fit(messages, *options):
        path = tmp_path / "week.jsonl"
        path.write_text("\n".join(json.dumps({"topic": topic, "payload": data}) for topic, data in messages))
        return run("fit", path, "--family", "bayes", "--label", "bias", *options).stdout

    assert "heads" in fit(own)
    assert fit(routed, "--config", coin_config) == fit(own)
    with pytest.raises(TrackerError, match="add --config"):
        fit(routed)


def test_a_value_that_a_route_refuses_is_left_out_of_a_recordings_table(tmp_path):
    route = {"topic": "desk/{entity}", "model": "m", "read": {"s": "s", "x": {"path": "x", "max": 5}}}
    config, path = Config(models=make().config.models, routes=[route]), tmp_path / "week.jsonl"
    lines = [{"topic": "desk/a", "payload": {"s": "hi", "x": x}, "at": T + x} for x in (1, 999)]
    path.write_text("\n".join(map(json.dumps, lines)))
    _, table = recorded_table(path, None, config, print)
    assert (table.column("s").to_list(), table.column("x").to_list()) == (["hi", "hi"], [1, None])


def test_a_missing_time_column_is_traced_to_its_setting(tmp_path):
    (tmp_path / "week.csv").write_text("time,Light\n2026-03-02 07:00,0\n")
    with pytest.raises(TrackerError, match=r"no column 'date'.*`table\.time` in the model"):
        run("replay", "occupancy", tmp_path / "week.csv")


def test_a_fitted_model_replays_a_table_without_labels(tmp_path, caplog):
    (tmp_path / "week.csv").write_text("date,Light\n2026-03-02 07:00,0\n")
    assert "beliefs/occupancy/table/posterior" in run("replay", "occupancy", tmp_path / "week.csv").stdout
    assert "no column 'Occupancy'" in caplog.text


@pytest.mark.parametrize(("options", "warns"), [([], True), (["--entity", "fridge"], False)])
@pytest.mark.slow
def test_fit_says_which_column_it_took_for_the_entity(options, warns, tmp_path):
    draw = random.Random(0)
    rows = [f"{1772442900 + 60 * i},{name},{draw.gauss(4, 1):.2f}" for name in "abc" for i in range(30)]
    (tmp_path / "week.csv").write_text("\n".join(["ts,fridge,temp", *rows]))
    result = run("fit", tmp_path / "week.csv", "--family", "kalman", "--inputs", "temp", *options)
    assert ("'fridge' is taken as the entity" in result.stderr) == warns


@pytest.mark.slow
def test_the_readmes_first_steps_lose_nothing_on_the_embedded_broker(tmp_path):
    if not shutil.which("mosquitto_pub"):
        skip_or_fail("mosquitto_pub is not installed")
    config = re.search(r"```yaml file=pump.yaml\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "tracker.yaml").write_text(config[1])
    port = free_port()
    address = ["-h", "127.0.0.1", "-p", str(port)]
    watch = ["mosquitto_sub", *address, "-t", "beliefs/#", "-F", "%t", "-W", "60"]
    with (
        TrackerProcess(tmp_path, f"embedded://127.0.0.1:{port}", tmp_path),
        subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) as watcher,
    ):
        topics = (line.strip() for line in watcher.stdout)
        assert "beliefs/status" in topics
        for n in range(40):
            reading = ["-t", f"sensors/pump/p{n}", "-m", '{"vibration": 5.2}']
            subprocess.run(["mosquitto_pub", *address, *reading], check=True)
        posteriors = list(islice((topic for topic in topics if topic.endswith("/posterior")), 40))
        watcher.kill()
    assert posteriors == [f"beliefs/pump/p{n}/posterior" for n in range(40)]


def test_labels_for_a_model_that_is_yet_to_be_are_fitted_to_what_the_routes_read(tmp_path):
    level = {"type": "level", "sd": 100, "wander": 1, "per": 60}
    models = {it: {"family": "kalman", "components": {it: level}, "inputs": {it: {"sd": 1}}} for it in "ab"}
    routes = [{"topic": "m/{entity}", "model": it, "time": "t", "read": {it: it.upper()}} for it in "ab"]
    (config := tmp_path / "found.yaml").write_text(json.dumps({"models": models, "routes": routes}))
    draw, lines = random.Random(0), []
    for ts in range(1_767_225_600, 1_767_225_900):
        on = draw.random() < 0.5
        reading = {"t": ts, "A": draw.gauss(3 * on, 1), "B": draw.gauss(-3 * on, 1)}
        lines += [(f"m/{ts % 6}", reading), (f"labels/fan/{ts % 6}", {"ts": ts, "on": on})]
    path, out = tmp_path / "week.jsonl", tmp_path / "fitted.yaml"
    path.write_text("\n".join(json.dumps({"topic": topic, "payload": data}) for topic, data in lines))
    run("fit", path, "--config", config, "--label", "on", "--family", "naive_bayes", "--out", out)
    said = run("check", out, "--topic", "m/9", "--payload", '{"A": 1, "B": 2}').stdout
    assert "fan, entity '9'" in said and '{"a": 1, "b": 2}' in said and "b, entity '9'" in said
