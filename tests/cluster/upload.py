"""A gateway uploads one patient's hour in order, among a ward's other traffic, and a replay is the judge."""

import random
import time

from tests.cluster.rig import judging
from tests.rig import eventually, message, publish

# No input is ever missed and nothing is refreshed, so the posteriors do not depend on arrival times.
CONFIG = """
models:
  ward:
    family: hmm
    variable: sepsis
    states: [no, yes]
    rates: {no: {yes: 0.002}, yes: {no: 0.004}}
    refresh: null
    inputs:
      hr: {gaussian: {no: {mean: 80, sd: 15}, yes: {mean: 85, sd: 15}}, every: irregular}
    alarms:
      septic: {of: sepsis.yes, raise: 0.8, clear: 0.4}
"""
UPLOADED = 3600


def traffic(seed=0, beds=20):
    """A reading a second from the gateway. After every third comes one from a bed, or a label or a reset."""
    chance, began = random.Random(seed), int(time.time()) - UPLOADED
    for second in range(UPLOADED):
        ts, mean = began + second, 80 + 5 * (second // 400 % 2)
        yield message("sensors/ward/uploaded", {"ts": ts, "hr": round(chance.gauss(mean, 15))})
        if second % 3 == 2:
            bed, kind = f"ward/bed-{chance.randrange(beds)}", chance.random()
            yield message(f"sensors/{bed}", {"ts": ts, "hr": round(chance.gauss(82, 15))})
            if kind < 0.05:
                yield message(f"labels/{bed}", {"ts": ts, "sepsis": chance.choice(["no", "yes"])})
            elif kind < 0.07:
                yield message(f"commands/{bed}", {"command": "reset"})


async def upload(broker, config, kill=None):
    """Returns the numbers of messages, posteriors and repeats. `kill` is awaited in mid-upload."""
    sent = list(traffic())
    async with judging(broker) as judge:
        expected = judge.replay(config, sent)
        await publish(broker, *sent[: len(sent) // 4])
        await eventually(judge.count)
        await publish(broker, *sent[len(sent) // 4 : len(sent) // 2])
        if kill:
            await kill()
        await publish(broker, *sent[len(sent) // 2 :])
        count = sum(map(len, expected.values()))
        await eventually(lambda: judge.count() >= count or judge.others["beliefs/rejected"], 120)
    judge.require(expected)
    assert len(expected["ward", "uploaded"]) == UPLOADED
    return len(sent), count, judge.repeats()
