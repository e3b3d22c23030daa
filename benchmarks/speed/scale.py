"""What a message costs the service with ten times the entities, the stream or the stored history.

Each run is long enough to hold checkpoints. With history, every twentieth message labels a stored posterior.
"""

import random
import time
from functools import partial
from itertools import islice

from benchmarks.speed.measure import Row
from benchmarks.speed.traffic import ENTITIES, cost, service, workload
from tests.rig import message
from tests.service.rig import stored
from tracker.engine import load_config

COUNT = 200_000
START = int(time.time()) - 86400


def store_history(count, folder):
    with stored(load_config(folder), folder / "state") as kept:
        messages = workload(count, start=START)
        while batch := list(islice(messages, 20_000)):
            for each in batch:
                kept.engine.handle(each)
            kept.save()


def with_history(count):
    def messages():
        chance, span = random.Random(1), count // ENTITIES
        for n, reading in enumerate(workload(COUNT, start=START + span)):
            yield reading
            if n % 19 == 0:
                label = {"ts": START + chance.uniform(0, span), "sepsis": chance.choice(["no", "yes"])}
                yield message(f"labels/ward/bed-{chance.randrange(ENTITIES)}", label)

    return cost(partial(service, prepare=partial(store_history, count)), messages(), 1)


def rows(data):
    usual = cost(service, workload(COUNT), 1)
    for work, large, beside, small in (
        ("10,000 entities", cost(service, workload(COUNT, 10 * ENTITIES), 1), "1,000", usual),
        ("1,000,000 messages", cost(service, workload(10**6), 1), "100,000", cost(service, workload(10**5))),
        ("1,000,000 stored posteriors", with_history(10**6), "100,000", with_history(10**5)),
    ):
        yield Row(
            f"Service, {work}", large.wall, beside, small.wall, 1 / 1.3, "the broker's time", large.broker
        )
