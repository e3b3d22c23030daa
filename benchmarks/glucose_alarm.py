"""Scores low-glucose alarms on real traces: on `within` and `in` events, and on the monitor's reading alone.

Each person is tracked by the filter that was fitted to the other half of the people. Each rule's level is
then swept, so that false alarms are compared at the same warning.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from glucose import DATA_SETS, SCENARIO, fold_model, option_parser, read_tables

from tracker.config.alarm import AlarmConfig
from tracker.decisions.alarms import QUIET, judge
from tracker.engine import Config, Engine, load_config
from tracker.tables import DataTable

LOW, LASTING, LONGEST_WARNING = 70, 15, 60
"""In mg/dL, then minutes."""
WARNINGS = (10, 15, 20)
EVENTS = {
    f"{kind}_{minutes}": {"variable": "sensor", "below": LOW, kind: 60 * minutes}
    for kind, minutes in (("in", 15), ("in", 30), ("within", 30))
}
TOP, MARGIN = 500, 15
"""A rule on the reading watches 1 − reading / TOP, and clears so many mg/dL above where it is raised."""


def chances(tables: list[DataTable], fold: int, cache: Path | None) -> pl.DataFrame:
    """Each held-out reading with the chances of `EVENTS` just after it. Finger-sticks are left out."""
    if (file := cache and cache / f"chances-{fold}.parquet") and file.exists():
        return pl.read_parquet(file)
    (model, fitting), rows = fold_model(tables, fold, cache), []
    assert model["events"]["monitor_low"] == {"variable": "sensor", "below": LOW, "within": "30min"}
    model |= {"forecast": [], "alarms": {}, "events": EVENTS}
    engine = Engine(Config.model_validate({"models": {"glucose": model}}))
    for data_set, table in zip(DATA_SETS, tables, strict=True):
        frame = table.frame.with_columns(ts=pl.Series(table.times)).sort("ts", maintain_order=True)
        for name, ts, cgm in frame.select(str(table.entity_column), "ts", "cgm").drop_nulls().iter_rows():
            level = {"Low": 39.0, "High": 401.0}.get(cgm) or float(cgm)
            for event in () if name in fitting else engine.read("glucose", name, {"ts": ts, "cgm": cgm}):
                if event.topic.endswith("/posterior") and level >= 39:
                    rows.append((data_set, name, ts, level, *map(event.payload["events"].get, EVENTS)))
    found = pl.DataFrame(rows, ["data_set", "trace", "ts", "cgm", *EVENTS], orient="row")
    if file:
        found.write_parquet(file)
    return found


class Trace(NamedTuple):
    minutes: list[int]
    columns: dict[str, list[float]]
    episodes: list[tuple[int, int]]
    days: float


class Score(NamedTuple):
    episodes: int
    missed: int
    mean_warning: float
    median_warning: float
    false_a_day: float
    false_share: float
    time_raised: float

    def __str__(self) -> str:
        return (
            f"{self.missed} of {self.episodes} missed, "
            f"warning {self.mean_warning:.1f} min (median {self.median_warning:g}), "
            f"{self.false_a_day:.2f} false a day ({self.false_share:.0%}), "
            f"raised {self.time_raised:.1%} of the time"
        )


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
        columns["reading"] = (1 - frame["cgm"] / TOP).clip(0).to_list()
        episodes = find_episodes(minutes, frame["cgm"].to_list(), period)
        traces.append(Trace(minutes, columns, episodes, len(minutes) * period / 1440))
    return traces


def score(traces: list[Trace], column: str, level: float, clear: float) -> Score:
    """An alarm catches an episode by being raised in its first 15 minutes. A false one meets none.

    A missed episode counts as a warning 30 minutes late.
    """
    rule = AlarmConfig.model_validate({"of": column, "raise": level, "clear": clear})
    warnings, false, alarms, raised = [], 0, 0, 0.0
    for trace in traces:
        alarm, spans = QUIET, list[list[int]]()
        for now, chance in zip(trace.minutes, trace.columns[column], strict=True):
            if not alarm.severity and chance < clear:
                continue
            before, alarm = alarm, judge(rule, alarm, 60 * now, chance)
            if alarm.severity:
                raised += trace.days / len(trace.minutes)
                if not before.severity:
                    spans.append([now, now])
                spans[-1][1] = now
        alarms += len(spans)
        false += sum(not any(a <= last and b >= first for first, last in trace.episodes) for a, b in spans)
        for first, _ in trace.episodes:
            starts = [a for a, b in spans if a <= first + LASTING and b >= first]
            warnings.append(min(first - starts[0], LONGEST_WARNING) if starts else -2 * LASTING)
    days = sum(trace.days for trace in traces)
    return Score(
        len(warnings),
        warnings.count(-2 * LASTING),
        float(np.mean(warnings)),
        float(np.median(warnings)),
        false / days,
        false / max(alarms, 1),
        raised / days,
    )


def at_equal_warning(scores: list[Score]) -> str:
    """Interpolated along a sweep of levels."""
    warning, *others = np.array(
        sorted((each.mean_warning, each.false_a_day, each.time_raised, each.missed) for each in scores)
    ).T
    return "; ".join(
        "{} min: {:.2f} false a day, raised {:.1%}, {:.0f} missed".format(
            aim, *(np.interp(aim, warning, own, np.nan, np.nan) for own in others)
        )
        for aim in WARNINGS
    )


def main() -> None:
    options = option_parser(__doc__).parse_args()
    tables = read_tables(options.data)
    rows = pl.concat(chances(tables, fold, options.cache) for fold in (0, 1))
    shipped = load_config(SCENARIO).models["glucose"].config.alarms["low_soon"]
    sweeps = {"reading": [(1 - (x - 0.05) / TOP, 1 - (x + MARGIN) / TOP) for x in range(60, 100)]}
    sweeps |= {name: [(step / 40, step / 160) for step in range(1, 37)] for name in EVENTS}
    for name in DATA_SETS:
        traces = split(rows.filter(data_set=name))
        print(f"{name}: {len(traces)} traces, {sum(trace.days for trace in traces):.0f} days")
        for column, levels in sweeps.items():
            print(f"  {column}: {at_equal_warning([score(traces, column, *pair) for pair in levels])}")
        print(f"  below {LOW}: {score(traces, 'reading', *[1 - (LOW - 0.05) / TOP] * 2)}")
        print(f"  low_soon: {score(traces, 'within_30', shipped.level, shipped.clear_level)}")


if __name__ == "__main__":
    main()
