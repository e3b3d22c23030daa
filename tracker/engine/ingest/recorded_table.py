"""Turns what a recording holds for one model into a table, to learn from."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracker.base.quantities import WantedUnit, unit_key
from tracker.base.refusals import Refusals, judge
from tracker.base.times import parse_time
from tracker.config.model import TRUE, CalibrationConfig
from tracker.config.topics import Topics
from tracker.engine.config import Config
from tracker.engine.core import Engine
from tracker.engine.ingest.readings import NOTES, parse_json
from tracker.engine.ingest.recordings import read_recording
from tracker.engine.ingest.routing.misses import Misses
from tracker.engine.ingest.routing.translation import Translation
from tracker.engine.messages import Message, Rejected, encode_json
from tracker.engine.observers import Observers
from tracker.errors import TrackerError, suggest
from tracker.estimators.units import ModelUnits

if TYPE_CHECKING:
    from tracker.tables import DataTable

Row = dict[str, Any]
MAX_FIELDS = 2000
_ANY_UNIT = WantedUnit()


def recorded_table(
    path: Path,
    model: str | None,
    config: Config | None,
    notify: Callable[[str], None],
    *,
    labelled: bool = True,
) -> tuple[str, "DataTable"]:
    """The model's name, and a row for each time of a reading or label, with `ts` and `entity`.

    Labels have rows at the times that `label_times` gives, whose inputs are empty unless read just then.
    A true number goes to `true_NAME` where readings have its name.
    Repeats count once. `config` gives the topics and routes, where they are not the default ones.
    """
    import numpy as np
    import polars as pl

    from tracker.engine.ingest.label_times import label_times
    from tracker.tables.table import make_table
    from tracker.tables.timing import Timing
    from tracker.tables.units import read_units

    topics = config.topics if config else Topics()
    losses = _Losses()
    found = _sort_messages(path, topics, config, losses, notify)
    models = [name for kind, name in found if kind == "sensors"]
    if not models:
        hint = ", or one that a route reads" if config else "; for other topics or routes, add --config"
        failure = f"holds no reading: no message has a topic such as {topics.sensors}{hint}"
        losses.conclude(path, list(losses.readings), failure)
    known = config.models if config else {}
    # Labels for a model that is yet to be may be about anything that routes read of their entities.
    subjects = [name for kind, name in found if kind == "labels"]
    new = [it for it in subjects if it not in {*models, *known} and labelled and config and config.routes]
    if model is None and len(new) == 1 and {*subjects}.isdisjoint(models):
        model = new[0]
    pooled = model in new
    if len(models) > 1 and model not in models and not pooled:
        raise TrackerError(f"{path}: choose a model with --name; {suggest(model or '', [*models, *new])}")
    source = model if model and (pooled or model in models) else models[0]
    sources = models if pooled else [source]
    told = {entity for _, entity, _ in found["labels", source]} if pooled else None

    rows: dict[str, dict[float, tuple[int, Row]]] = {}
    inputs = known[source].inputs if source in known else {}
    units = known[source].units if inputs else ModelUnits({}, {})
    origins = _Origins()
    for name in sources:
        messages = [it for it in found["sensors", name] if told is None or it[1] in told]
        own = known[name].units.inputs if name in known else {}
        units = ModelUnits({**units.inputs, **own}, units.variables) if messages else units
        topic_of = {line: message.topic for line, _, message in messages}
        for line, entity, ts, values in _items(messages, losses.readings[name], own, inputs):
            values.pop("until", None)
            for key in values if pooled else ():
                origins.note(name, entity, key, topic_of[line], own.get(key, _ANY_UNIT).unit)
            rows.setdefault(entity, {}).setdefault(ts, (line, {}))[1].update(values)
    if pooled and not rows:
        raise TrackerError(
            f"{path}: no route reads an entity that {model} has labels for, such as {min(told or '')!r}"
        )
    times = {entity: sorted(own) for entity, own in rows.items()}
    read = {name for timed in rows.values() for _, values in timed.values() for name in values}
    variables = known[source].variables if inputs else {}
    read -= {name for name, variable in variables.items() if variable.states}
    labels = list(
        _items(found.get(("labels", source), []) * labelled, losses.labels[source], units.variables)
    )
    for warning in losses.conclude(path, list(dict.fromkeys([*sources, source]))):
        notify(warning)
    spans = [(entity, ts, values.pop("until", None)) for _, entity, ts, values in labels]
    calibration = config.models[source].config.calibration if config and inputs else CalibrationConfig()
    for (line, entity, _, values), moments in zip(
        labels, label_times(spans, times, calibration.every, notify), strict=True
    ):
        values = {TRUE * (name in read and _is_number(raw)) + name: raw for name, raw in values.items()}
        for ts in moments if values else ():
            rows[entity].setdefault(ts, (line, {}))[1].update(values)
    flat = [(*rows[entity][ts], entity, ts) for entity in rows for ts in sorted(rows[entity])]
    fields = dict.fromkeys(name for _, values, _, _ in flat for name in values)
    for name in origins.ambiguous():
        notify(f"Leaving out {name!r}: several models read different things by that name; rename one's input")
        del fields[name]
    if len(fields) > MAX_FIELDS:
        raise TrackerError(f"{path}: the readings have {len(fields):,} fields; the limit is {MAX_FIELDS:,}")
    columns = [pl.Series(name, [row[1].get(name) for row in flat], pl.String) for name in fields]
    keys = [pl.Series("entity", [row[2] for row in flat]), pl.Series("ts", [row[3] for row in flat])]
    lines = np.array([row[0] for row in flat], dtype=np.int64)
    table = make_table(path, pl.DataFrame([*keys, *columns]), lines, "", Timing(("ts",), unit=1.0), "entity")
    table = read_units(table)
    wanted = {TRUE + name: it for name, it in units.variables.items()} | {**units.variables, **units.inputs}
    declared = {name: it.unit for name, it in wanted.items() if it.unit and name in table.frame.columns}
    for note in table.notes:
        notify(note)
    return model or source, replace(table, units={**table.units, **declared}, notes=())


class _Origins:
    """Where the inputs of several models came from, when they go into one table."""

    def __init__(self) -> None:
        self._topics = defaultdict[tuple[str, str], dict[str, set[str]]](dict)
        self._units = defaultdict[str, set[str | None]](set)

    def note(self, model: str, entity: str, name: str, topic: str, unit: str | None) -> None:
        self._topics[name, entity].setdefault(model, set()).add(topic)
        self._units[name].add(unit)

    def ambiguous(self) -> list[str]:
        """The names that stand for two units, or for two sensors of one entity."""
        names = {name for (name, _), own in self._topics.items() if not set.intersection(*own.values())}
        return sorted(names | {name for name, own in self._units.items() if len(own - {None}) > 1})


class _Losses:
    """What a recording's messages fail to give, by model."""

    def __init__(self) -> None:
        self.misses = Misses()
        self.readings = defaultdict[str, Refusals](lambda: Refusals("readings"))
        self.labels = defaultdict[str, Refusals](lambda: Refusals("labels"))
        self._values = defaultdict[tuple[str, str], Refusals](lambda: Refusals("values"))

    def note(self, result: Translation) -> None:
        """A bad value costs its reading only if that has no other."""
        for rejection in result.rejections:
            model, kind = rejection.subject
            items = [item for key, each in result.payloads.items() if key[0] == model for item in each]
            if kind == "labels":
                self.labels[model].refuse(rejection.cause, rejection)
            elif rejection.inputs and any(item.keys() - {"ts", "id", NOTES} for item in items):
                self._values[model, rejection.inputs[0]].refuse(rejection.cause, rejection)
            elif kind != "availability":
                self.readings[model].refuse(rejection.cause, rejection)

    def conclude(self, path: Path, models: Collection[str], failure: str = "") -> list[str]:
        """The warnings, or the error of a run that lost most readings or labels."""
        notes = [
            f"{count:,} values of {name} were refused, such as: {tally.examples[cause]}"
            for (model, name), tally in self._values.items()
            for cause, count in tally.causes.most_common(1)
            if model in models
        ]
        tallies = [each[model] for model in models for each in (self.readings, self.labels)]
        return judge(path, tallies, [*notes, *self.misses.paths(), *self.misses.topics()], failure)


