"""Measures the live page: each view's work on a large fleet, and the service's speed while it is watched.

python -m benchmarks.page
"""

import argparse
import gc
import statistics
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from benchmarks.speed.traffic import CONFIG, cost, workload
from tests.rig import TrackerProcess
from tests.web.rig import Held, finish, ward
from tracker.web import fleet_view
from tracker.web.entity_view import describe_entity, explain
from tracker.web.history import HistoryCache


def milliseconds(work):
    """Processor time in all, and in the longest stretch that cannot be interrupted."""
    stretches, done = [], False
    while not done:
        began = time.thread_time()
        done = next(work, "done") == "done"
        stretches.append(1000 * (time.thread_time() - began))
    return sum(stretches), max(stretches)


def views(entities):
    engine, now = ward(entities), time.time()
    engine.read("ward", "bed-1", [{"ts": now + n, "hr": 80 + n % 20} for n in range(40)], now)
    gc.collect()
    gc.freeze()
    source = Held([engine])
    known = fleet_view.FleetView(source)
    tracemalloc.start()
    finish(known.page("", "", "all", 0))
    print(f"{entities:,} entities; {tracemalloc.get_traced_memory()[0] / 1e6:.1f} MB while the list is open")
    tracemalloc.stop()
    for name, work in {
        "fleet, first look": lambda: fleet_view.FleetView(source).page("", "", "all", 0),
        "fleet, refresh": lambda: known.page("", "", "all", 0),
        "fleet, search": lambda: known.page("", "77", "all", 0),
        "entity, first look": lambda: describe_entity(source, HistoryCache(), "ward", "bed-1", 0, 0),
        "explanation": lambda: explain(source, "ward", "bed-1", "sepsis"),
    }.items():
        whole, longest = map(statistics.median, zip(*(milliseconds(work()) for _ in range(5)), strict=True))
        print(f"  {name:20}{whole:8.1f} ms, at most {longest:.1f} ms at a stretch")


@contextmanager
def watched(browsers, broker, folder):
    """Each browser asks once a second for a list, an entity and an explanation that no other wants."""
    (folder / "tracker.yaml").write_text(CONFIG)
    over = threading.Event()

    def browse(number):
        entity = f"model=ward&id=bed-{number}"
        while not over.wait(1):
            for path in (f"fleet?page={number}", f"entity?{entity}", f"explanation?{entity}&of=sepsis"):
                assert tracker.get(f"/api/{path}")[0] == 200

    with TrackerProcess(folder, broker, folder) as tracker, ThreadPoolExecutor(browsers or 1) as pool:
        browsing = [pool.submit(browse, number) for number in range(browsers)]
        try:
            yield tracker.process
        finally:
            over.set()
        for browser in browsing:
            browser.result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--messages", type=int, default=150_000)
    parser.add_argument("--runs", type=int, default=3, help="of the service; 0 leaves it out")
    options = parser.parse_args()
    fleet_view.FRESH_FOR = -1
    for entities in (10_000, 100_000):
        views(entities)
    messages = list(workload(options.messages, 10_000, 1))
    for _ in range(options.runs):
        for browsers in (0, 1, 20):
            rate = 1 / cost(partial(watched, browsers), messages, 1).wall
            print(f"{browsers:2} browsers on 10,000 entities{rate:10,.0f} messages/s")


if __name__ == "__main__":
    main()
