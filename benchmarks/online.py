"""Learning from labels while running: each belief is scored before its label, which comes late, is sent.

Beside `learn` are the frozen model, recalibration alone, and River's linear model on standardised inputs.
"""

import argparse
import math
import os
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from tracker import learning
from tracker.base.documents import Document
from tracker.base.times import DAY, HOUR
from tracker.engine import Config, Engine, load_config
from tracker.engine.ingest.table_messages import table_rows
from tracker.estimators.protocol import normal_belief
from tracker.tables import read_table
from tracker.values import Choice

ROOT = Path(__file__).parent.parent
START = 1_767_225_600.0
Row = tuple[str, dict[str, Any], Any]
"""An entity, a reading with its `ts`, and the truth then."""


class Stream(NamedTuple):
    model: dict[str, Any]
    rows: list[Row]
    delay: float
    """Seconds from a reading to its label."""
    first: int = 0
    """The rows before this one are not scored."""
    past: Iterable[Row] = ()
    """What the model was fitted to, which River gets too."""


def late(stream: Stream) -> Iterator[tuple[bool, Row]]:
    """Each row as a reading, and later as a label."""
    waiting: deque[Row] = deque()
    for row in stream.rows:
        while waiting and waiting[0][1]["ts"] + stream.delay < row[1]["ts"]:
            yield True, waiting.popleft()
        yield False, row
        waiting.append(row)


def track(stream: Stream, **calibration: Any) -> tuple[list[dict[str, Any]], list[int]]:
    """The published beliefs, and the rows at which a revision took over or was withdrawn."""
    engine = Engine(Config.model_validate({"models": {"m": stream.model | {"calibration": calibration}}}))
    (name,), beliefs, changes = engine.config.models["m"].variables, [], []
    for is_label, (entity, reading, truth) in late(stream):
        if is_label:
            events = engine.label("m", entity, {"ts": reading["ts"], name: truth})
            changes += [len(beliefs) for event in events if "replaces" in event.payload]
        else:
            events = engine.read("m", entity, reading)
            beliefs.append(next(it.payload for it in events if "beliefs" in it.payload)["beliefs"][name])
    return beliefs, changes


def river(stream: Stream, states: list[str]) -> list[dict[str, Any]]:
    """On each input's latest value, with the library's defaults. Text becomes a bag of words."""
    from river import feature_extraction, linear_model, preprocessing

    learner = linear_model.LogisticRegression() if states else linear_model.LinearRegression()
    text = "text" in stream.rows[0][1]
    model = (feature_extraction.BagOfWords(on="text") if text else preprocessing.StandardScaler()) | learner
    latest: dict[str, dict[str, Any]] = {}
    waiting: deque[dict[str, Any]] = deque()

    def known(entity: str, reading: dict[str, Any]) -> dict[str, Any]:
        latest[entity] = latest.get(entity, {}) | {name: it for name, it in reading.items() if name != "ts"}
        return latest[entity]

    def learn(features: dict[str, Any], truth: Any) -> None:
        model.learn_one(features, truth == states[1] if states else truth)

    for entity, reading, truth in stream.past:
        learn(known(f"past {entity}", reading), truth)
    beliefs = []
    for is_label, (entity, reading, truth) in late(stream):
        if is_label:
            learn(waiting.popleft(), truth)
            continue
        waiting.append(features := known(entity, reading))
        if states:
            beliefs.append({"probs": {states[1]: model.predict_proba_one(features)[True]}})
        else:
            beliefs.append(normal_belief(model.predict_one(features), math.nan))
    return beliefs


def scores(stream: Stream, beliefs: list[dict[str, Any]], states: list[str]) -> dict[str, float]:
    truth, beliefs = np.array([row[2] for row in stream.rows[stream.first :]]), beliefs[stream.first :]
    if states:
        happened, chance = truth == states[1], np.array([it["probs"][states[1]] for it in beliefs])
        return {
            "log loss": log_loss(happened, chance),
            "Brier": np.mean((chance - happened) ** 2),
            "right": np.mean((chance > 0.5) == happened),
            "AUROC": roc_auc_score(happened, chance),
        }
    mean, low, high = np.array(
        [[it["mean"], *map(it["quantiles"].get, ("0.05", "0.95"))] for it in beliefs]
    ).T
    coverage = np.mean((low <= truth) & (truth <= high)) if np.isfinite(low).all() else math.nan
    return {"RMSE": np.sqrt(np.mean((mean - truth) ** 2)), "coverage": coverage}


