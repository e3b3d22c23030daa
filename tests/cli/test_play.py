"""`tracker run --play` shows what `tracker replay` gives."""

import json
import os
import signal
import subprocess
import sys
from urllib.request import urlopen

import pytest

from tests.rig import free_port, tracker
from tests.web.rig import Held, finish
from tracker.engine import Config, Engine
from tracker.engine.replay import replay
from tracker.web.entity_view import describe_entity
from tracker.web.history import MOST_POINTS, HistoryCache
from tracker.web.playback import MOST_KEPT, Playback

T = 1_500_000_000
NAMES = ("hall", "loft")
LEVEL = {"type": "level", "mean": 18, "sd": 20, "wander": 5, "per": "1min"}
MODEL = {"family": "kalman", "components": {"level": LEVEL}, "stale_after": "5min"}
MODEL["inputs"] = {"temp": {"measures": "level", "sd": 1}}
CONFIG = {
    "models": {"m": MODEL},
    "routes": [{"topic": "home/{entity}", "model": "m", "read": {"temp": {"path": "$", "max": 50}}}],
}


def files(folder, values):
    lines = [{"topic": "home/hall", "payload": it, "at": T + 60 * n} for n, it in enumerate(values)]
    lines.insert(0, {"topic": "home/loft", "payload": 9, "at": T})
    (folder / "in.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (folder / "tracker.yaml").write_text(json.dumps(CONFIG))


@pytest.mark.slow
def test_the_page_has_the_beliefs_of_a_replay_and_nothing_real_is_touched(tmp_path):
    files(tmp_path, [18 + n % 7 for n in range(500)])
    real = {"TRACKER_BROKER": f"mqtt://127.0.0.1:{free_port()}", "TRACKER_STATE": str(tmp_path / "state")}
    command = [sys.executable, "-m", "tracker", "run", ".", "--play", "in.jsonl", "--http", "127.0.0.1:0"]
    with subprocess.Popen(
        command, cwd=tmp_path, env=os.environ | real, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            said = dict(process.stdout.readline().split()[:2] for _ in range(4))
            hall, loft = (json.load(urlopen(f"{said['Page']}api/entity?model=m&id={it}")) for it in NAMES)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0 and said["Broker"] != real["TRACKER_BROKER"]
    assert {path.name for path in tmp_path.iterdir()} == {"in.jsonl", "tracker.yaml"}
    events = replay(Engine(Config.model_validate(CONFIG)), tmp_path / "in.jsonl")
    posteriors = [it.payload for it in events if it.topic == "beliefs/m/hall/posterior"]
    means = {it["ts"]: it["beliefs"]["level"]["mean"] for it in posteriors if "predicted_for" not in it}
    past = hall["view"]["past"]
    assert dict(zip(past["times"], [it[0] for it in past["beliefs"][0]], strict=True)) == means
    assert hall["status"]["playback"] == {"file": "in.jsonl", "ts": T + 60 * 499, "finished": True}
    assert (hall["view"]["stale"], hall["view"]["silent_for"]) == (False, 0)
    assert (loft["view"]["stale"], loft["view"]["silent_for"]) == (True, 60 * 499)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "words"), [((), "9 of 10 readings were refused"), (("--state", "s"), "leave out --state")]
)
def test_a_play_that_cannot_go_well_fails(tmp_path, options, words):
    files(tmp_path, [99] * 9)
    result = tracker("run", ".", "--play", "in.jsonl", "--http", "127.0.0.1:0", *options, cwd=tmp_path)
    assert result.returncode == 1 and words in result.stderr


def test_a_long_table_is_charted_whole_with_its_peaks_and_its_gaps(tmp_path):
    count, peak = 2 * MOST_KEPT, 1234
    rows = [f"{T + 3600 * n},{28 if n == peak else 18 + n % 3}" for n in range(count) if not 5000 < n < 6000]
    (path := tmp_path / "in.csv").write_text("\n".join(["ts,temp", *rows]))
    playback = Playback(Config.model_validate(CONFIG), path.name)
    list(replay(playback.engine, path))
    source = Held([playback.engine], playback=playback)
    whole, day = (
        finish(describe_entity(source, HistoryCache(), "m", "table", 0, span))["past"] for span in (0, 86400)
    )
    assert {T, T + 3600 * peak, T + 3600 * (count - 2), T + 3600 * (count - 1)} <= set(whole["times"])
    assert len(whole["times"]) <= MOST_POINTS and len(whole["gaps"]) == 1
    assert (len(day["times"]), day["gaps"]) == (25, [])
