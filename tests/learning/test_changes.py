"""Sensors that report changes are told from samplers, and labels get the rows that the engine would score."""

import json

import numpy as np
import pytest

from tracker.engine.ingest import label_times
from tracker.engine.ingest.recorded_table import recorded_table
from tracker.learning.changes import reports_changes
from tracker.learning.labelled import Feature


def switch(random, states=2, repeats=0.0):
    moves = random.integers(1, states, 200) * (random.random(200) >= repeats)
    return np.cumsum(random.exponential(3600, 200)), np.cumsum(moves) % states


def sampled(series, at):
    return at, series[1][np.searchsorted(series[0], at, side="right") - 1]


def beating(series, period):
    return sampled(series, np.union1d(series[0], np.arange(series[0][0], series[0][-1], period)))


def temperature(random):
    return 60.0 * np.arange(8000), 20 + np.sin(np.arange(8000) / 230) + random.normal(0, 0.03, 8000).cumsum()


def dead_band(series, band):
    kept = [0]
    for row, value in enumerate(series[1]):
        kept += [row] * bool(abs(value - series[1][kept[-1]]) >= band)
    return series[0][kept], series[1][kept]


def plug(random):
    gaps = np.where(np.arange(900) % 30 == 0, random.exponential(40_000, 900), random.exponential(20, 900))
    return np.cumsum(gaps), np.where(np.arange(900) % 30 == 29, 0, random.normal(1500, 20, 900).round())


def sometimes(random, series, count):
    return sampled(series, np.sort(random.uniform(series[0][0], series[0][-1], count)))


def rounded(series, digits):
    return series[0], series[1].round(digits)


SENSORS = {
    "door": (True, 2, switch),
    "door with repeats": (True, 2, lambda r: switch(r, repeats=0.12)),
    "door with a heartbeat": (True, 2, lambda r: beating(switch(r), 900)),
    "programme": (True, 5, lambda r: switch(r, 5)),
    "thermostat": (True, 0, lambda r: dead_band(temperature(r), 0.3)),
    "thermostat in tenths": (True, 0, lambda r: dead_band(rounded(temperature(r), 1), 0.05)),
    "thermostat with a heartbeat": (True, 0, lambda r: beating(dead_band(temperature(r), 0.3), 1800)),
    "plug": (True, 0, plug),
    "polled door": (False, 2, lambda r: sampled(switch(r), np.arange(30_000.0, 500_000, 600))),
    "door seen now and then": (False, 2, lambda r: sometimes(r, switch(r), 80)),
    "thermometer": (False, 0, temperature),
    "laboratory": (False, 0, lambda r: sometimes(r, temperature(r), 60)),
    "laboratory in tenths": (False, 0, lambda r: rounded(sometimes(r, temperature(r), 400), 1)),
    "clock": (False, 0, lambda r: (np.arange(99.0), np.arange(99.0))),
}


@pytest.mark.parametrize("name", SENSORS)
def test_a_sensor_that_reports_changes_is_told_from_a_sampler(name):
    expected, states, draw = SENSORS[name]
    for seed in range(10):
        times, values = draw(np.random.default_rng(seed))
        feature = Feature(name, values.astype(float), tuple("abcde"[:states]))
        assert reports_changes(feature, times, np.zeros(len(times), np.intp)) == expected, seed


def rows_of(tmp_path, readings, labels):
    messages = [{"topic": "sensors/m/a", "payload": {"ts": ts, "x": 5}} for ts in readings]
    messages += [{"topic": "labels/m/a", "payload": label} for label in labels]
    (tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, messages)))
    return recorded_table(tmp_path / "r.jsonl", None, None, print)[1].frame.select("ts", "x", "y").rows()


def test_labels_have_rows_at_the_times_that_the_engine_scores(tmp_path):
    labels = [
        {"ts": 0, "until": 240, "y": "a"},
        {"ts": 250, "until": 260, "y": "b"},
        {"ts": 500, "y": "c"},
        {"ts": 10, "y": "early"},
    ]
    assert rows_of(tmp_path, [70, 180, 490], labels) == [
        (70, 5, None),
        (120, None, "a"),
        (180, 5, "a"),
        (250, None, "b"),
        (490, 5, None),
        (500, None, "c"),
    ]


def test_steady_readings_take_an_intervals_label_and_a_case_shares_its_row(tmp_path):
    rows = rows_of(tmp_path, range(5, 600, 10), [{"ts": 100, "until": 405, "y": "a"}])
    assert rows == [(ts, 5, "a" if 100 <= ts < 405 else None) for ts in range(5, 600, 10)]
    assert rows_of(tmp_path, [5], [{"ts": 900, "y": "a"}]) == [(5, 5, "a")]


def test_too_many_times_are_thinned_evenly(tmp_path, monkeypatch):
    monkeypatch.setattr(label_times, "MAX_INTERVAL_ROWS", 10)
    labels = [{"ts": 0, "until": 420, "y": "a"}, {"ts": 420, "until": 1800, "y": "b"}]
    assert [ts for ts, _, y in rows_of(tmp_path, [0, 1000], labels) if y] == list(range(0, 1800, 180))
