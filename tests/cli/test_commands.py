import asyncio
import gzip
import json
import subprocess

import pytest

from tests.rig import TRACKER, TrackerProcess, message, publish, tracker
from tracker.base.scenarios import scenario_names
from tracker.engine.ingest.recordings import read_recording


def events_of(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize("scenario", scenario_names())
@pytest.mark.slow
def test_every_scenario_passes_check_without_warnings(scenario):
    result = tracker("check", scenario)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.slow
def test_a_bad_config_gets_its_file_line_and_cause(coin_config, command):
    coin_config.write_text(coin_config.read_text().replace("variable:", "varible:"))
    result = tracker(command, coin_config)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert f"{coin_config}:5:" in result.stderr and "did you mean 'variable'" in result.stderr


@pytest.mark.slow
def test_a_seeded_simulation_repeats_and_replays_to_calibration(tmp_path):
    plain, zipped = tmp_path / "ward.jsonl", tmp_path / "ward.jsonl.gz"
    for out in (plain, zipped):
        assert tracker("simulate", "ward", "--duration", 60, "--seed", 3, "--out", out).returncode == 0
    assert gzip.decompress(zipped.read_bytes()) == plain.read_bytes()
    assert "--force" in tracker("simulate", "ward", "--out", plain).stderr
    events = events_of(tracker("replay", "ward", zipped))
    assert events[-1]["topic"].endswith("/calibration")
    final = {event["topic"]: event["payload"] for event in events}
    assert final["beliefs/ward/calibration"]["variables"]["sepsis"]["count"] > 10


@pytest.mark.slow
def test_replay_names_a_broken_line_and_goes_on(coin_config, tmp_path):
    line = json.dumps({"topic": "sensors/coin/a", "payload": {"toss": "heads"}})
    file = tmp_path / "saved.txt"
    file.write_text(f"\ufeff{line}\r\n\r\n{line[:20]}\r\n{line}", encoding="utf-8")
    result = tracker("replay", coin_config, file)
    assert result.returncode == 1 and f"{file}:3:" in result.stderr
    assert [event["payload"].get("seq") for event in events_of(result)] == [1, 2, None]


@pytest.mark.slow
def test_replay_fires_timers_only_for_lines_with_an_arrival_time(coin_config, tmp_path):
    def topics(*extras):
        lines = [{"topic": "sensors/coin/a", "payload": '{"toss": "heads"}', **extra} for extra in extras]
        result = tracker("replay", coin_config, "/dev/stdin", input="\n".join(map(json.dumps, lines)))
        return [event["topic"] for event in events_of(result)]

    assert "beliefs/coin/a/alarm" in topics({"at": 0}, {"at": 86400})
    assert "beliefs/coin/a/alarm" not in topics({}, {})


@pytest.mark.slow
async def test_record_keeps_each_payload_byte_for_byte(mosquitto, tmp_path):
    out = tmp_path / "live.jsonl.gz"
    sent = [message("sensors/m/é", b'{"x": NaN }'), message("labels/m/a", b"\xff\x00")]
    arguments = ["record", "--broker", str(mosquitto.broker), "--out", out, "--duration", "2"]
    recorder = await asyncio.create_subprocess_exec(*TRACKER, *arguments, stderr=subprocess.PIPE)
    while b"recording" not in await asyncio.wait_for(recorder.stderr.readline(), 30):
        assert recorder.returncode is None
    await publish(mosquitto.broker, *sent)
    assert await recorder.wait() == 0
    assert [(m.topic, m.payload) for m in read_recording(out)] == [(m.topic, m.payload) for m in sent]


@pytest.mark.slow
def test_watch_shows_what_the_service_makes_of_a_simulation(mosquitto, tmp_path):
    with TrackerProcess("ward", mosquitto.broker, tmp_path):
        assert tracker("simulate", "ward", "--broker", mosquitto.broker, "--duration", 1.5).returncode == 0
        result = tracker("watch", "--broker", mosquitto.broker, "--duration", 1)
    assert result.returncode == 0 and "P(sepsis = yes)" in result.stdout


@pytest.mark.slow
def test_the_demo_shows_posteriors_and_ends_by_itself():
    result = tracker("demo", "--duration", 2)
    assert result.returncode == 0, result.stderr
    assert all(
        text in result.stdout for text in ("mqtt://127.0.0.1:", "http://127.0.0.1:", "bed-1", "robot-1")
    )


def test_a_fitted_config_replays_its_table(tmp_path, public_data):
    folder, config = public_data / "occupancy", tmp_path / "office.yaml"
    options = ["--label", "occupied=Occupancy", "--inputs", "Light", "--out", config]
    assert tracker("fit", folder / "datatraining.txt", *options).returncode == 0
    scores = events_of(tracker("replay", config, folder / "datatest.txt"))[-1]["payload"]["variables"]
    assert scores["occupied"]["count"] == 2665 and scores["occupied"]["brier"] < 0.03
