"""Sends a burst at QoS 1 through a Mosquitto that has no settings but a listener, with `mosquitto_pub -l`.

Run it as `python -m benchmarks.burst`. It counts the messages that arrive, and those that the tracker
reports lost. The two should add up to the burst.
"""

import argparse
import itertools
import json
import subprocess
import tempfile
import time
from pathlib import Path

from tests.rig import MOSQUITTO, StockMosquitto, TrackerProcess, wait_for

MODELS = {
    "light": {
        "family": "hmm",
        "variable": "ill",
        "states": ["no", "yes"],
        "rates": {"no": {"yes": 0.01}, "yes": {"no": 0.01}},
        "inputs": {"x": {"gaussian": {"no": {"mean": 0, "sd": 1}, "yes": {"mean": 1, "sd": 1}}}},
    },
    "slow": {
        "family": "particle",
        "particles": 100_000,
        "vitals": {"x": {"mean": 0, "sd": 1, "timescale": 300}},
        "inputs": {"x": {"sd": 1}},
    },
}
SETTLED = 3.0
"""Seconds without a change in either count, after which a burst that does not add up is over."""


def run(folder: Path, program: str, count: int, version: str, model: str, down: bool) -> list[str]:
    (config := folder / "tracker.yaml").write_text(json.dumps({"models": {"m": MODELS[model]}}))
    (lines := folder / "lines").write_text("".join(f'{{"x": {n % 97 / 97:.3f}}}\n' for n in range(count)))
    with (
        StockMosquitto(folder, program=program) as mosquitto,
        TrackerProcess(config, mosquitto.broker, folder, "--mqtt-version", version) as service,
    ):
        if down:
            service.stop()
        address = ["-h", mosquitto.broker.host, "-p", str(mosquitto.broker.port)]
        began = time.monotonic()
        with lines.open() as source:
            publish = ["mosquitto_pub", *address, "-q", "1", "-t", "sensors/m/a", "-l"]
            subprocess.run(publish, stdin=source, check=True)
        sending = time.monotonic() - began
        if down:
            service.start()
        counts, changed = (0, 0), time.monotonic()

        def over() -> bool:
            nonlocal counts, changed
            time.sleep(0.5)
            now = tuple(int(service.metric(f"tracker_messages_{it}_total")) for it in ("received", "lost"))
            if now != counts:
                counts, changed = now, time.monotonic()
            return sum(counts) >= count or time.monotonic() - changed > SETTLED

        wait_for(over, 600)
        worked = int(service.metric('tracker_readings_total{model="m"}'))
    return [f"{number:,}" for number in (round(count / sending), *counts, count - sum(counts), worked)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=30_000, help="at most 65,535, for mosquitto_pub's sake")
    parser.add_argument("--mosquitto", default=MOSQUITTO, help="the broker's program")
    parser.add_argument("--versions", nargs="+", default=["5", "3.1.1"])
    parser.add_argument("--cases", nargs="+", default=[*MODELS, "down"], choices=[*MODELS, "down"])
    arguments = parser.parse_args()
    print("| MQTT | Case | Sent a second | Arrived | Reported lost | Unaccounted for | Worked by then |")
    print("|---" * 7 + "|")
    for version, case in itertools.product(arguments.versions, arguments.cases):
        with tempfile.TemporaryDirectory() as folder:
            model = case if case in MODELS else "light"
            cells = run(Path(folder), arguments.mosquitto, arguments.count, version, model, case == "down")
        print(f"| {version} | {case} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
