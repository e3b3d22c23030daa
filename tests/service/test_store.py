import asyncio
import json
import random
import resource
import stat
from contextlib import closing

import pytest

from tests.rig import TrackerProcess, eventually, payloads, publish, subscribed
from tests.service.rig import stored
from tests.service.test_service import POSTERIORS, heads_counted, toss
from tracker.engine import Config, load_config
from tracker.errors import TrackerError
from tracker.service.storage.sqlite import FILE_NAME, Database

T = 1.7e9


def reopen(folder, config):
    with stored(config, folder) as kept:
        return kept.engine


def fill(folder, config, model, readings):
    with stored(config, folder) as kept:
        for entity, reading in readings:
            events = kept.engine.read(model, entity, reading)
        kept.save()
    return events


@pytest.mark.parametrize("damage", ["garbage", "truncated", "emptied", "page", "bit", "newer"])
def test_a_damaged_store_is_reported_and_left_as_it_is(coin_config, tmp_path, damage):
    config, path = load_config(coin_config), tmp_path / "state" / FILE_NAME
    fill(path.parent, config, "coin", [(f"e{n}", {"toss": "heads"}) for n in range(500)])
    data = bytearray(path.read_bytes())
    middle = len(data) // 8192 * 4096
    if damage == "page":
        data[middle : middle + 4096] = b"\xff" * 4096
    elif damage == "bit":
        data[data.rindex(b"heads")] ^= 1
    elif damage == "newer":
        data[63] = 99
    else:
        data = {"garbage": b"not a database" * 1000, "truncated": data[:middle], "emptied": b""}[damage]
    path.write_bytes(data)
    with pytest.raises(TrackerError, match="newer release" if damage == "newer" else "is damaged"):
        reopen(path.parent, config)
    assert path.read_bytes() == data


def test_state_files_are_private_to_their_owner(tmp_path):
    with closing(Database(tmp_path / "state")) as store:
        store.client_id()
        paths = [tmp_path / "state", *(tmp_path / "state").iterdir()]
        assert len(paths) > 2 and not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in paths)


@pytest.mark.slow
def test_the_store_stops_growing_at_its_limit_and_keeps_the_newest_history(coin_config, tmp_path):
    models, chance = load_config(coin_config).models, random.Random(0)
    config = Config.model_validate({"models": models, "limits": {"state_bytes": 2**20}})
    with stored(config, tmp_path / "state") as kept:
        for n in range(80_000):
            kept.engine.read("coin", f"e{n % 50}", {"ts": T + n, "toss": chance.choice(["heads", "tails"])})
            if n % 2000 == 1999:
                kept.save()
        assert kept.store.history_dropped and kept.database.used_bytes() <= 2**20
        for ts in (T, T + 79_000):
            kept.engine.label("coin", "e0", {"ts": ts, "bias": "fair"})
        scores = kept.engine.calibration_events()[0].payload["variables"]["bias"]
    assert (scores["count"], scores["unmatched"]) == (1, 1)
    assert (tmp_path / "state" / FILE_NAME).stat().st_size < 1.3 * 2**20


SENSOR = {"gaussian": {"no": {"mean": 0, "sd": 1}, "yes": {"mean": 1, "sd": 1}}, "correlation_time": 2}
STATES = {"variable": "ill", "states": ["no", "yes"]}
WANDERING = {"mean": 0, "sd": 2, "timescale": 100}


@pytest.mark.parametrize(
    ("model", "sensor"),
    [
        ({"family": "bayes", **STATES}, SENSOR),
        ({"family": "hmm", **STATES, "rates": {"no": {"yes": 0.01}, "yes": {"no": 0.01}}}, SENSOR),
        (
            {"family": "kalman", "components": {"v": {"type": "reverting", **WANDERING}}},
            {"measures": "v", "sd": 1},
        ),
        ({"family": "particle", "vitals": {"v": WANDERING}}, {"measures": "v", "sd": 1}),
    ],
)
def test_adding_an_input_keeps_every_belief(tmp_path, model, sensor):
    before, after = (
        Config.model_validate({"models": {"m": {**model, "inputs": dict.fromkeys(names, sensor)}}})
        for names in (["x"], ["a", "x"])
    )
    readings = [("e", {"ts": T + 5 * n, "x": 1 + n % 2}) for n in range(12)]
    more = [("e", {"ts": T + 70, "a": 0.5}), ("e", {"ts": T + 7, "a": 2.0})]
    fill(tmp_path / "edited", before, "m", readings)
    engine = reopen(tmp_path / "edited", after)
    got = [engine.read("m", *reading) for reading in more][-1][0].payload
    expected = fill(tmp_path / "always", after, "m", readings + more)[0].payload
    # The edit has a posterior of its own.
    assert (got["status"], got["seq"], got["beliefs"]) == ("ok", 15, expected["beliefs"])


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
@pytest.mark.slow
async def test_a_full_disk_stops_acknowledgements_and_loses_nothing(coin_config, mosquitto, tmp_path):
    """A limit on file size stands in for the disk: writes past it fail in the same way."""
    with TrackerProcess(coin_config, mosquitto.broker, tmp_path) as service:
        async with subscribed(mosquitto.broker, POSTERIORS) as received:
            room = max(path.stat().st_size for path in service.state.iterdir())
            resource.prlimit(
                service.process.pid, resource.RLIMIT_FSIZE, (room + 50_000, resource.RLIM_INFINITY)
            )
            await publish(mosquitto.broker, *[toss()] * 5000)
            await eventually(lambda: "cannot write the state" in service.get("/readyz")[1])
            await asyncio.sleep(0.5)
            assert len(received) < 5000 and service.get("/healthz")[0] == 200
            resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
            await eventually(lambda: len(received) == 5000 and service.ready())
            resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
            await publish(mosquitto.broker, *[toss()] * 100)
            await eventually(lambda: not service.ready())
            service.kill()
            await asyncio.to_thread(service.start)
            await eventually(lambda: json.loads(received[-1].payload)["seq"] == 5100)
    assert heads_counted(payloads(received)[-1]) == 5100