class _Amendments:
    """What routes say of a reading beside earlier ones: that it only repeats them, or replaces one."""

    def __init__(self) -> None:
        self._latest: dict[tuple[str, ...], object] = {}
        self._versions: dict[tuple[str, ...], list[tuple[object, Row]]] = {}

    def note(self, owner: tuple[str, str], message: Message, item: Row, cached: list[str]) -> None:
        """Removes from an item the `cached` samples that have not changed."""
        for key in cached:
            place = (*owner, message.topic, key)
            before, self._latest[place] = self._latest.get(place), item[key]
            if before == item[key]:
                del item[key]
        if item.get("id") is not None:
            stamp = str(item.get("ts", message.at))
            self._versions.setdefault((*owner, str(item["id"])), []).append((stamp, item))

    def empty_replaced(self) -> None:
        """An `id` that has come with three times is a device's address, and replaces nothing."""
        for versions in self._versions.values():
            if len({stamp for stamp, _ in versions}) < 3:
                for _, item in versions[:-1]:
                    item.clear()


def _is_number(text: str) -> bool:
    return text.lstrip("-")[:1].isdigit()


def _sort_messages(
    path: Path, topics: Topics, config: Config | None, losses: _Losses, notify: Callable[[str], None]
) -> dict[tuple[str, str], list[tuple[int, str, Message]]]:
    """(`sensors` or `labels`, model) → each line, entity and message, in the tracker's own form."""
    found: dict[tuple[str, str], list[tuple[int, str, Message]]] = {}
    unread, router = 0, Engine(config, observers=Observers(misses=losses.misses)).router if config else None
    amendments = _Amendments()
    routed: list[tuple[str, str, int, str, Row, Message]] = []
    for line, message in enumerate(read_recording(path, config or topics), 1):
        if isinstance(message, TrackerError):
            raise message
        levels, parts = message.topic.split("/"), []
        for kind in ("sensors", "labels"):
            name = "".join(levels[getattr(topics, kind).split("/").index("{model}") :][:1])
            if match := topics.pattern(kind, name).fullmatch(message.topic):
                parts.append((kind, name, match[1], message))
        known = len(routed)
        if config and router and message.payload:
            losses.note(result := router.translate(message))
            for (name, kind, entity), items in result.payloads.items():
                for item in items if kind != "availability" else ():
                    plain = {key: raw for key, raw in item.items() if key != NOTES}
                    stream = "labels" if kind == "labels" else "sensors"
                    routed.append((stream, name, line, entity, plain, message))
                    if stream == "sensors":
                        inputs = config.models[name].inputs
                        cached = [key for key in plain if (name, key) in result.cached]
                        samples = [key for key in cached if inputs[key].config.kind == "sample"]
                        amendments.note((name, entity), message, plain, samples)
        for kind, name, entity, each in parts:
            found.setdefault((kind, name), []).append((line, entity, each))
        unread += not parts and len(routed) == known
    amendments.empty_replaced()
    for kind, name, line, entity, plain, message in routed:
        if plain:
            own = Message(message.topic, encode_json(plain), message.at)
            found.setdefault((kind, name), []).append((line, entity, own))
    if unread and any(kind == "sensors" for kind, _ in found):
        hint = "" if router else "; if routes read them, add --config"
        notify(f"Leaving out {unread:,} messages that hold no reading or label{hint}")
    return found


