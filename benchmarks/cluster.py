"""Measures a cluster on loopback: three NATS servers, Mosquitto and the nodes, with the default layout.

python -m benchmarks.cluster [order] [burst] [intake] [takeover] [scaling] [costs]
"""

import argparse
import asyncio
import os
import random
import statistics
import tempfile
import time
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from benchmarks.speed.traffic import CONFIG, heart_rate, processor_time, workload
from tests.brokers import BROKERS
from tests.cluster import upload
from tests.cluster.rig import Holder, Nats, NodeProcess
from tests.rig import StockMosquitto, eventually, message, publish, wait_for
from tracker.engine import load_config
from tracker.service.cluster.jetstream import JetStream
from tracker.service.cluster.node import open_streams
from tracker.service.cluster.settings import PARTITIONS
from tracker.service.mqtt.connection import ConnectionOptions
from tracker.service.mqtt.reconnect import stay_connected
from tracker.service.mqtt.traffic import play
from tracker.service.tasks import in_background

NAME = "bench"
PARTICLES = """
models:
  ward:
    family: particle
    particles: 20000
    refresh: null
    vitals: {hr: {mean: 80, sd: 15, timescale: 30min}}
    inputs: {hr: {sd: 3, dof: 4, every: irregular}}
"""


class Bench:
    def __init__(self, stack, config, broker):
        self._stack, self.folder = stack, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (self.folder / "tracker.yaml").write_text(config)
        self.servers = stack.enter_context(Nats(self.folder))
        self.server = stack.enter_context(broker(self.folder))
        self.broker, self.nodes = self.server.broker, []

    def add(self, core=None, options=()):
        node = NodeProcess(self.folder, self.broker, self.servers, NAME, self.folder, *options)
        node.start(preexec_fn=None if core is None else partial(os.sched_setaffinity, 0, {core}))
        self._stack.callback(node.kill)
        self.nodes.append(node)
        wait_for(lambda: all(each.ready() for each in self.nodes))
        return node

    def holder(self):
        """The node that has the intake."""
        (holder,) = (node for node in self.nodes if node.metric("tracker_cluster_slots"))
        return holder

    def spent(self):
        """Processor seconds of the nodes, the NATS servers and the broker."""
        groups = (
            [node.process for node in self.nodes],
            self.servers.processes.values(),
            [self.server.process],
        )
        return [sum(map(processor_time, group)) for group in groups]


@contextmanager
def bench(config, broker=BROKERS["mosquitto"]):
    with ExitStack() as stack:
        yield Bench(stack, config, broker)


@asynccontextmanager
async def watching(broker, on_posterior):
    """Calls `on_posterior` with the connection and the entity."""
    ready = asyncio.Event()

    async def subscribe(link):
        await link.subscribe(["beliefs/+/+/posterior"])
        ready.set()

    client = ConnectionOptions(lambda link, delivery: on_posterior(link, delivery.topic.split("/")[2]))
    async with in_background(stay_connected(broker, client, subscribe)):
        await ready.wait()
        yield


async def trickle(it, traffic):
    """Sends 1,000 messages a second, evenly."""
    began = time.time()
    await play(it.broker, (replace(each, at=began + n / 1000) for n, each in enumerate(traffic)))


def order(broker="mosquitto"):
    """An upload to three nodes. The kill is of the node that holds the intake."""

    async def kill(it):
        it.holder().kill()

    print(f"One entity's {upload.UPLOADED:,} readings in order among other traffic, three nodes, {broker}")
    for killed in (False, True):
        with bench(upload.CONFIG, BROKERS[broker]) as it:
            for _ in range(3):
                it.add()
            trial = upload.upload(it.broker, load_config(it.folder), partial(kill, it) if killed else None)
            sent, posteriors, repeats = asyncio.run(trial)
        print(
            f"  {'with' if killed else 'without'} a kill: {sent:,} messages, none refused; "
            f"all {posteriors:,} posteriors equal a replay's, and {repeats:,} came twice"
        )


