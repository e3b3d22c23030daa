"""A short pass through each thing that the package needs a library for, which `.ci/versions` also runs.

It may import only pytest and what the package itself installs.
"""

import json
import math
import random
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.main import get_command
from typer.testing import CliRunner

from tests.rig import TrackerProcess, eventually, free_port, message, publish, subscribed
from tracker.cli import app
from tracker.engine import load_config
from tracker.service.mqtt.broker import Broker

EVERY_FAMILY = Path(__file__).parent / "service" / "stores"
T = 1_772_442_900


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def posteriors(output):
    events = map(json.loads, output.splitlines())
    return [event["payload"] for event in events if event["topic"].endswith("/posterior")]


@pytest.mark.slow
async def test_every_family_is_served_and_goes_on_after_a_stop_and_a_crash(tmp_path):
    models, broker = load_config(EVERY_FAMILY).models, Broker("127.0.0.1", free_port(), version="3.1.1")
    service = TrackerProcess(EVERY_FAMILY, f"embedded://127.0.0.1:{broker.port}", tmp_path)
    values = {"x": 1.5, "flag": 1, "motion": 1, "v": 0.1, "landmarks": [{"id": 1, "range": 2, "bearing": 0}]}
    last = dict.fromkeys(models, 0)

    def newest(received):
        return {each["model"]: each["seq"] for each in (json.loads(it.payload) for it in received)}

    for end in (service.stop, service.kill, service.stop):
        try:
            service.start(wait=False)
            await eventually(service.ready, 600)
            async with subscribed(broker, "beliefs/+/bed/posterior") as received:
                await publish(broker, *(message(f"sensors/{model}/bed", values) for model in models))
                await eventually(lambda last=last: all(newest(received).get(m, 0) > last[m] for m in models))
            last = newest(received)
            metrics = {each.name: each for each in text_string_to_metric_families(service.get("/metrics")[1])}
            counted = [each.labels["model"] for each in metrics["tracker_entities"].samples if each.value]
            assert sorted(counted) == sorted(models)
            status, view = service.get("/api/entity?model=hmm&id=bed")
            assert status == 200 and '"ill"' in view
            assert not end()
        finally:
            service.kill()
    assert min(last.values()) >= 3
    assert "Traceback" not in service.log.read_text()


@pytest.fixture
def table(tmp_path):
    """Spells of illness in which `x` is far from 0, on either side, and `y` is high."""
    draw, rows = random.Random(0), ["time,x,y,ill"]
    for minute in range(1200):
        ill = minute // 40 % 2
        x, y = draw.gauss(ill * draw.choice([-6, 6]), 1), draw.gauss(3 * ill, 1)
        rows.append(f"2026-03-02 {minute // 60:02}:{minute % 60:02},{x:.2f},{y:.2f},{('no', 'yes')[ill]}")
    (tmp_path / "day.csv").write_text("\n".join(rows))
    return tmp_path / "day.csv"


@pytest.mark.parametrize("family", ["hmm", "naive_bayes", "logit", "network"])
@pytest.mark.slow
def test_a_fitted_classifier_tells_the_states_apart(table, tmp_path, family):
    run("fit", table, "--family", family, "--label", "ill", "--out", tmp_path / "tracker.yaml")
    said = [each["beliefs"]["ill"]["probs"]["yes"] for each in posteriors(run("replay", tmp_path, table))]
    assert len(said) == 1200
    assert sum((p > 0.5) == minute // 40 % 2 for minute, p in enumerate(said)) > 0.9 * 1200


@pytest.mark.slow
def test_a_fitted_filter_follows_its_reading_and_is_reported_on(table, tmp_path):
    run("fit", table, "--family", "kalman", "--inputs", "y", "--out", tmp_path / "tracker.yaml")
    means = [each["beliefs"]["y"]["mean"] for each in posteriors(run("replay", tmp_path, table))]
    assert math.dist(means, [minute // 40 % 2 * 3 for minute in range(1200)]) / math.sqrt(1200) < 0.9
    run("fit", table, "--label", "ill", "--out", tmp_path / "tracker.yaml", "--force")
    assert "Brier score" in run("report", tmp_path, table)


def test_a_network_answers_a_proposition():
    question = "burglary=yes | john_calls=yes and mary_calls=yes"
    assert "0.284" in run("query", "textbook/burglary", "--probability", question)


def test_a_route_reads_a_path_and_a_local_time(coin_config, tmp_path):
    route = (
        "{topic: 'desk/{entity}', model: coin, time: {path: t, zone: Europe/Berlin}, read: {toss: 'a[1].b'}}"
    )
    coin_config.write_text(f"{coin_config.read_text()}routes: [{route}]\n")
    line = {"topic": "desk/a", "payload": {"t": "2026-03-02T10:15:00", "a": [{}, {"b": "heads"}]}}
    (tmp_path / "line.jsonl").write_text(json.dumps(line))
    (posterior,) = posteriors(run("replay", coin_config, tmp_path / "line.jsonl"))
    assert posterior["ts"] == T and posterior["beliefs"]["bias"]["probs"]["heavy"] > 0.5


def test_a_map_is_read_from_its_image():
    assert "laser" in run("check", "laser")


def test_every_command_has_its_help():
    for name in get_command(app).commands:
        assert name in run(name, "--help")