def _in_units(item: Row, units: Mapping[str, WantedUnit], tally: Refusals, line: int) -> Row:
    """With each number in its declared unit, or else as text that names the one that it came in."""
    result, labelled = dict(item), unit_key(item)
    numeric = units or [
        key for key, raw in item.items() if type(raw) in (int, float) and key not in ("ts", "id")
    ]
    for name, raw in item.items():
        if (name in units and type(raw) is str) or type(raw) is dict or (labelled and name in numeric):
            wanted = units.get(name, _ANY_UNIT)
            try:
                beside = wanted.unit_beside(item, name, numeric) if labelled else None
                value, unit = wanted.read(raw, beside)
            except ValueError as error:
                tally.refuse("bad_value", f"line {line}: {name}: {error}")
                del result[name]
                continue
            result[name] = f"{value} {unit}" if unit and not isinstance(value, dict) else value
            if beside and labelled:
                result.pop(labelled, None)
    return result


def _items(
    messages: list[tuple[int, str, Message]],
    tally: Refusals,
    units: Mapping[str, WantedUnit],
    inputs: Collection[str] = (),
) -> Iterator[tuple[int, str, float, Row]]:
    """(line, entity, time, plain values as text) of each object in the payloads. `inputs` may be nested."""
    for line, entity, message in sorted(messages, key=lambda each: each[0]):
        try:
            payload = parse_json(message.payload) if message.payload else []
            for item in payload if isinstance(payload, list) else [payload]:
                ts = parse_time(item.get("ts")) if isinstance(item, dict) else None
                if (ts := message.at if ts is None else ts) is None or not isinstance(item, dict):
                    tally.refuse("bad_shape", f"line {line} is no JSON object with a time")
                    continue
                item = _in_units(item, units, tally, line)
                plain: Row = {
                    key: str(raw) for key, raw in item.items() if isinstance(raw, str | int | float)
                }
                plain |= {
                    key: json.dumps(item[key]) for key in inputs if isinstance(item.get(key), list | dict)
                }
                if "until" in plain:
                    plain["until"] = parse_time(item["until"])
                values = {k: v for k, v in plain.items() if k not in ("ts", "id", "entity")}
                tally.taken += bool(values)
                yield line, entity, ts, values
        except (Rejected, ValueError) as error:
            tally.refuse(error.cause if isinstance(error, Rejected) else "bad_time", f"line {line}: {error}")
