"""Long trials of the service against a real broker. Only `faults` takes another than Mosquitto.

python -m benchmarks.endurance faults      kills, reloads, cut connections and restarts of the broker
python -m benchmarks.endurance overload    ten minutes at twice the sustainable rate
python -m benchmarks.endurance fleet       100,000 entities with full windows: memory and restart time
"""

import argparse
import asyncio
import random
import sys
import tempfile
import time
from collections import Counter
from itertools import count, islice
from pathlib import Path

from benchmarks.speed.traffic import CONFIG, workload
from tests.brokers import BROKERS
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


def plan_faults(options):
    # A crash loop is two kills, the second at some moment of the recovery.
    share, edits = options.kills // 8, options.reloads
    killing = {"crash_loop": share, "killed_stop": share, "outage": options.outages}
    killing |= {"killed_reload": edits // 2, "edit_while_down": edits // 10}
    others = {"reload": edits - edits // 2, "bad_reload": edits // 5}
    others |= {"cut": options.cuts, "restart": options.restarts}
    plan = Counter(kill=options.kills - share - sum(killing.values()), **killing, **others)
    random.Random(options.seed).shuffle(faults := list(plan.elements()))
    return faults


def faults(folder, options):
    anonymous = ["allow_anonymous true"] * (options.broker == "mosquitto")
    # NATS sends a message again only after its `ack_wait`.
    linger, began = 35 if options.broker == "nats" else 3, time.monotonic()

    def plan():
        yield from plan_faults(options)
        # A stop may have ended before its kill.
        while trial.outcome.kills < options.kills:
            yield "kill"

    with BROKERS[options.broker](folder, [*anonymous, *options.setting]) as server:
        trial = Trial(folder, server, seed=options.seed, version=options.mqtt_version, linger=linger)
        outcome = asyncio.run(trial.run(plan()))
    for name, value in vars(outcome).items():
        print(f"{name}: {dict(value) if isinstance(value, Counter) else value}")
    print(f"{'exact' if outcome.exact else 'NOT EXACT'}, in {time.monotonic() - began:.0f} s")
    sys.exit(not outcome.exact)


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
    for name, default in {"kills": 100, "reloads": 30, "outages": 2, "cuts": 20, "restarts": 20}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--folder", type=Path, help="a new one, in which the logs and the state are left")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.folder:
            options.folder.mkdir(parents=True)
        trials[options.trial]((options.folder or Path(folder)).resolve(), options)


if __name__ == "__main__":
    main()
