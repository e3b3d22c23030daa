"""What costly messages hold up in a real `tracker run`, on one machine and in a cluster of two nodes.

    python -m benchmarks.stalls [WORD...] [--only machine|cluster] [--seconds 5]

Words choose cases by name. For `--seconds` after a case is sent, another entity of its model, one of another
model and the page's fleet view are each asked repeatedly, and the longest waits are shown. The case is then
sent again, and SIGTERM follows at once. A restart counts until it is ready and has answered the other model.
"""

import argparse
import asyncio
import json
import random
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.cluster import watching
from benchmarks.costs import hmm
from tests.cluster.rig import Nats, NodeProcess
from tests.rig import Mosquitto, TrackerProcess, eventually, message, publish
from tracker.service.mqtt.connection import ConnectionOptions, is_up
from tracker.service.mqtt.reconnect import stay_connected
from tracker.service.tasks import in_background

T = time.time() - 100_000
PARTICLES = {"family": "particle", "particles": 20_000, "refresh": None, "inputs": {"x": {"sd": 1}}}
PARTICLES["vitals"] = {"x": {"mean": 0, "sd": 1, "timescale": 300}}
NUMBER = {"x": 0.5}


def series(stamps):
    return [{"ts": T + ts, "x": random.random()} for ts in stamps]


def network(folder):
    lines = [f"variable n{n} {{ type discrete [2] {{ no, yes }}; }}" for n in range(900)]
    lines.append("probability (n0) { table 0.5, 0.5; }")
    for n in range(1, 900):
        parent = random.randrange(max(0, n - 5), n)
        lines.append(f"probability (n{n} | n{parent}) {{ (no) 0.7, 0.3; (yes) 0.2, 0.8; }}")
    (folder / "large.bif").write_text("network large { }\n" + "\n".join(lines))
    return {"family": "network", "network": "large.bif"}


CASES = {
    "20,000 readings, 1,000 to a stamp": lambda _: (
        hmm(),
        [series(n // 1000 for n in range(20_000))],
        NUMBER,
    ),
    "200 readings, 256 states": lambda _: (
        hmm(256, "chain"),
        series(60 * (n + random.random()) for n in range(200)),
        NUMBER,
    ),
    "next, 900 nodes": lambda folder: (network(folder), [{"command": "query", "next": True}], {"n5": "yes"}),
    "1,800 late": lambda _: (
        hmm(x={"lateness": "1d"}),
        [series(range(1800, 3600)), *series(range(1800))],
        NUMBER,
    ),
    "20,000 labels": lambda _: (
        hmm(),
        [series(range(20_000)), [{"ts": T + ts, "v": "s0"} for ts in range(20_000)]],
        NUMBER,
    ),
    "a list of 20,000 slow steps": lambda _: (PARTICLES, [series(range(20_000))], NUMBER),
}
"""Each gives its model, the payloads for one entity, and a reading for another."""


def kind_of(payload):
    first = payload[0] if isinstance(payload, list) else payload
    return "commands" if "command" in first else "labels" if "v" in first else "sensors"


async def longest_wait(ask, seconds):
    """One that has not ended by then counts as far as it has come."""
    longest, ends = 0.0, time.perf_counter() + seconds
    while (began := time.perf_counter()) < ends:
        try:
            await asyncio.wait_for(ask(), ends - began + 1)
        except TimeoutError:
            return f">{time.perf_counter() - began:.1f}"
        longest = max(longest, time.perf_counter() - began)
        await asyncio.sleep(0.02)
    return f"{longest:.3f}"


async def measure(broker, services, payloads, reading, seconds):
    answers, links, numbers = defaultdict(asyncio.Event), [], count()

    async def note(link):
        links.append(link)

    async def read(model, payload):
        entity = f"probe{next(numbers)}"
        links[-1].publish(f"sensors/{model}/{entity}", json.dumps(payload).encode(), False, None)
        links[-1].flush()
        await answers[entity].wait()

    async def look():
        for status, _ in await asyncio.gather(*(asyncio.to_thread(it.get, "/api/fleet") for it in services)):
            assert status == 200

    async def send(entity):
        await publish(broker, *(message(f"{kind_of(each)}/costly/{entity}", each) for each in payloads))

    asks = partial(read, "costly", reading), partial(read, "light", NUMBER), look
    async with (
        watching(broker, lambda link, entity: answers[entity].set()),
        in_background(stay_connected(broker, ConnectionOptions(), note)),
    ):
        await eventually(lambda: links and is_up(links[-1]))
        for ask in asks:
            await ask()
        await send("first")
        waits = await asyncio.gather(*(longest_wait(ask, seconds) for ask in asks))
        await send("second")
        began = time.perf_counter()
        assert not any(await asyncio.gather(*(asyncio.to_thread(each.stop) for each in services)))
        stopped = time.perf_counter()
        await asyncio.gather(*(asyncio.to_thread(each.start) for each in services))
        await asyncio.wait_for(asks[1](), 120)
        return *waits, f"{stopped - began:.2f}", f"{time.perf_counter() - stopped:.2f}"


def run(name, where, seconds):
    random.seed(0)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model, payloads, reading = CASES[name](folder)
        config = {"models": {"costly": model, "light": hmm()}, "limits": {"work_bytes": 2**40}}
        (path := folder / "tracker.yaml").write_text(json.dumps(config))
        broker = stack.enter_context(Mosquitto(folder)).broker
        if where == "cluster":
            servers = stack.enter_context(Nats(folder, 1))
            services = [NodeProcess(path, broker, servers, "stalls", folder) for _ in range(2)]
        else:
            services = [TrackerProcess(path, broker, folder)]
        began = time.perf_counter()
        for service in services:
            stack.callback(service.start(wait=False).kill)
        asyncio.run(eventually(lambda: all(service.ready() for service in services), 600))
        first = f"{time.perf_counter() - began:.2f}"
        return *asyncio.run(measure(broker, services, payloads, reading, seconds)), first


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--only", choices=["machine", "cluster"])
    parser.add_argument("--seconds", type=float, default=5.0)
    options = parser.parse_args()
    row = "{:36}{:9}" + "{:>13}" * 6
    print(row.format("seconds", "", "same model", "other model", "HTTP", "SIGTERM", "restart", "first start"))
    for where in [options.only] if options.only else ["machine", "cluster"]:
        for name in CASES:
            if not options.words or any(word in name for word in options.words):
                print(row.format(name, where, *run(name, where, options.seconds)), flush=True)


if __name__ == "__main__":
    main()
