import json
import random

import pytest
from typer.testing import CliRunner

from tracker.cli import app
from tracker.engine import load_config


def fitted(folder, sensors):
    """`sensors` gives each model's topic, input and unit. What each new route reads, and the output."""
    random.seed(1)
    models, routes, lines = {}, [], []
    for model, (topic, name, unit) in sensors.items():
        level = {"type": "level", "mean": 0, "sd": 100, "wander": 1, "per": 60}
        inputs = {name: {"sd": 1, "unit": unit}}
        models[model] = {"family": "kalman", "components": {name: level}, "inputs": inputs}
        routes.append({"topic": topic.partition("/")[0] + "/{entity}", "model": model, "read": {name: "$"}})
    for row in range(200):
        at, on = 1_767_225_600 + 60 * row, row // 20 % 2 == 1
        lines += [{"topic": it[0], "payload": random.gauss(9 * on, 1), "at": at} for it in sensors.values()]
        lines += [{"topic": f"labels/washer/{it}", "payload": {"on": on}, "at": at} for it in "ab"]
    config, recording, out = (folder / name for name in ("tracker.yaml", "r.jsonl", "fitted.yaml"))
    config.write_text(json.dumps({"models": models, "routes": routes}))
    recording.write_text("".join(json.dumps(line) + "\n" for line in lines))
    words = ["fit", recording, "--config", config, "--label", "on", "--family", "hmm", "--out", out]
    result = CliRunner().invoke(app, list(map(str, words)))
    assert result.exit_code == 0, result.exception
    return [list(it.read) for it in load_config(out).routes if it.model == "washer"], result.output


def test_labels_for_a_new_model_are_fitted_to_what_a_sole_model_reads(tmp_path):
    assert fitted(tmp_path, {"power": ("plug/a", "power", "W")})[0] == [["power"]]


@pytest.mark.parametrize("other", [("chip/a", "temp", "°C"), ("chip/b", "temp", "°F")])
def test_different_things_of_one_name_are_not_fitted_as_one(tmp_path, other):
    sensors = {"power": ("plug/a", "power", "W"), "air": ("air/a", "temp", "°C"), "chip": other}
    routes, output = fitted(tmp_path, sensors)
    assert routes == [["power"]] and "Leaving out 'temp'" in output
