"""Scores the low-glucose alarm of `glucose` beside a plain "monitor below 70" rule, on real traces.

The engine runs over the traces once. Levels are chosen on every other person, and scored on the rest.
"""

import argparse
import os
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from glucose import DATA_SETS, ROOT, SCENARIO, half, read_tables

from tracker.config.alarm import AlarmConfig
from tracker.config.model import EventConfig
from tracker.decisions.alarms import QUIET, judge
from tracker.engine import Config, Engine, load_config
from tracker.tables import DataTable

LOW, LASTING, LONGEST_WARNING, AIM = 70, 15, 60, 10
"""In mg/dL, then minutes."""
LEVELS = (0.05, 0.075, 0.1, 0.125, 0.15, 0.175, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5)
BOUNDS = range(LOW, 92, 2)
EVENTS = {f"in_{minutes}": {"variable": "sensor", "below": LOW, "in": 60 * minutes} for minutes in (15, 30)}


def chances(tables: list[DataTable]) -> pl.DataFrame:
    """Each monitor reading with the chances of `EVENTS` just after it. Finger-sticks are left out."""
    shipped = load_config(SCENARIO).models["glucose"]
    shipped.config = shipped.config.model_copy(
        update={
            "forecast": [],
            "alarms": {},
            "events": {name: EventConfig.model_validate(event) for name, event in EVENTS.items()},
        }
    )
    engine = Engine(Config.model_validate({"models": {"glucose": shipped}}))
    rows = []
    for data_set, table in zip(DATA_SETS, tables, strict=True):
        choosing = half(table, 0)
        frame = table.frame.with_columns(ts=pl.Series(table.times)).sort("ts", maintain_order=True)
        for name, ts, cgm in frame.select(str(table.entity_column), "ts", "cgm").drop_nulls().iter_rows():
            level = {"Low": 39.0, "High": 401.0}.get(cgm) or float(cgm)
            for event in engine.read("glucose", name, {"ts": ts, "cgm": cgm}):
                if event.topic.endswith("/posterior") and level >= 39:
                    rows.append(
                        (data_set, name, name in choosing, ts, level, *event.payload["events"].values())
                    )
    return pl.DataFrame(rows, ["data_set", "trace", "choosing", "ts", "cgm", *EVENTS], orient="row")


class Trace(NamedTuple):
    minutes: list[int]
    columns: dict[str, list[float]]
    episodes: list[tuple[int, int]]
    days: float


class Score(NamedTuple):
    episodes: int
    caught: int
    warning: float
    false_a_day: float
    false_share: float
    time_raised: float

    def __str__(self) -> str:
        return (
            f"{self.caught} of {self.episodes} caught, median warning {self.warning:g} min, "
            f"{self.false_a_day:.2f} false a day ({self.false_share:.0%}), "
            f"raised {self.time_raised:.1%} of the time"
        )


Rule = tuple[str, AlarmConfig]
"""A column, and the rule that watches it."""


def find_episodes(minutes: list[int], cgm: list[float], period: int) -> list[tuple[int, int]]:
    """First and last low reading. One starts with 15 unbroken minutes below 70, and ends with 15 above."""
    runs: list[list[int]] = []
    for i, now in enumerate(minutes):
        if cgm[i] < LOW:
            if i and cgm[i - 1] < LOW and now - minutes[i - 1] < 1.5 * period:
                runs[-1][1] = now
            else:
                runs.append([now, now])
    episodes: list[tuple[int, int]] = []
    for first, last in runs:
        if episodes and first - episodes[-1][1] < LASTING + 2 * period:
            episodes[-1] = episodes[-1][0], last
        elif last - first >= LASTING:
            episodes.append((first, last))
    return episodes