def compare(title: str, streams: list[Stream]) -> None:
    """Prints each way's scores, as means over the streams."""
    print(f"{title}: {len(streams)} × {len(streams[0].rows):,} rows", flush=True)
    (variable,) = Config.model_validate({"models": {"m": streams[0].model}}).models["m"].variables.values()
    states = list(variable.states)
    for way in ("frozen", "recalibrate", "learn", "River"):
        began, found, changes = time.process_time(), [], []
        for stream in streams:
            settings = {} if way == "frozen" else {way: True}
            beliefs, rows = (river(stream, states), []) if way == "River" else track(stream, **settings)
            found.append(scores(stream, beliefs, states))
            changes.append([row - stream.first for row in rows])
        cost = 1e6 * (time.process_time() - began) / sum(len(stream.rows) for stream in streams)
        means = ", ".join(f"{name} {np.mean([it[name] for it in found]):.4f}" for name in found[0])
        print(f"  {way:12} {means}; {cost:.0f} µs a row", flush=True)
        if way == "learn":
            print(f"{'':15}changes {list(map(len, changes))}, first at {[it[:1] for it in changes]}")


RISK = {
    "family": "logit",
    "variable": "y",
    "inputs": {
        name: {"at": [-9, 9], "adds": [-9 * w, 9 * w]} for name, w in zip("abcd", (2, 1, 0, 0), strict=True)
    },
}
SHIFTS: dict[str, Callable[..., Any]] = {
    "an input misleads": lambda a, b, c, d: -2 * a + b,
    "an input becomes telling": lambda a, b, c, d: 2 * a + b + 3 * (abs(c) - 0.8),
    "a new regime": lambda a, b, c, d: 2 * a * np.sign(d) + b,
}


def risks(seed: int, count: int, shift: str = "", start: int = 0) -> Stream:
    """A logistic risk of four inputs, which the model has right until `start`. Labels are 100 rows late."""
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(4, count))
    odds = 2 * inputs[0] + inputs[1]
    if shift:
        odds[start:] = SHIFTS[shift](*inputs)[start:]
    truth = np.where(random.random(count) < expit(odds), "yes", "no").tolist()
    readings = (
        {"ts": START + i, **dict(zip("abcd", row, strict=True))} for i, row in enumerate(inputs.T.tolist())
    )
    return Stream(RISK, [(f"e{i % 50}", it, truth[i]) for i, it in enumerate(readings)], 100, start)


