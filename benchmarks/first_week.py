"""Discovers a config from the start of each recording, and runs it unedited over the week that follows.

A recording has healthy traffic, as JSON objects with arrival times. Copies of its week are also broken after
a day: every number freezes, every device stops, or every number steps by the range that it has shown.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from tracker.base.times import DAY, HOUR, format_duration, parse_duration
from tracker.engine import Engine, Message, load_config

WEEK = 7 * DAY


def posteriors(engine, rows, until):
    for row in [*rows, {"at": until}]:
        events = list(engine.wait_until(row["at"])) if row["at"] >= engine.next_due else []
        if "topic" in row:
            events += engine.handle(Message(row["topic"], json.dumps(row["payload"]).encode(), row["at"]))
        yield from (each.payload for each in events if each.topic.endswith("/posterior") and each.payload)


def abnormal(posterior):
    return posterior["beliefs"].get("anomalous", {"probs": {"yes": 0}})["probs"]["yes"] > 0.5


def healthy(config, rows):
    """Each model's family, its shares of the time as `ok` and as abnormal, and its coverage."""
    engine, counts, standing, end = Engine(config), defaultdict(Counter), {}, rows[-1]["at"]

    def close(key, now):
        since, said = standing.get(key, (now, ()))
        counts[key[0]].update(dict.fromkeys(said, round(max(now - since, 0))))

    for each in posteriors(engine, rows, end):
        close(key := (each["model"], each["entity"]), now := each.get("predicted_for", each["ts"]))
        standing[key] = now, ["all", each["status"], *["abnormal"] * abnormal(each)]
    for key in standing:
        close(key, end)
    scores = {each.payload["model"]: each.payload.get("forecasts") for each in engine.calibration_events()}
    for name, own in (it for it in counts.items() if it[1]["all"]):
        found = [it for by in (scores.get(name) or {}).values() for it in by.values() if it["count"] >= 100]
        family, coverage = config.models[name].config.family, found[0]["coverage"] if found else np.nan
        yield name, family, own["ok"] / own["all"], own["abnormal"] / own["all"], coverage, own


def broken(rows, start, fault, ranges):
    last = {}
    for row in rows:
        numbers = {key: it for key, it in row["payload"].items() if type(it) in (int, float)}
        if row["at"] < start:
            last |= {(row["topic"], key): it for key, it in numbers.items()}
            yield row
        elif fault == "freezes":
            yield row | {"payload": {key: last.get((row["topic"], key), it) for key, it in numbers.items()}}
        elif fault == "steps":
            yield row | {
                "payload": {key: it + ranges.get((row["topic"], key), 0) for key, it in numbers.items()}
            }


def delays(config, rows, fault, ranges):
    """For each model and entity that was `ok`, the time until it says otherwise. Infinite after a day."""
    start, found = rows[0]["at"] + DAY, {}
    rows = [row for row in rows if row["at"] < start + DAY]
    families = {"freezes": {"kalman"}, "stops": {"kalman", "bayes"}, "steps": {"anomaly"}}[fault]
    for each in posteriors(Engine(config), broken(rows, start, fault, ranges), start + DAY):
        key, now = (each["model"], each["entity"]), each.get("predicted_for", each["ts"])
        if config.models[key[0]].config.family not in families:
            continue
        noticed = abnormal(each) if fault == "steps" else each["status"] != "ok"
        if now < start:
            found[key] = np.nan if noticed else np.inf
        elif noticed and found.get(key) == np.inf:
            found[key] = now - start
    return [delay for delay in found.values() if not np.isnan(delay)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="+", type=Path)
    parser.add_argument("--listen", default="1d", type=parse_duration, help="How much to discover from.")
    parser.add_argument("--no-faults", action="store_true")
    options = parser.parse_args()
    models, noticed = [], defaultdict(list)
    for path in options.recordings:
        rows = [json.loads(line) for line in path.read_text().splitlines()]
        cut = rows[0]["at"] + options.listen
        heard, week = (
            [it for it in rows if it["at"] < cut],
            [it for it in rows if cut <= it["at"] < cut + WEEK],
        )
        with tempfile.TemporaryDirectory() as folder:
            (first := Path(folder, "first.jsonl")).write_text("".join(json.dumps(it) + "\n" for it in heard))
            command = [
                sys.executable,
                "-m",
                "tracker",
                "discover",
                first,
                "--out",
                Path(folder, "tracker.yaml"),
            ]
            if (ran := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
                print(f"{path.stem}: {ran.stderr.strip()}")
                continue
            config = load_config(folder)
        for name, family, ok, flagged, coverage, counts in healthy(config, week):
            models.append((family == "anomaly", ok, flagged, coverage))
            if ok < 0.98 or flagged > 0.02 or abs(coverage - 0.9) > 0.05:
                print(f"{path.stem} {name}: ok {ok:.1%}, coverage {coverage:.1%}, {dict(counts)}")
        values = defaultdict(list)
        for row in heard + [it for it in week if it["at"] < cut + DAY]:
            for key, value in row["payload"].items():
                values[row["topic"], key] += [value] * (type(value) in (int, float))
        ranges = {key: max(own) - min(own) for key, own in values.items() if own}
        for fault in () if options.no_faults else ("freezes", "stops", "steps"):
            noticed[fault] += delays(config, week, fault, ranges)
    anomaly, ok, flagged, coverage = np.array(models).T
    for what, own in (("Fields", ok[anomaly == 0]), ("Anomaly models", ok[anomaly == 1])):
        print(
            f"{what}: ok {own.mean():.1%} on average, and at least 98% in {(own >= 0.98).sum()} of {len(own)}"
        )
    print(f"Called abnormal: {flagged[anomaly == 1].mean():.1%}")
    scored = coverage[~np.isnan(coverage)]
    inside = (abs(scored - 0.9) <= 0.05).sum()
    print(f"Coverage: {scored.mean():.1%} on average, and 85 to 95% in {inside} of {len(scored)}")
    for fault, own in noticed.items():
        seen = [delay for delay in own if delay < np.inf]
        median, soon = format_duration(float(np.median(seen or 0))), sum(delay <= HOUR for delay in seen)
        print(f"{fault}: {len(seen)} of {len(own)} noticed in a day, {soon} in an hour; median {median}")


if __name__ == "__main__":
    main()
