"""The time of a what-if query, plain and explained, on an entity with a full rewind window."""

import math
import time
from typing import Any

from tracker.engine import Engine, load_config

START = 1_772_442_900.0
REPEATS = 20


def cases() -> list[tuple[str, str, list[dict[str, Any]]]]:
    glucose = [{"cgm": 130 - i + 3 * math.sin(i)} for i in range(40)]
    return [
        ("textbook", "burglary", [{"john_calls": "yes"}, {"mary_calls": "yes"}, {"earthquake": "yes"}]),
        ("glucose", "glucose", glucose),
    ]


def main() -> None:
    for scenario, model, readings in cases():
        engine = Engine(load_config(scenario))
        engine.warm_up()
        engine.read(model, "e", [{"ts": START + 300 * i, **values} for i, values in enumerate(readings)])
        for explain in (False, True):
            query = {"command": "query", "readings": readings[-2], "explain": explain}
            reply = engine.command(model, "e", query)[0].payload
            assert "error" not in reply, reply
            began = time.process_time()
            for _ in range(REPEATS):
                engine.command(model, "e", query)
            print(f"{model}, explain={explain}: {(time.process_time() - began) / REPEATS * 1000:.2f} ms")


if __name__ == "__main__":
    main()
