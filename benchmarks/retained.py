"""How soon a broker that lost everything retains each posterior again, and what live readings wait."""

import asyncio
import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.retained import WARD, forget
from tests.rig import Mosquitto, TrackerProcess, eventually, message, publish, subscribed, wait_for

DONE = "retained messages are up to date again"


async def live_waits(broker, finished):
    """The seconds from each of one entity's readings to its posterior."""
    waits = []
    async with subscribed(broker, "beliefs/ward/live/posterior") as heard:
        while not finished():
            began, count = time.time(), len(heard)
            await publish(broker, message("sensors/ward/live", {"hr": 80}))
            await eventually(lambda count=count: any(not each.retain for each in heard[count:]))
            waits.append(heard[-1].at - began)
            await asyncio.sleep(0.05)
    return f"live posteriors take {median(waits) * 1e3:.0f} ms, and {max(waits) * 1e3:.0f} ms at most"


async def measure(entities, folder):
    (folder / "tracker.yaml").write_text(json.dumps({"models": {"ward": WARD}}))
    with Mosquitto(folder) as server, TrackerProcess(folder, server.broker, folder) as service:

        def usage():
            names = (
                "process_cpu_seconds_total",
                "process_resident_memory_bytes",
                "tracker_events_published_total",
            )
            return [service.metric(name) for name in names]

        await publish(server.broker, *(message(f"sensors/ward/{n}", {"hr": 80}) for n in range(entities - 1)))
        await eventually(lambda: usage()[2] >= entities, 600)
        await asyncio.sleep(5)
        for what in ("kept everything", "lost everything"):
            if what == "lost everything":
                forget(server)
            else:
                server.stop()
                server.start()
            before, told, began = usage(), service.log.read_text().count(DONE), time.monotonic()
            await asyncio.to_thread(wait_for, service.ready)

            def finished(what=what, told=told, began=began):
                if what == "lost everything":
                    return service.log.read_text().count(DONE) > told
                return time.monotonic() > began + 10

            waits = await live_waits(server.broker, finished)
            seconds, memory, events = (now - then for now, then in zip(usage(), before, strict=True))
            print(
                f"{entities:,} entities, a broker that {what}: {events:,.0f} events in "
                f"{time.monotonic() - began:.1f} s, {seconds:.1f} s of a core, {memory / 1e6:+.0f} MB;\n  "
                + waits
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(measure(int(sys.argv[1]) if sys.argv[1:] else 100_000, Path(temporary)))
