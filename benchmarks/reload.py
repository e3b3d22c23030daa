"""How long SIGHUP takes to apply an edit, and what live readings wait meanwhile.

Run it as `python -m benchmarks.reload [ENTITIES...]`.
"""

import asyncio
import json
import signal
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.retained import live_waits
from tests.retained import WARD
from tests.rig import Mosquitto, TrackerProcess, eventually, message, publish

EDITS = {
    "a model added": {"ward": WARD, "other": WARD},
    "a prior corrected": {"ward": WARD | {"prior": {"no": 0.7, "yes": 0.3}}, "other": WARD},
}


async def measure(entities, folder):
    (config := folder / "tracker.yaml").write_text(json.dumps({"models": {"ward": WARD}}))
    with Mosquitto(folder) as server, TrackerProcess(config, server.broker, folder) as service:
        await publish(server.broker, *(message(f"sensors/ward/{n}", {"hr": 80}) for n in range(entities)))
        await eventually(lambda: service.metric("tracker_events_published_total") >= entities, 600)
        for done, (edit, models) in enumerate(EDITS.items()):
            await asyncio.sleep(3 + entities / 10_000)
            config.write_text(json.dumps({"models": models}))
            began = time.monotonic()
            service.process.send_signal(signal.SIGHUP)
            waits = await live_waits(
                server.broker, lambda done=done: service.log.read_text().count("is now in force") > done
            )
            print(f"{entities:,} entities, {edit}: {time.monotonic() - began:.2f} s; {waits}", flush=True)


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or (1000, 100_000)):
        with tempfile.TemporaryDirectory() as temporary:
            asyncio.run(measure(count, Path(temporary)))
