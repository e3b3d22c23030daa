"""What metrics cost: a scrape of a large fleet, and the counting done for each message."""

import json
import time
from statistics import median

from prometheus_client import CollectorRegistry, generate_latest

from tracker.engine import Engine, Message, load_config
from tracker.engine.config import Metrics
from tracker.service.metrics import EngineCollector, PosteriorCollector, Timings

START = 1_767_225_600.0
READING = json.dumps({"hr": 90}).encode()


def measure(entities, settings):
    config = load_config("ward").model_copy(update={"metrics": settings})
    posteriors = PosteriorCollector(config, lambda: [engine])
    engine = Engine(config, observers=posteriors.observers)
    engine.warm_up()
    registry = CollectorRegistry()
    registry.register(EngineCollector(lambda: [engine]))
    registry.register(posteriors)
    for i in range(entities):
        posterior = engine.handle(Message(f"sensors/ward/{i}", READING, START))[0].payload

    scrapes = []
    for i in range(21):
        # A new label makes each scrape work the scores out again.
        engine.label("ward", str(i), {"sepsis": "yes" if i % 3 else "no"}, START + 1)
        began = time.process_time()
        text = generate_latest(registry)
        scrapes.append(time.process_time() - began)

    observe, update, clock = posteriors.observers.posterior, Timings().update, time.perf_counter
    seen = [posterior | {"entity": str(i % entities)} for i in range(200_000)]
    began = time.process_time()
    for posterior in seen:
        taken = clock()
        observe(posterior, True, START)
        update.observe(clock() - taken)
    each = (time.process_time() - began) / len(seen)
    print(
        f"{entities:>7,} entities, gauges for {settings.entities}: scrape {median(scrapes) * 1e3:.1f} ms, "
        f"{len(text) / 1e3:.0f} kB; {each * 1e6:.2f} µs a message"
    )


if __name__ == "__main__":
    measure(100, Metrics())
    measure(100_000, Metrics())
    measure(100_000, Metrics(entities=["ward"]))
