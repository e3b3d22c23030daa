"""Long trials of the service against real Mosquitto.

python -m benchmarks.endurance faults      100 kills, 20 cut connections and 20 restarts of the broker
python -m benchmarks.endurance overload    ten minutes at twice the sustainable rate
python -m benchmarks.endurance fleet       100,000 entities with full windows: memory and restart time
"""

import argparse
import asyncio
import random
import tempfile
import time
from itertools import count, islice
from pathlib import Path

from benchmarks.speed.traffic import CONFIG, workload
from tests.rig import Mosquitto, TrackerProcess, message, wait_for
from tests.service.chaos import endure
from tracker.service.mqtt.traffic import play

READINGS = 'tracker_readings_total{model="ward"}'
VITALS = """
models:
  ward:
    family: particle
    particles: 5000
    vitals: {hr: {mean: 85, sd: 14, timescale: 1min}}
    inputs: {hr: {sd: 10, every: irregular}}
"""


def megabytes(service, field):
    status = Path(f"/proc/{service.process.pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) / 1024


def send(broker, messages):
    asyncio.run(play(broker, messages, paced=False))


def faults(folder, options):
    plan = ["kill"] * 98 + ["outage"] * 2 + ["cut"] * 20 + ["restart"] * 20
    random.Random(options.seed).shuffle(plan)
    total, repeats = asyncio.run(endure(folder, plan, seed=options.seed))
    print(f"{total:,} readings: none lost or doubled, every posterior as replayed; {repeats:,} sent again")


def overload(folder, options):
    (folder / "tracker.yaml").write_text(VITALS)
    stream = workload(10**9, 100, 1)
    with Mosquitto(folder) as server, TrackerProcess(folder, server.broker, folder) as service:
        began = time.perf_counter()
        send(server.broker, islice(stream, 20_000))
        wait_for(lambda: service.metric(READINGS) == 20_000, 300)
        rate = 20_000 / (time.perf_counter() - began)
        print(f"sustains {rate:,.0f} a second", flush=True)

        start, minutes = time.time(), count(1)
        paced = (
            message(item.topic, item.payload, at=start + n // 50 * 50 / (2 * rate))
            for n, item in enumerate(islice(stream, int(2 * rate * 60 * options.minutes)))
        )

        async def flood():
            sending = asyncio.create_task(play(server.broker, paced))
            while (minute := next(minutes)) <= options.minutes:
                await asyncio.sleep(start + 60 * minute - time.time())
                done, connections = (
                    service.metric(READINGS) - 20_000,
                    service.metric("tracker_connections_total"),
                )
                print(
                    f"minute {minute}: {megabytes(service, 'VmRSS'):.0f} MB, {done:,.0f} of "
                    f"{120 * rate * minute:,.0f} handled, connections {connections:.0f}, "
                    f"ready {service.ready()}",
                    flush=True,
                )
            await sending

        asyncio.run(flood())


def fleet(folder, options):
    (folder / "tracker.yaml").write_text(CONFIG)
    size, each = 100_000, 48
    with Mosquitto(folder) as server, TrackerProcess(folder, server.broker, folder) as service:
        send(server.broker, workload(size, size, each))
        wait_for(lambda: service.metric(READINGS) == size * each, 600)
        for how in (service.kill, service.stop):
            before = service.metric(READINGS)
            send(server.broker, (message(f"sensors/ward/bed-{n}", {"hr": 90}) for n in range(size)))
            wait_for(lambda: service.metric(READINGS) >= before + size, 600)  # noqa: B023
            peak = megabytes(service, "VmHWM")
            how()
            began = time.perf_counter()
            service.start()
            seconds = time.perf_counter() - began
            entities = service.metric('tracker_entities{model="ward",status="ok"}')
            print(f"peak {peak:.0f} MB; {how.__name__}: ready in {seconds:.1f} s, {entities:,.0f} entities")
        print(f"store {sum(path.stat().st_size for path in service.state.iterdir()) / 2**20:.0f} MB")


def main():
    trials = {trial.__name__: trial for trial in (faults, overload, fleet)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trials[options.trial](Path(folder), options)


if __name__ == "__main__":
    main()
