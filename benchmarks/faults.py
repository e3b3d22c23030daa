"""Injects the faults of real devices into real streams, and counts wrong beliefs that say `ok`.

An injection passes if, within ten of the input's usual gaps, the status leaves `ok`; or if from then on
every belief that says `ok` is the one that the untouched stream gives, within `is_right`.
"""

import argparse
import json
import logging
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np

from tracker.engine import Config, Engine, Message, load_config
from tracker.engine.ingest.table_messages import table_rows

GAPS = 10
OUTCOMES = ("flagged", "right", "relapsed", "wrong")
BEFORE, LEAST_BEFORE, DURING = 200, 12, 60
"""The most and fewest sound readings before a fault, and the most that it lasts for."""
START = 1_772_442_900.0
YEAR_2000 = 946_684_800.0


class Source(NamedTuple):
    scenario: str
    file: str
    gap: float
    other_units: dict[str, Callable[[float], float]]
    """Each input that comes with most messages, and what it would read in another unit."""


VITALS: dict[str, Callable[[float], float]] = {
    "HR": lambda x: x / 60,
    "O2Sat": lambda x: x / 100,
    "Resp": lambda x: x / 60,
    "SBP": lambda x: x / 7.5,
    "MAP": lambda x: x / 7.5,
    "Temp": lambda x: 1.8 * x + 32,
}
SOURCES = {
    "glucose, Hall": Source("glucose", "glucose/hall.csv.gz", 300, {"cgm": lambda x: x / 18}),
    "glucose, Shanghai": Source("glucose", "glucose/shanghai.csv.gz", 900, {"cgm": lambda x: x / 18}),
    "sepsis, A": Source("icu", "sepsis/hospital_a.csv.gz", 3600, VITALS),
    "sepsis, B": Source("icu", "sepsis/hospital_b.csv.gz", 3600, VITALS),
    "occupancy": Source(
        "occupancy",
        "occupancy/datatest.txt",
        60,
        {"Light": lambda x: x / 10.76, "CO2": lambda x: x / 1e4},
    ),
}


@dataclass(frozen=True)
class Sent:
    at: float
    payload: dict[str, Any] | None
    """None for a message that is lost."""


@dataclass(frozen=True)
class Case:
    sent: list[Sent]
    start: int
    input: str
    gap: float
    other_unit: Callable[[float], float]

    def changed(self, change: Callable[[dict[str, Any]], dict[str, Any] | None]) -> list[Sent]:
        later = [replace(each, payload=change(each.payload or {})) for each in self.sent[self.start :]]
        return self.sent[: self.start] + later

    def values(self, change: Callable[[Any], Any]) -> list[Sent]:
        name = self.input
        return self.changed(lambda it: it | {name: change(it[name])} if name in it else it)

    def stamps(self, change: Callable[[float], float]) -> list[Sent]:
        return self.changed(lambda it: it | {"ts": change(it["ts"])})

    def keys(self, new: str | None) -> list[Sent]:
        renamed = {self.input: new}
        return self.changed(lambda it: {k: v for key, v in it.items() if (k := renamed.get(key, key))})

    @property
    def last(self) -> Any:
        return next(it.payload[self.input] for it in self.sent[self.start :: -1] if self.input in it.payload)

    @property
    def onset(self) -> float:
        return self.sent[self.start].at


def starts_in_2000(case: Case) -> list[Sent]:
    shift = YEAR_2000 - case.sent[0].at
    early = [replace(it, payload=it.payload | {"ts": it.at + shift}) for it in case.sent[: case.start]]
    return early + case.sent[case.start :]


def slow_and_one_unstamped(case: Case) -> list[Sent]:
    slow = replace(case, start=0).stamps(lambda ts: ts - 60 * case.gap)
    del slow[case.start].payload["ts"]
    return slow


def one_absurd(case: Case) -> list[Sent]:
    return case.values(lambda _: 1e15)[: case.start + 1] + case.sent[case.start + 1 :]


def bad_field_beside(case: Case) -> list[Sent]:
    """One message also has text for another of the model's inputs, where that had no value."""
    sent, bad = list(case.sent), {"fingerstick": "strip error", "Lactate": "haemolysed", "Humidity": "--"}
    sent[case.start] = replace(sent[case.start], payload=bad | sent[case.start].payload | {"Humidity": "--"})
    return sent