def _take_in(it, count):
    """Sends a burst, and returns the intake's counts of received and lost, and the seconds that it took."""
    holder, traffic = it.holder(), list(workload(count, 1000))

    def counts():
        time.sleep(0.1)
        return [int(holder.metric(f"tracker_messages_{each}_total")) for each in ("received", "lost")]

    began = time.perf_counter()
    asyncio.run(publish(it.broker, *traffic))
    wait_for(lambda: sum(counts()) >= count and not holder.metric('tracker_queue_depth{queue="in"}'), 120)
    return *counts(), time.perf_counter() - began


def burst(count=30_000):
    """Through a Mosquitto with its default queue, to three nodes."""
    with bench(CONFIG, StockMosquitto) as it:
        for _ in range(3):
            it.add()
        received, lost, seconds = _take_in(it, count)
    print(f"A burst of {count:,} through a default Mosquitto, to three nodes")
    print(f"  {received:,} were in the log after {seconds:.1f} s, and {lost:,} were reported lost")


def intake(count=100_000):
    """What the intake alone costs, on a node that has no partition. That bounds a cluster of any size."""
    with bench(CONFIG) as it:
        add = partial(it.add, options=("--partitions", 1))
        add()
        # The partition goes to the oldest node, and the intake to whichever finds it free.
        while it.holder() is it.nodes[0]:
            while len(it.nodes) < 3:
                add()
            it.nodes.pop(0).stop()
            wait_for(lambda: sum(node.metric("tracker_cluster_slots") for node in it.nodes) == 1)
            wait_for(lambda: all(node.ready() for node in it.nodes))
        before = processor_time(process := it.holder().process)
        _take_in(it, count)
        each = (processor_time(process) - before) / count
    print(f"The intake takes {each * 1e6:.0f} µs of processor time a message, or {1 / each:,.0f} a second")


def takeover(trials=5):
    """From a kill until 500 new entities, first heard of just after it, all have their posteriors."""
    traffic = workload(10**9)

    async def trial(it, number):
        awaited = {f"probe-{number}-{n}" for n in range(500)}

        async with (
            watching(it.broker, lambda link, entity: awaited.discard(entity)),
            in_background(trickle(it, traffic)),
        ):
            await asyncio.sleep(random.Random(number).uniform(4, 8))
            began = time.perf_counter()
            it.nodes.pop(0).kill()
            await publish(it.broker, *(message(f"sensors/ward/{each}", {"hr": 80}) for each in list(awaited)))
            await eventually(lambda: not awaited)
            return time.perf_counter() - began

    with bench(CONFIG) as it:
        it.add()
        times = []
        for number in range(trials):
            it.add()
            times.append(asyncio.run(trial(it, number)))
    print(f"Takeover from one of two nodes, at 1,000 messages a second, {trials} times (target: under 5 s)")
    print(f"  median {statistics.median(times):.2f} s, longest {max(times):.2f} s")


def scaling():
    """Shorter messages mean more work for NATS, which on two cores takes its time from the second node."""
    for readings in (60, 20):
        _one_and_two(readings)


def _one_and_two(readings, seconds=30, entities=64):
    """Each entity sends its next message when its last has a posterior, so the nodes never lack work."""
    chance, clock = random.Random(0), count(int(time.time()) - 10**8, 10)

    def next_message(entity):
        return message(
            f"sensors/ward/{entity}", [{"ts": next(clock), **heart_rate(chance)} for _ in range(readings)]
        )

    async def rate(it):
        done = 0

        def answer(link, entity):
            nonlocal done
            done += 1
            link.publish((sent := next_message(entity)).topic, sent.payload, retain=False)

        async with watching(it.broker, answer):
            await publish(it.broker, *(next_message(f"bed-{n}") for n in range(entities)))
            await eventually(lambda: done >= 3 * entities, 300)
            before, began, spent = done, time.perf_counter(), it.spent()
            await asyncio.sleep(seconds)
            wall = time.perf_counter() - began
            cores = [(after - earlier) / wall for after, earlier in zip(it.spent(), spent, strict=True)]
            return (done - before) * readings / wall, cores

    rates = []
    for workers in (1, 2):
        with bench(PARTICLES) as it:
            for core in sorted(os.sched_getaffinity(0))[:workers]:
                it.add(core)
            rates.append(asyncio.run(rate(it)))
    print(
        f"{entities} entities of 20,000 particles, {readings} readings a message, a core a node (target: 1.6)"
    )
    for workers, (speed, (nodes, nats, _)) in enumerate(rates, 1):
        print(f"  {workers}: {speed:,.0f} readings a second; nodes used {nodes:.2f} cores, NATS {nats:.2f}")
    print(f"  two nodes do {rates[1][0] / rates[0][0]:.2f} times as much")


