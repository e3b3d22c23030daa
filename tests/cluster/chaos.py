"""Keeps a real cluster under load while things fail, and compares every posterior with one process's.

`python -m tests.cluster.chaos FIRST LAST [FAULT…]` runs it with those seeds, and with further faults.
"""

import asyncio
import math
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from tests.cluster.rig import Nats, NodeProcess, judging
from tests.rig import Mosquitto, eventually, message, publish
from tracker.engine import load_config
from tracker.service.tasks import in_background

# Neither model forgets, so any reading that is lost or doubled shows in the final belief.
# Their inputs are never missed, so that an outage adds no posterior to the count.
CONFIG = """
models:
  ward:
    family: hmm
    variable: sepsis
    states: [no, yes]
    rates: {no: {yes: 0.0001}, yes: {no: 0.0002}}
    refresh: null
    inputs:
      hr: {gaussian: {no: {mean: 80, sd: 30}, yes: {mean: 82, sd: 30}}, every: irregular}
  coin:
    family: bayes
    variable: bias
    states: [fair, heavy]
    inputs:
      toss:
        categorical: {fair: {heads: 0.5, tails: 0.5}, heavy: {heads: 0.501, tails: 0.499}}
        every: irregular
"""
FAULTS = ("kill", "pause", "add", "server")
BEDS, COINS = 24, 8
BURST = 60


class Load:
    """Stamped readings and labels for the ward, and for the coins readings that nothing tells apart."""

    def __init__(self, seed):
        self._chance, self._began = random.Random(seed), time.time() - 3600
        self._zero, self._stamps = time.monotonic(), Counter()
        self.sent, self.readings, self.labels = [], Counter(), 0

    def burst(self):
        chance, start = self._chance, len(self.sent)
        for _ in range(BURST):
            if chance.random() < 0.25:
                key, payload = ("coin", f"c{chance.randrange(COINS)}"), {"toss": "heads"}
            else:
                key = "ward", f"b{chance.randrange(BEDS)}"
                ts = max(round(self._began + time.monotonic() - self._zero, 3), self._stamps[key] + 0.001)
                payload, self._stamps[key] = {"ts": ts, "hr": chance.choice([70, 95])}, ts
            self.sent.append(message("sensors/{}/{}".format(*key), payload))
            self.readings[key] += 1
            if "ts" in payload and chance.random() < 0.1:
                label = {"ts": payload["ts"], "sepsis": chance.choice(["no", "yes"])}
                self.sent.append(message("labels/{}/{}".format(*key), label))
                self.labels += 1
        return self.sent[start:]


async def endure(folder, servers, broker, seed, more=(), name="chaos"):
    """Returns the numbers of readings and of repeated posteriors. Asserts that none was wrong."""
    config, chance, load, done = (
        Path(folder) / "tracker.yaml",
        random.Random(seed),
        Load(seed),
        asyncio.Event(),
    )
    config.write_text(CONFIG)
    nodes, logs = [], []

    def add():
        node = NodeProcess(config, broker, servers, name, folder, "--partitions", 6)
        nodes.append(node.start(wait=False))
        logs.append(node.log)
        stack.callback(node.kill)

    async def until(condition):
        deadline = time.monotonic() + 120
        while not await asyncio.to_thread(condition):
            assert time.monotonic() < deadline, "timed out"
            await asyncio.sleep(0.1)

    def settled():
        return all(node.ready() and node.metric("tracker_cluster_nodes") == len(nodes) for node in nodes)

    async def send():
        while not done.is_set():
            await publish(broker, *load.burst())
            await asyncio.sleep(0.06)

    with ExitStack() as stack:
        for _ in range(3):
            add()
        async with judging(broker) as judge:
            await until(settled)
            async with in_background(send()) as sending:
                for fault in (*chance.sample(FAULTS, len(FAULTS)), *more):
                    await asyncio.sleep(chance.uniform(0.3, 1.2))
                    if fault == "add":
                        add()
                    elif fault == "server":
                        servers.kill(await servers.leader(f"{name}-log"))
                        # The next fault may come in the midst of the elections.
                        await asyncio.sleep(chance.uniform(0, 3))
                        continue
                    elif fault in ("revive", "blackout"):
                        for number in list(servers.processes) if fault == "blackout" else ():
                            servers.kill(number)
                        await asyncio.to_thread(servers.start)
                        await asyncio.sleep(5)
                    else:
                        victim = nodes.pop(chance.randrange(len(nodes)))
                        victim.process.send_signal(signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
                        await until(settled)
                        if fault == "pause":
                            await asyncio.sleep(chance.uniform(0, 1))
                            victim.process.send_signal(signal.SIGCONT)
                            nodes.append(victim)
                            await until(lambda victim=victim: victim.metric("tracker_cluster_replaced_total"))
                    await until(settled)
                await until(settled)
                done.set()
                await sending
            await eventually(lambda: judge.count() >= load.readings.total(), 120)
            await eventually(lambda: judge.scores("ward", "sepsis")["count"] >= load.labels, 120)
            # Stopping takes a last checkpoint, so whatever was doubled or replayed has come by then.
            await until(lambda: not any(node.metric("tracker_cluster_backlog") for node in nodes))
            assert set(judge.others["beliefs/status"]) == {b"online"}
            assert await asyncio.gather(*(asyncio.to_thread(node.stop) for node in nodes)) == [0] * len(nodes)
            await eventually(lambda: judge.last["beliefs/status"] == b"offline")

    _compare(judge, load, load_config(config))
    for log in logs:
        assert "Traceback" not in (text := log.read_text()) and "ERROR" not in text, text
    return load.readings.total(), judge.repeats()


def _compare(judge, load, config):
    judge.require(judge.replay(config, load.sent))
    assert judge.count() == load.readings.total()
    scores = judge.scores("ward", "sepsis")
    truth = judge.single.runtimes["ward"].scorer.report()["variables"]["sepsis"]
    assert (scores["count"], scores["unmatched"]) == (truth["count"], truth["unmatched"]) == (load.labels, 0)
    assert math.isclose(scores["brier"], truth["brier"], rel_tol=1e-6)


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        # A failure leaves its folder, with the logs.
        folder, began = tempfile.mkdtemp(prefix=f"chaos-{seed}-"), time.monotonic()
        with Nats(folder) as servers, Mosquitto(folder) as mosquitto:
            sent, twice = asyncio.run(endure(folder, servers, mosquitto.broker, seed, sys.argv[3:]))
        shutil.rmtree(folder)
        order = ", ".join(random.Random(seed).sample(FAULTS, len(FAULTS)) + sys.argv[3:])
        print(
            f"seed {seed} ({order}): {sent:,} readings, {twice:,} repeats, {time.monotonic() - began:.0f} s"
        )