def split(rows: pl.DataFrame) -> list[Trace]:
    traces = []
    for (data_set, _), frame in rows.group_by("data_set", "trace", maintain_order=True):
        period = DATA_SETS[str(data_set)][1] // 60
        minutes = [round((ts - frame["ts"][0]) / 60) for ts in frame["ts"]]
        columns = {name: frame[name].to_list() for name in EVENTS}
        columns |= {f"below_{bound}": (frame["cgm"] < bound).cast(float).to_list() for bound in BOUNDS}
        episodes = find_episodes(minutes, frame["cgm"].to_list(), period)
        traces.append(Trace(minutes, columns, episodes, len(minutes) * period / 1440))
    return traces


def score(traces: list[Trace], rule: Rule) -> Score:
    """An alarm catches an episode by being raised in its first 15 minutes. A false one meets none."""
    warnings, false, alarms, raised = [], 0, 0, 0.0
    for trace in traces:
        alarm, spans = QUIET, list[list[int]]()
        for now, chance in zip(trace.minutes, trace.columns[rule[0]], strict=True):
            before, alarm = alarm, judge(rule[1], alarm, 60 * now, chance)
            if alarm.severity:
                raised += trace.days / len(trace.minutes)
                if not before.severity:
                    spans.append([now, now])
                spans[-1][1] = now
        alarms += len(spans)
        false += sum(not any(a <= last and b >= first for first, last in trace.episodes) for a, b in spans)
        for first, _ in trace.episodes:
            if starts := [a for a, b in spans if a <= first + LASTING and b >= first]:
                warnings.append(min(first - starts[0], LONGEST_WARNING))
    days = sum(trace.days for trace in traces)
    episodes = sum(len(trace.episodes) for trace in traces)
    median = float(np.median(warnings or [0]))
    return Score(episodes, len(warnings), median, false / days, false / max(alarms, 1), raised / days)


def make_rule(column: str, level: float = 1.0, clear: float | None = None) -> Rule:
    return column, AlarmConfig.model_validate({"of": column, "raise": level, "clear": clear})


def choose(groups: list[list[Trace]], rules: list[Rule]) -> Rule:
    """The fewest false alarms, among the rules that meet the aim on each data set."""
    plain = [score(traces, make_rule(f"below_{LOW}")) for traces in groups]

    def cost(rule: Rule) -> tuple[int, float]:
        scores = [score(traces, rule) for traces in groups]
        pairs = zip(scores, plain, strict=True)
        missed = sum(
            ours.caught < theirs.caught or ours.warning < theirs.warning + AIM for ours, theirs in pairs
        )
        return missed, sum(ours.false_a_day for ours in scores)

    return min(rules, key=cost)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = os.environ.get("TRACKER_TEST_DATA", ROOT.parent / "shared" / "data")
    parser.add_argument("--data", type=Path, default=default, help="the folder that holds glucose/")
    parser.add_argument("--cache", type=Path, help="a Parquet file that keeps the probabilities between runs")
    options = parser.parse_args()
    cached = options.cache and options.cache.exists()
    rows = pl.read_parquet(options.cache) if cached else chances(read_tables(options.data))
    if options.cache and not cached:
        rows.write_parquet(options.cache)

    choosing = [split(rows.filter(data_set=name, choosing=True)) for name in DATA_SETS]
    grid = product(EVENTS, LEVELS, (0.5, 0.25))
    chosen = choose(choosing, [make_rule(column, level, level * share) for column, level, share in grid])
    print(f"chosen: {chosen[0]}, raise {chosen[1].level:g}, clear {chosen[1].clear_level:g}")
    higher = choose(choosing, [make_rule(f"below_{bound}") for bound in BOUNDS])
    for name in DATA_SETS:
        traces = split(rows.filter(data_set=name, choosing=False))
        print(f"{name}: {len(traces)} other traces, {sum(trace.days for trace in traces):.0f} days")
        for rule in (make_rule(f"below_{LOW}"), higher, chosen):
            print(f"  {rule[0]}: {score(traces, rule)}")


if __name__ == "__main__":
    main()