def episodes(seed: int, count: int, entities: int = 1) -> Stream:
    """A weak sensor of a rare state that lasts 50 readings, so labels are much alike. The model is right."""
    random, rates, rows = np.random.default_rng(seed), (0.002, 0.02), []
    state = random.random(entities) < rates[0] / sum(rates)
    change = np.array(rates) / sum(rates) * -math.expm1(-sum(rates))
    for step in range(count // entities):
        for entity, reading in enumerate(random.normal(0.3 * state).tolist()):
            rows.append((f"e{entity}", {"ts": START + step, "x": reading}, "yes" if state[entity] else "no"))
        state = state ^ (random.random(entities) < change[state.astype(int)])
    sensor = {"no": {"mean": 0, "sd": 1}, "yes": {"mean": 0.3, "sd": 1}}
    model = {
        "family": "hmm",
        "variable": "y",
        "states": ["no", "yes"],
        "prior": {"no": rates[1] / sum(rates), "yes": rates[0] / sum(rates)},
        "rates": {"no": {"yes": rates[0]}, "yes": {"no": rates[1]}},
        "inputs": {"x": {"gaussian": sensor}},
    }
    return Stream(model, rows, 10)


def levels(seed: int, count: int, start: int | None = None) -> Stream:
    """One slow level, so errors last some 30 readings. From `start` its sensor reads 30% low, and 2 high."""
    random, rows = np.random.default_rng(seed), []
    sd, memory = 3.0 if start else 0.5, 200.0 if start else 500.0
    kept, level = math.exp(-1 / memory), random.normal(0, sd)
    for step in range(count):
        level = kept * level + random.normal(0, sd * math.sqrt(1 - kept**2))
        read = 0.7 * level + 2 if start and step >= start else level
        rows.append(("e", {"ts": START + step, "x": read + random.normal()}, level))
    model = {
        "family": "state_space",
        "states": {
            "y": {"mean": 0, "sd": sd, "rate": f"-y / {memory}", "wander": sd * math.sqrt(2 / memory)}
        },
        "inputs": {"x": {"measures": "y", "sd": 1}},
    }
    return Stream(model, rows, 10, start or 0)


def right(options: argparse.Namespace) -> None:
    makers: dict[str, Callable[[int, int], Stream]] = {
        "independent labels": risks,
        "rare episodes, one entity": episodes,
        "rare episodes, 50 entities": lambda seed, count: episodes(seed, count, 50),
        "a slow level": levels,
    }
    for title, make in makers.items():
        seeds = range(options.first_seed, options.first_seed + options.runs)
        replaced = sum(bool(track(make(seed, 4000), learn=True)[1]) for seed in seeds)
        print(f"{title}: a right model was replaced in {replaced} of {options.runs} runs", flush=True)


def shifts(options: argparse.Namespace) -> None:
    seeds = range(options.first_seed, options.first_seed + 3)
    for shift in SHIFTS:
        compare(shift, [risks(seed, 8000, shift, 2000) for seed in seeds])
    compare("a sensor moves", [levels(seed, 8000, 2000) for seed in seeds])


def rows_of(path: Path, model: dict[str, Any]) -> list[Row]:
    estimator = Config.model_validate({"models": {"m": model}}).models["m"]
    ((name, variable),) = estimator.variables.items()
    parse = Choice(variable.states)
    return [
        (who, reading, parse(label[name])) for who, reading, label in table_rows(path, estimator) if label
    ]


def occupancy(options: argparse.Namespace) -> None:
    """The scenario's model over both files, with no use of its best sensor. Labels take an hour."""
    model = Document(ROOT / "scenarios" / "occupancy" / "tracker.yaml").data["models"]["occupancy"]
    files = [options.data / "occupancy" / name for name in ("datatest.txt", "datatraining.txt")]
    model["inputs"]["Light"]["weight"] = 0
    compare(
        "occupancy, ignoring Light",
        [Stream(model, [row for it in files for row in rows_of(it, model)], HOUR)],
    )
    del model["inputs"]["Light"]
    compare(
        "occupancy without Light", [Stream(model, [row for it in files for row in rows_of(it, model)], HOUR)]
    )


def icu(options: argparse.Namespace) -> None:
    """A model of heart rate alone, at hospital B. Patients come over 60 days, and labels take one."""
    path, random = options.data / "sepsis" / "hospital_b.csv.gz", np.random.default_rng(0)
    names = [
        it for it in pl.read_csv(path, n_rows=0).columns if it not in ("patient", "ICULOS", "SepsisLabel")
    ]
    model = {
        "family": "logit",
        "variable": "sepsis",
        "intercept": -4.0,
        "inputs": {name: {} for name in names} | {"HR": {"at": [70, 130], "adds": [-0.3, 1.0]}},
        "derived": {"hours": {"count": "HR"}},
        "stale_after": "1d",
        "table": {
            "entity": "patient",
            "time": "ICULOS",
            "time_unit": "1h",
            "labels": {"sepsis": "SepsisLabel"},
        },
    }
    rows, admitted = rows_of(path, model), dict[str, float]()
    for patient, reading, _ in rows:
        reading["ts"] += admitted.setdefault(patient, START + round(random.uniform(0, 60 * DAY)))
    compare("a weak icu model", [Stream(model, sorted(rows, key=lambda row: row[1]["ts"]), DAY)])


def fitted_to_start(
    title: str, frame: pl.DataFrame, label: str, count: int, delay: int, step: float = 1
) -> None:
    """`tracker fit` gets the first `count` rows, and the rest are streamed with labels `delay` rows late."""
    with tempfile.TemporaryDirectory() as folder:
        frame.head(count).write_csv(first := Path(folder, "first.csv"))
        fitted = learning.fit(read_table(first), family="naive_bayes", label=label)
        fitted.write(Path(folder, "tracker.yaml"))
        (model,) = load_config(Path(folder)).models.values()
        parse = Choice(next(iter(model.variables.values())).states)
        records = frame.with_columns(pl.col(label).cast(str)).to_dicts()
        rows = [("e", it | {"ts": START + step * i}, None) for i, it in enumerate(records)]
        rows = [(entity, reading, parse(reading.pop(label))) for entity, reading, _ in rows]
        compare(
            title,
            [
                Stream(
                    model.config.model_dump(by_alias=True, exclude_unset=True),
                    rows[count:],
                    delay * step,
                    past=rows[:count],
                )
            ],
        )


def spam(options: argparse.Namespace) -> None:
    fitted_to_start(
        "spam, fitted to 100 texts", pl.read_csv(options.data / "spam" / "sms.csv"), "class", 100, 50
    )


def table(options: argparse.Namespace) -> None:
    """Any table in order of time, whose last column is a label with two states."""
    frame = pl.read_csv(options.table, infer_schema_length=None)
    fitted_to_start(options.table.name, frame, frame.columns[-1], options.fit_rows, options.delay_rows)


def main() -> None:
    parts = {part.__name__: part for part in (right, shifts, occupancy, icu, spam, table)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, default=os.environ.get("TRACKER_TEST_DATA", "../shared/data"))
    parser.add_argument("--runs", type=int, default=25)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--table", type=Path, help=table.__doc__)
    parser.add_argument("--fit-rows", type=int, default=1000)
    parser.add_argument("--delay-rows", type=int, default=48)
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
