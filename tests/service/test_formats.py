"""Stores of every released format still open whole.

For a new format, `python -m tests.service.test_formats` writes its store. Never write an old one again.
"""

import asyncio
import gzip
import json
import math
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests.rig import message
from tracker.base.packing import unpack
from tracker.engine import load_config
from tracker.estimators import FAMILIES, Step, build_estimator
from tracker.estimators.lazy import unpack_step
from tracker.service.app import Service
from tracker.service.configs import ConfigRecord
from tracker.service.lanes import Entry
from tracker.service.storage.backlog import Batch, append
from tracker.service.storage.sqlite import FILE_NAME, FORMAT

STORES = Path(__file__).parent / "stores"
T = 1_772_442_900.0
FIRST_MODELS = list(json.loads((STORES / "1.json").read_text()))
"""Those that the stores of format 1 hold."""
TRUTH = {"ill": "yes", "occupied": "yes", "x": 0.8}


def readings(model, seconds):
    for i in seconds:
        sighting = [{"id": 1 + int(i) % 3, "range": 2, "bearing": 0.1}]
        values = {
            "x": 1 + math.sin(i),
            "flag": 1,
            "door": i % 9 == 0,
            "motion": int(i) % 2,
            "v": 0.1,
            "landmarks": sighting,
        }
        yield message(f"sensors/{model}/bed", {"ts": T + i, "id": i, **values}, at=T + max(seconds))


def label(model, variables, second):
    truths = {
        name: TRUTH[name] for name in variables if name in TRUTH and (name != "x" or "ill" not in variables)
    }
    return message(f"labels/{model}/patient", {"ts": T + second, **truths}, at=T + 20)


async def recover(folder):
    service = Service(load_config(STORES), None, folder)
    await service.recover()
    await service.work_backlog()
    return service.database, service.runner


def observe(engine, models):
    """What needs all that was stored: a late reading, through a binding, and a label for an old posterior."""
    seen = {}
    for model in models:
        runtime = engine.runtimes[model]
        posterior = engine.handle(next(readings(model, [3.5, 20])))[0].payload
        engine.handle(label(model, runtime.estimator.variables, 4))
        variable = next(iter(runtime.estimator.variables))
        belief, scores = posterior["beliefs"][variable], runtime.scorer.report()["variables"][variable]
        seen[model] = {
            "entity": posterior["entity"],
            "seq": posterior["seq"],
            "alarms": len(posterior.get("alarms", ())),
            "belief": belief["probs"]["yes"] if "probs" in belief else belief["mean"],
            "count": scores["count"],
            "score": scores.get("brier", scores.get("rmse")),
        }
    return seen


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
async def test_a_store_of_each_format_opens_whole(version, tmp_path):
    (tmp_path / FILE_NAME).write_bytes(gzip.decompress((STORES / f"{version}.sqlite3.gz").read_bytes()))
    expected = json.loads((STORES / f"{version}.json").read_text())
    store, runner = await recover(tmp_path)
    with closing(store):
        assert len(runner.outbox) >= 4 * len(expected)
        assert store.db.execute("PRAGMA user_version").fetchone() == (FORMAT,)
        require_same(observe(runner.engine, expected), expected)


def require_same(seen, expected):
    for model, values in expected.items():
        # Particles are float32, whose rounding differs between processors and can change a resampling.
        loose = {"belief": seen[model]["belief"]} if model in ("robot", "vitals") else {}
        assert seen[model] == pytest.approx(values | loose), model
        assert (values["entity"], values["count"]) == ("patient", 2) and values["seq"] >= 17


def test_the_config_of_the_kept_stores_has_every_family():
    assert {model.config.family for model in load_config(STORES).models.values()} == set(FAMILIES)


def test_a_kept_state_of_equations_goes_on():
    """That family is younger than the kept stores."""
    kept = json.loads((STORES / "state_space.json").read_text())
    model, controls = build_estimator({"family": "state_space", **kept["model"]}), {"u": 0.2}
    assert model.restate(kept["layout"]).items() <= model.layout().items()
    summary = model.summarise(
        model.step(np.array(kept["state"], float), Step(1.0, [("x", 0.1)], controls, controls))[0]
    )
    v, mode = summary["beliefs"]["v"], summary["beliefs"]["mode"]
    assert [v["mean"], v["sd"], mode["probs"]["b"], summary["health"]["fit"]] == pytest.approx(kept["next"])


@pytest.mark.parametrize("name", ["anchors", "vehicle", "laser"])
def test_a_kept_state_of_a_robot_goes_on(name):
    """Its Gaussians are younger than the kept stores. Each state is packed, and followed by a few steps.

    The first two have learnt that their wheels read a tenth too fast, and then drive with no position.
    """
    kept = unpack(gzip.decompress((STORES / "robots.msgpack.gz").read_bytes()))[name]
    files = {"landmarks": STORES / "landmarks.csv", "map": STORES / "room.yaml"}
    robot = {key: files.get(key, value) for key, value in kept["robot"].items()}
    model = build_estimator({"family": "particle", "particles": 10, "robot": robot, "inputs": kept["inputs"]})
    assert model.restate(kept["layout"]).items() <= model.layout().items()
    state, new = model._current(unpack(kept["state"])), model.start()
    assert state["track"].shape == new["track"].shape and state["memory"].keys() >= new["memory"].keys()
    for step, expected in zip(kept["steps"], kept["beliefs"], strict=True):
        summary = model.summarise(state := model.step(state, unpack_step(step))[0])
        assert "suspect" not in summary["health"]
        for variable, (mean, sd) in expected.items():
            belief = summary["beliefs"][variable]
            assert belief["mean"] == pytest.approx(mean, abs=sd) and sd / 2 < belief["sd"] < 2 * sd, variable


def fill(engine):
    """Gives every model an entity, and returns further messages for it."""
    later = []
    for model, estimator in engine.config.models.items():
        engine.command(model, "patient", {"command": "bind", "device": "bed", "ts": T - 1})
        for item in [*readings(model, range(12)), label(model, estimator.variables, 2)]:
            engine.handle(item)
        later += readings(model, range(12, 16))
    return later


async def write_store():
    """A checkpoint with unfinished work and its config's files, and a journal, as a crash leaves them."""
    with tempfile.TemporaryDirectory() as folder:
        store, runner = await recover(Path(folder))
        journalled = fill(engine := runner.engine)
        runner.lanes.add(Entry(0, journalled[::4]))
        await runner.checkpoint()
        append(store, 1, Batch([each for each in journalled if each not in journalled[::4]]))
        append(store, 2, Batch(config=ConfigRecord(2, engine.config.fingerprint, T + 16)))
        for item in journalled:
            engine.handle(item)
        expected = observe(engine, engine.config.models)
        store.close()
        (STORES / f"{FORMAT}.sqlite3.gz").write_bytes(gzip.compress(store.path.read_bytes(), mtime=0))
        (STORES / f"{FORMAT}.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    asyncio.run(write_store())
