"""Long trials of the service against a real broker. Only `faults` takes another than Mosquitto.

python -m benchmarks.endurance faults      kills, cuts and restarts of the broker, as a row of a table
python -m benchmarks.endurance overload    ten minutes at twice the sustainable rate
python -m benchmarks.endurance fleet       100,000 entities with full windows: memory and restart time
"""

import argparse
import asyncio
import random
import sys
import tempfile
import time
import traceback
from itertools import count, islice
from pathlib import Path

from benchmarks.speed.traffic import CONFIG, workload
from tests.brokers import BROKERS
from tests.cluster import chaos as cluster_chaos
from tests.cluster.rig import Nats
from tests.rig import Mosquitto, TrackerProcess, message, wait_for
from tests.service.chaos import Trial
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
    # A crash loop is two kills, the second at some moment of the recovery.
    loops, outages = options.kills // 8, options.outages
    plan = ["crash_loop"] * loops + ["outage"] * outages + ["kill"] * (options.kills - 2 * loops - outages)
    plan += ["cut"] * options.cuts + ["restart"] * options.restarts
    random.Random(options.seed).shuffle(plan)
    with broker(folder, options) as server:
        # NATS sends a message again only after its `ack_wait`.
        linger = 35 if options.broker == "nats" and not options.setting else 3
        trial = Trial(folder, server, seed=options.seed, version=options.mqtt_version, linger=linger)
        print(outcome := asyncio.run(trial.run(plan)), flush=True)
    order = f"differs for {outcome.reordered} entities" if outcome.reordered else "kept"
    row = [
        options.broker,
        f"{outcome.sent:,}",
        f"{outcome.lost:,}" + f" ({outcome.too_late:,} refused as too late)" * bool(outcome.too_late),
        f"{outcome.doubled:,}",
        order,
        f"{outcome.stale} wrong" if outcome.stale else "true",
        cluster_verdict(folder / "cluster", options) if options.cluster else "not tried",
        ", ".join(f"`{each}`" for each in options.setting) or "the rig's",
    ]
    print("| Broker | Readings | Lost | Doubled | Order | Retained state | Cluster | Settings |")
    print(f"| {' | '.join(row)} |")
    sys.exit(not outcome.exact)


def broker(folder, options):
    anonymous = ["allow_anonymous true"] * (options.broker == "mosquitto")
    return BROKERS[options.broker](folder, [*anonymous, *options.setting])


def cluster_verdict(folder, options):
    folder.mkdir()
    with Nats(folder) as servers, broker(folder, options) as server:
        try:
            asyncio.run(cluster_chaos.endure(folder, servers, server.broker, options.seed))
        except AssertionError:
            traceback.print_exc()
            return "fails"
    return "works"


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
    parser.add_argument("--broker", choices=BROKERS, default="mosquitto")
    parser.add_argument("--setting", action="append", default=[], help="a line for the broker's config")
    parser.add_argument("--mqtt-version", default="auto")
    for name, default in (("kills", 100), ("outages", 2), ("cuts", 20), ("restarts", 20)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--cluster", action="store_true", help="also run the cluster's trial on this broker")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trials[options.trial](Path(folder), options)


if __name__ == "__main__":
    main()