def lags(case: Case) -> list[Sent]:
    """For a while, the input comes a second after its stamp, behind more messages than the window counts."""
    sent, others = case.sent[: case.start], case.keys(None)
    for each, rest in zip(case.sent[case.start : case.start + GAPS + 3], others[case.start :], strict=False):
        fast = [Sent(each.at - 1 + i / 50, {"ts": each.at + i / 50}) for i in range(1, 40)]
        sent += [replace(rest, at=each.at - 1), *fast, each]
    return sent + case.sent[case.start + GAPS + 3 :]


FAULTS: dict[str, Callable[[Case], list[Sent]]] = {
    "absent": lambda case: case.keys(None),
    "silent": lambda case: case.changed(lambda _: None),
    "null": lambda case: case.values(lambda _: None),
    "error code -999": lambda case: case.values(lambda _: -999),
    "refused text": lambda case: case.values(lambda _: "ERR"),
    "renamed": lambda case: case.keys(case.input.swapcase()),
    "another unit": lambda case: case.values(
        lambda x: x if x in ("Low", "High") else case.other_unit(float(x))
    ),
    "frozen": lambda case: case.values(lambda _: case.last),
    "frozen at 0": lambda case: case.values(lambda _: 0),
    "1e15 once": one_absurd,
    "1e15 always": lambda case: case.values(lambda _: 1e15),
    "a bad field beside it": bad_field_beside,
    "clock steps back 20 gaps": lambda case: case.stamps(lambda ts: ts - 20 * case.gap),
    "clock steps back a week": lambda case: case.stamps(lambda ts: ts - 7 * 86_400),
    "clock restarts in 2000": lambda case: case.stamps(lambda ts: ts - case.onset + YEAR_2000),
    "clock starts in 2000": starts_in_2000,
    "clock sticks": lambda case: case.stamps(lambda _: case.onset),
    "slow clock, one unstamped": slow_and_one_unstamped,
    "address under id": lambda case: replace(case, start=0).changed(lambda it: it | {"id": 4711}),
    "lags": lags,
}


def streams(config: Config, source: Source, data: Path) -> list[list[Sent]]:
    """Each entity's rows as messages that arrive on time, from one day in 2026."""
    rows = table_rows(data / source.file, config.models[source.scenario])
    found = []
    for _, own in groupby(rows, key=lambda row: row[0]):
        readings = sorted((reading for _, reading, _ in own), key=lambda reading: reading["ts"])
        shift = START - readings[0]["ts"]
        found.append([Sent(each["ts"] + shift, each | {"ts": each["ts"] + shift}) for each in readings])
    return found


def follow(engine: Engine, sent: list[Sent]) -> Iterator[tuple[float, dict[str, Any]]]:
    """The retained posterior at each message's arrival, or when it would have arrived."""
    (model,), posterior = engine.runtimes, None
    for each in sent:
        events = engine.tick(each.at)
        if each.payload is not None:
            events += engine.handle(Message(f"sensors/{model}/e", json.dumps(each.payload).encode(), each.at))
        posterior = next((it.payload for it in events[::-1] if it.topic.endswith("/posterior")), posterior)
        if posterior:
            yield each.at, posterior


def resume(config: Config, case: Case, sent: list[Sent], stored: bytes) -> Iterator[tuple[float, Any]]:
    """Starts from the entity as it was `stored` before the fault, where the messages until then are sound."""
    engine = Engine(config)
    if sent[: case.start] != case.sent[: case.start]:
        return follow(engine, sent)
    next(iter(engine.runtimes.values())).load("e", stored)
    return follow(engine, sent[case.start :])


def is_right(belief: dict[str, Any], truth: dict[str, Any]) -> bool:
    """Odds within a factor of 1.5, or a probability within 0.005; a mean inside the 90% interval."""
    if "probs" not in truth:
        return bool(truth["quantiles"]["0.05"] <= belief["mean"] <= truth["quantiles"]["0.95"])
    p, q = belief["probs"]["yes"], truth["probs"]["yes"]
    return bool(abs(p - q) <= 0.005 or 1 / 1.5 <= p * (1 - q) / max(q * (1 - p), 1e-300) <= 1.5)


def outcome(case: Case, seen: Iterator[tuple[float, Any]], clean: dict[float, Any]) -> str:
    """One of `OUTCOMES`. A fault that was flagged in time has relapsed if a wrong belief says `ok` later."""
    deadline, flagged = case.onset + GAPS * case.gap, False
    for at, posterior in seen:
        if at not in clean:
            continue
        if posterior["status"] != "ok":
            # A status that the untouched stream has too is not the fault's doing.
            flagged |= at <= deadline and clean[at]["status"] == "ok"
        elif at > deadline:
            truths = clean[at]["beliefs"]
            if not all(is_right(belief, truths[name]) for name, belief in posterior["beliefs"].items()):
                return "relapsed" if flagged else "wrong"
    return "flagged" if flagged else "right"