def costs(entities=125_000, messages=500_000, filled=40):
    """One node. Each entity first gets a list of readings that fills its window."""
    start = int(time.time()) - 86400

    def put_through(it, traffic):
        traffic, sample = list(traffic), partial(it.nodes[0].metric, "tracker_events_published_total")
        goal, began = sample() + len(traffic), time.perf_counter()
        asyncio.run(publish(it.broker, *traffic))
        while sample() < goal:
            time.sleep(0.2)
        return time.perf_counter() - began

    with bench(CONFIG) as it:
        node = it.add()
        empty = node.metric("process_resident_memory_bytes")
        put_through(it, workload(entities, entities, filled, start=start))
        before, written = it.spent(), node.metric("tracker_cluster_checkpoint_bytes_total")
        wall = put_through(it, workload(messages, entities, start=start + filled))
        each = [(after - earlier) / messages * 1e6 for after, earlier in zip(it.spent(), before, strict=True)]
        written = node.metric("tracker_cluster_checkpoint_bytes_total") - written
        memory = node.metric("process_resident_memory_bytes") - empty
        before = it.spent()
        asyncio.run(trickle(it, workload(15_000, entities, start=start + 2 * filled)))
        cores = [(after - earlier) / 15 for after, earlier in zip(it.spent(), before, strict=True)]
        it.nodes.pop().stop()
        node = it.add()
        # The partitions load side by side, so the longest wait is close to the time for all.
        loading = node.metric("tracker_cluster_load_seconds_sum") / PARTITIONS
        history, stored = asyncio.run(_history_bytes(it)), node.metric("tracker_store_size_bytes")
    print(f"{entities:,} HMM entities on one node, {messages:,} messages of one reading")
    print(f"  {messages / wall:,.0f} messages a second, with the servers and publisher on the same cores")
    print(f"  {1e6 / each[0]:,.0f} messages for each second of the node's processor time")
    print(
        "  processor time a message: node {:.0f} µs, three NATS servers {:.0f} µs, broker {:.0f} µs".format(
            *each
        )
    )
    print("  cores at 1,000 messages a second: node {:.2f}, NATS {:.2f}, broker {:.2f}".format(*cores))
    print(f"  checkpoints: {written / messages:,.0f} bytes written a message")
    print(f"  entity: {memory / entities:,.0f} bytes in memory, {stored / entities:,.0f} in each replica")
    print(f"  history: {history:.0f} bytes an archived posterior in each replica")
    print(f"  a partition of {entities // PARTITIONS:,} loads in {loading:.2f} s, with all the others")


async def _history_bytes(it, entities=100, posteriors=600):
    config = load_config(it.folder)
    async with JetStream(it.servers.cluster("history")) as nats:
        await nats.open_keys()
        await open_streams(nats, config)
        partition = Holder(nats, config, 1)
        await partition.load()
        for number, each in enumerate(workload(entities * posteriors, entities), 1):
            partition.engine.handle(each)
            if not number % (10 * entities):
                await partition.save(0, {})
        unarchived = sum(len(run.times) for run in partition.store.history("ward").runs.values())
        return await nats.size("history") / (entities * posteriors - unarchived)


if __name__ == "__main__":
    trials = {each.__name__: each for each in (order, burst, intake, takeover, scaling, costs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", metavar="|".join(trials))
    parser.add_argument("--broker", choices=BROKERS, default="mosquitto", help="for the trial of order")
    arguments = parser.parse_args()
    chosen, trials["order"] = arguments.trials or list(trials), partial(order, arguments.broker)
    if unknown := set(chosen) - set(trials):
        parser.error(f"there is no trial {', '.join(unknown)}")
    for name in chosen:
        trials[name]()
