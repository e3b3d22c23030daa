import asyncio
import json
import signal
import subprocess

import pytest
import yaml
from typer.testing import CliRunner

from tests.discovery.trial import iso, traffic, wave
from tests.rig import TRACKER, message, publish
from tracker.cli import app
from tracker.engine import Engine, load_config
from tracker.engine.edits.layouts import layouts
from tracker.engine.ingest.recordings import format_message
from tracker.engine.replay import replay
from tracker.errors import TrackerError


def discover(*arguments):
    return CliRunner().invoke(app, ["discover", *map(str, arguments)], catch_exceptions=False).stdout


def tracked(config, path):
    events = list(replay(Engine(load_config(config)), path))
    assert [it.payload for it in events if it.topic == "beliefs/rejected"] == []
    return {(it.payload["model"], it.payload["entity"]) for it in events if it.topic.endswith("/posterior")}


@pytest.fixture
def recording(tmp_path):
    path = tmp_path / "day.jsonl"
    sent = traffic(
        lambda n, at: [("sensors/hall", {"temp": wave(n), "rssi": -n}), ("gate/g1/door", "open")], 4
    )
    path.write_bytes(b"".join(map(format_message, sent)))
    return path


@pytest.mark.slow
def test_a_recording_gives_a_config_that_runs_and_is_replaced_only_by_force(recording, tmp_path):
    out = tmp_path / "tracker.yaml"
    assert "about every 60 s" in discover(recording) and not out.exists()
    shown = discover(recording, "--out", out)
    assert "rssi (link quality)" in shown and f"tracker run {out} --play {recording}" in shown
    assert tracked(out, recording) >= {("temp", "hall"), ("door", "g1")}
    assert "closed" in layouts(load_config(out))["door"][""]  # The service stores a route's map.
    with pytest.raises(TrackerError, match="--force"):
        discover(recording, "--out", out)
    discover(recording, "--out", out, "--force", "--topic", "gate/#")
    assert list(yaml.safe_load(out.read_text())["models"]) == ["door"]


def test_a_tables_entity_is_named_after_it_and_its_flags_and_codes_are_left_out(tmp_path):
    path, out = tmp_path / "meter.csv", tmp_path / "tracker.yaml"
    cells = [f"{wave(n)}," for n in range(20)] + ["High,High", "Low,Low"] * 3
    rows = [
        f"{iso(1.8e9 + 60 * n)},{own},{2e14 + n % 3},{'on' if n % 3 else 'off'}"
        for n, own in enumerate(cells)
    ]
    path.write_text("\n".join(["when,level,flag,raw,pump", *rows]))
    shown = discover(path)
    assert "flag (it repeats another column)" in shown and "raw (too large" in shown
    path.write_text("\n".join(["when,pump", *(f"{row.split(',')[0]},{row.split(',')[-1]}" for row in rows)]))
    discover(path, "--out", out)
    assert tracked(out, path) == {("pump", "meter")}


@pytest.mark.slow
def test_a_tables_columns_are_found_again_by_its_config(tmp_path):
    path, out = tmp_path / "export.csv", tmp_path / "tracker.yaml"
    rows = [
        f"{2 * n + k},{iso(1.8e9 + 60 * n)},{name},{wave(n, k)},-{70 + n}"
        for n in range(10)
        for k, name in enumerate("ab")
    ]
    path.write_text("\n".join(["RECORD,when,probe,Water temp (°C),RSSI", *rows]))
    shown = discover(path, "--out", out)
    assert "°C" in shown and "RSSI (link quality)" in shown
    assert {it for it in tracked(out, path) if "anomaly" not in it[0]} == {
        ("water_temp", "a"),
        ("water_temp", "b"),
    }


def test_a_saved_list_of_nightscout_entries_loses_its_error_codes(tmp_path):
    entries = [{"type": "sgv", "sgv": it, "date": 1.8e12 + 3e5 * n} for n, it in enumerate((104, 5, 110))]
    (path := tmp_path / "entries.json").write_text(json.dumps(entries))
    assert "glucose  number  104 to 110 mg/dL  2 readings" in discover(path)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--topic", "other/#"], "nothing to track"),
        (["--entity", "x"], "for tables"),
        (["--duration", 1], "whole"),
    ],
)
def test_mistakes_are_named(recording, options, words):
    with pytest.raises(TrackerError, match=words):
        discover(recording, *options)


@pytest.mark.slow
async def test_listening_ends_at_an_interrupt_and_still_writes(mosquitto, tmp_path):
    arguments = ["discover", "--broker", str(mosquitto.broker), "--out", tmp_path / "live.yaml"]
    process = await asyncio.create_subprocess_exec(
        *TRACKER, *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    while b"Listening" not in await asyncio.wait_for(process.stderr.readline(), 60):
        assert process.returncode is None
    await publish(mosquitto.broker, message("gate/g1/door", b"open"))
    await asyncio.sleep(0.3)
    process.send_signal(signal.SIGINT)
    shown, _ = await asyncio.wait_for(process.communicate(), 60)
    assert process.returncode == 0 and f"--broker {mosquitto.broker}" in shown.decode()
    assert list(load_config(tmp_path / "live.yaml").models) == ["door"]