def draw(random: Random, source: Source, all_streams: list[list[Sent]]) -> Case:
    """A stretch with no break, at whose middle an input has been in three of four messages."""
    while True:
        (stream,) = random.choices(all_streams, [len(each) for each in all_streams])
        name, start = random.choice(sorted(source.other_units)), random.randrange(len(stream))
        first, sent = max(0, start - BEFORE), stream[max(0, start - BEFORE) : start + DURING]
        near = stream[max(0, start - LEAST_BEFORE) : start + GAPS + 3]
        if len(near) < LEAST_BEFORE + GAPS + 3 or name not in stream[start].payload:
            continue
        unbroken = np.diff([each.at for each in near]).max() < 1.5 * source.gap
        if unbroken and np.mean([name in each.payload for each in near[:LEAST_BEFORE]]) >= 0.75:
            return Case(sent, start - first, name, source.gap, source.other_units[name])


def inject(title: str, data: Path, count: int, seed: int) -> Counter[tuple[str, str]]:
    """How often each fault had each outcome, at `count` random places."""
    source, random, outcomes = SOURCES[title], Random(seed), Counter[tuple[str, str]]()
    config = load_config(source.scenario)
    all_streams = streams(config, source, data)
    for _ in range(count):
        case = draw(random, source, all_streams)
        engine = Engine(config)
        list(follow(engine, case.sent[: case.start]))
        stored = engine.runtimes[source.scenario].dump("e")
        clean = dict(follow(engine, case.sent[case.start :]))
        for name, fault in FAULTS.items():
            outcomes[name, result := outcome(case, resume(config, case, fault(case), stored), clean)] += 1
            if result in ("relapsed", "wrong"):
                outcomes[f"{name}, {case.input}: {result}", "detail"] += 1
    return outcomes


def untouched(title: str, data: Path, most: float = math.inf) -> Counter[str]:
    """The status after each message, or for a suspect one its first reason."""
    source, statuses = SOURCES[title], Counter[str]()
    config = load_config(source.scenario)
    for stream in streams(config, source, data):
        for _, posterior in follow(Engine(config), stream):
            suspects = posterior.get("health", {}).get("suspect", {})
            reasons = (f"{name} {text.partition(':')[0]}" for name, text in suspects.items())
            statuses[min(reasons, default=posterior["status"])] += 1
        if statuses.total() >= most:
            break
    return statuses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("TRACKER_TEST_DATA", "../shared/data"))
    parser.add_argument("--count", type=int, default=100, help="places in each source; each gets every fault")
    parser.add_argument("--most", type=float, default=math.inf, help="untouched messages of each source")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with ProcessPoolExecutor(initializer=logging.disable, initargs=[logging.WARNING]) as pool:
        sound = {title: pool.submit(untouched, title, arguments.data, arguments.most) for title in SOURCES}
        faulty = {t: pool.submit(inject, t, arguments.data, arguments.count, arguments.seed) for t in SOURCES}
    for title, job in sound.items():
        statuses = job.result()
        others = ", ".join(f"{name} {n:,}" for name, n in statuses.most_common(8) if name != "ok")
        share = statuses["ok"] / statuses.total()
        print(f"{title}, untouched: {share:.2%} of {statuses.total():,} ok; {others}")
    print(f"\n| Fault: {', '.join(OUTCOMES)} | {' | '.join(SOURCES)} |\n|---|{'---|' * len(SOURCES)}")
    results = [job.result() for job in faulty.values()]
    for name in FAULTS:
        cells = (", ".join(str(each[name, word]) for word in OUTCOMES) for each in results)
        print(f"| {name} | {' | '.join(cells)} |")
    each_total = arguments.count * len(FAULTS)
    wrong = [sum(each[name, "wrong"] for name in FAULTS) for each in results]
    print(f"| Passed | {' | '.join(f'{1 - count / each_total:.2%}' for count in wrong)} |")
    total = each_total * len(results)
    print(f"\n{1 - sum(wrong) / total:.2%} of {total:,} injections passed")
    print({name: n for (name, word), n in sum(results, Counter()).items() if word == "detail"})


if __name__ == "__main__":
    main()
