"""Times the survey behind `tracker discover` on a busy broker's traffic, and finds its peak memory.

python -m benchmarks.survey [MESSAGES [TOPICS]]
"""

import random
import resource
import sys
import time

from tracker.discovery.capture import Capture
from tracker.discovery.survey import survey
from tracker.engine import Message


def traffic(count, topics):
    """Fifty types of device, which take turns. A fifth send one value a topic, and the rest eight in JSON."""
    draw = random.Random(0)
    names = [a + b for a in "abcdefghij" for b in "klmno"]
    for n in range(count):
        device, kind = divmod(n % topics, len(names))
        topic, at = f"{names[kind]}/device{device}", 1.8e9 + n / 1000
        if kind % 5:
            values = ", ".join(f'"{key}_level": {draw.gauss(50, 2):.2f}' for key in names[kind % 9 :][:6])
            yield Message(topic, f'{{"time": {at}, "rssi": -70, {values}}}'.encode(), at)
        else:
            yield Message(f"{topic}/temperature", f"{draw.gauss(20, 1):.1f}".encode(), at)


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main(count=1_000_000, topics=100_000):
    before, capture, spent = peak(), Capture(), 0.0
    for message in traffic(count, topics):
        start = time.perf_counter()
        capture.add(message)
        spent += time.perf_counter() - start
    print(f"kept {count / spent:,.0f} messages a second; {before:.0f} MiB at first, {peak():.0f} MiB after")
    start = time.process_time()
    inventory = survey(capture)
    series = [it for each in inventory.types for field in each.fields for it in field.series.values()]
    readings = sum(len(it.times) for it in series)
    print(f"{len(inventory.types)} types, {len(series):,} series and {readings:,} readings")
    print(f"surveyed in {time.process_time() - start:.1f} s of processor time; peak {peak():.0f} MiB")
    print(*capture.limits(), sep="\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
