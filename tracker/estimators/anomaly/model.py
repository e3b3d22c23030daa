"""The chance that an entity is abnormal, by the normal that it has learnt from its own readings."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tracker.base.times import DAY
from tracker.config.model import EventConfig
from tracker.errors import Invalid
from tracker.estimators.anomaly import charts, episodes, rhythms
from tracker.estimators.anomaly.config import AnomalyConfig, Watched
from tracker.estimators.anomaly.normal import read_normal
from tracker.estimators.anomaly.sampling import sample_entity
from tracker.estimators.anomaly.state import CHANNELS, FORMAT, SENSOR, SETTINGS, SensorBank, State
from tracker.estimators.anomaly.update import assess, update
from tracker.estimators.capabilities import Capability, Sample
from tracker.estimators.fitting import Fitter
from tracker.estimators.lazy import Mapped
from tracker.estimators.protocol import Beliefs, Conversions, Estimator, Input, Step, Variable
from tracker.values import Choice, Number

READINGS, ENOUGH = 400, 14 * DAY
_FLAG = Choice(("no", "yes"))


class _NumberOrFlag(Number):
    """Also reads `on`, `false` and the like, as 1 or 0."""

    __slots__ = ()

    def __call__(self, raw: object) -> float | None:
        try:
            return super().__call__(raw)
        except ValueError as error:
            try:
                flag = _FLAG(raw)
            except ValueError:
                raise error from None
            return super().__call__(flag == "yes")


class Anomaly(Estimator[State]):
    """A state is a `SensorBank` as plain data."""

    Config = AnomalyConfig
    temporal = True
    no_forecast = "an anomaly model knows what is normal, but not when faults come, so it cannot look ahead"
    fitter = Fitter(
        "tracker.learning.anomaly:fit_normal",
        ("inputs", "start"),
        {"label": "it learns from healthy rows alone, so leave out the others"},
    )
    renewable = frozenset({"order of inputs"})
    config: AnomalyConfig

    def __init__(self, config: AnomalyConfig) -> None:
        super().__init__(config)
        watched = {name: Watched() for name in config.derived} | config.inputs
        judged = [each.kind != "control" for each in watched.values()]
        if not any(judged):
            raise Invalid("an anomaly model needs inputs to watch, such as `inputs: {temperature: {}}`")
        self.variables = {config.variable: Variable(("no", "yes"))}
        self.inputs = {
            name: Input(each, Choice(each.states) if each.states else _NumberOrFlag(each.min, each.max))
            for name, each in watched.items()
        }
        self._judged = {name: each for name, each in watched.items() if each.kind != "control"}
        self._places = {name: place for place, name in enumerate(watched)}
        self._second = {name: each.states[1] for name, each in watched.items() if each.states}
        self._lasting = [name for name, each in watched.items() if each.kind in ("held", "control")]
        self.periods = sorted(set(config.rhythms))
        self._rhythms = np.array(self.periods, dtype=float), rhythms.knot_bounds(self.periods)
        self._settings = settings = np.zeros(len(watched), SETTINGS)
        settings["interval"], settings["memory"] = config.false_alarm_every * sum(judged), config.memory
        settings["readings"], settings["cycle"] = config.learning or READINGS, config.cycle
        if config.learning_time is None:
            settings["alike"] = min(self.periods, default=0.0) / rhythms.KNOTS
            settings["longest"] = max(self.periods, default=0.0) if config.cycle else 0.0
        settings["enough"], settings["judged"] = math.inf if config.learning else ENOUGH, judged
        settings["counter"] = [-1 if each.counter is None else each.counter for each in watched.values()]
        shared, own = read_normal(config.normal, self.periods) if config.normal else (None, {})
        self._start = self._starting_from(shared)
        self._own_starts = {entity: self._starting_from(shared, normal) for entity, normal in own.items()}
        self._starts: dict[int, SensorBank] = {}

    def _starting_from(self, *normals: SensorBank | None) -> SensorBank:
        entity = SensorBank.blank(list(self.inputs), self.periods)
        for normal in filter(None, normals):
            entity.take_from(normal)
            entity = entity._replace(ts=normal.ts)
            self._set_limits(entity)
        return entity

    def know_entities(self, key_of: Callable[[str], int]) -> None:
        self._starts = {key_of(entity): start for entity, start in self._own_starts.items()}

    def _set_limits(self, entity: SensorBank) -> None:
        for sensor, settings in zip(entity.sensors, self._settings, strict=True):
            charts.set_limits(sensor, settings)

    def start(self, key: int = 0, beliefs: Beliefs | None = None) -> State:
        if beliefs:
            raise Invalid("an anomaly model starts from no belief; send `accept` to end an episode")
        return self._starts.get(key, self._start).plain()

    def step(self, state: State, step: Step) -> tuple[State, float]:
        """A held value is read when it changes, and again with each reading of another input."""
        jump, fresh = step.ts - step.elapsed - state[1], step.fresh
        if not (fresh or step.after != step.during or abs(jump) > 1e-3):
            return [state[0], step.ts, *state[2:]], 0.0
        entity = SensorBank.copied(state)
        _, _, sensors, products, knots, visits = entity
        if abs(jump) > 1e-3:  # The entity's clock was set.
            for field in ("ts", "began", "since", "onsets", "excused"):
                sensors[field] += jump
            if state[1] and np.isnan(sensors["ts"]).all():  # It may have drifted since its own normal.
                sensors["unlearnt"] += abs(jump) * sensors["ready"]
        if self._lasting:
            sensors["standing"] = [name in step.after for name in entity.names]
            if fresh or not step.after.items() <= step.during.items():
                fresh = [*fresh, *step.after.items()]
        rows: list[list[float]] = []
        for name, value in fresh:
            place = self._places[name]
            if not (row := next((row for row in rows if math.isnan(row[place])), None)):
                rows.append(row := [math.nan] * len(sensors))
            row[place] = float(value == self._second[name]) if name in self._second else value
        total = 0.0
        for values in np.array(rows, dtype=float):
            total += update(sensors, self._settings, products, knots, visits, *self._rhythms, step.ts, values)
        return [state[0], step.ts, *entity.plain()[2:]], total

    def _beliefs(self, chance: float) -> Beliefs:
        return {self.config.variable: {"probs": {"no": 1.0 - chance, "yes": chance}}}

    def summarise(self, state: State) -> dict[str, Any]:
        names, sensors = state[0], state[2].view(SENSOR)
        chance, chances, learnt = assess(sensors, self._settings, state[1])
        blamed = (
            sorted(np.flatnonzero(chances > 0.5), key=lambda i: -sensors["score"][i]) if chance > 0.5 else []
        )
        anomaly = {
            "since": float(sensors["since"][blamed].min()) if blamed else None,
            "inputs": [_blame(names[index], sensors[index]) for index in blamed],
            "learning": {name: done for name, done in zip(names, learnt.tolist(), strict=True) if done >= 0},
        }
        summary = {"beliefs": self._beliefs(chance), "anomaly": anomaly}
        if anomaly["learning"] and not blamed:
            # An input that has never reported holds up the status only until another is watched.
            learning, heard = learnt >= 0, self._settings["judged"] & ~np.isnan(sensors["ts"])
            if (learning & heard).any() or not heard.any():
                summary["health"] = {"learning": True}
        return summary

    def smooth(self, steps: Sequence[Step], start: State | None = None) -> Sequence[Beliefs]:
        """Dates each episode back to its `since`, with the chance at which it was noticed."""
        state, chances, times, known = start or self.start(), np.empty(len(steps)), list[float](), None
        for row, step in enumerate(steps):
            state = self.step(state, step)[0]
            summary = self.summarise(state)
            times.append(step.ts)
            chances[row] = chance = summary["beliefs"][self.config.variable]["probs"]["yes"]
            if (since := summary["anomaly"]["since"]) not in (None, known):
                before = chances[bisect_left(times, since) : row]
                before[before <= 0.5] = chance
            known = since
        return Mapped(lambda chance: self._beliefs(float(chance)), chances)

    def accept(self, state: State, also: bool) -> State:
        """The abnormal inputs learn again, and keep their rhythms. The others go on being watched.

        Spreads differ over a rhythm, so an input that has one, and forgets its spreads, takes a whole cycle.
        """
        entity = SensorBank.copied(state)
        for index in np.flatnonzero(entity.sensors["abnormal"]).tolist():
            keep = self._settings["readings"][index] if also else 0.0
            episodes.relearn(entity.sensors, entity.products, index, keep)
            if not also and rhythms.has_rhythm(entity.visits[index]):
                entity.sensors["began"][index] = entity.sensors["ts"][index]
        return entity.plain()

    def lacks(self) -> dict[Capability, str]:
        lacking = super().lacks()
        if self.config.normal:
            lacking["sample"] = "with a `normal`, which made-up readings would not match"
        return lacking

    def sample(self, steps: Iterable[Step], random: np.random.Generator) -> Iterator[Sample]:
        return sample_entity(self._judged, self.config.variable, self._settings[0], steps, random)

    def passage_bytes(self, event: EventConfig) -> int:
        raise Invalid(self.no_forecast)

    def warm_up(self) -> None:
        state = self.step(self.start(), Step(fresh=[(next(iter(self.inputs)), 0.0)]))[0]
        entity = SensorBank.copied(state)
        episodes.relearn(entity.sensors, entity.products, 0, 0.0)
        rhythms.has_rhythm(entity.visits[0])
        self._set_limits(entity)
        self.summarise(state)

    def warnings(self) -> Iterable[Invalid]:
        if all(each.config.kind != "sample" for each in self.inputs.values()):
            yield Invalid(
                "only changes are judged, so a value that stands for too long goes unseen", "inputs"
            )

    def layout(self) -> dict[str, str]:
        return super().layout() | {
            "order of inputs": repr(list(self.inputs)),
            "rhythms": repr(self.periods),
            "format": str(FORMAT),
            **{f"second state of {name}": state for name, state in self._second.items()},
        }

    def renew(self, state: State) -> State:
        entity = SensorBank.copied(self.start())._replace(ts=state[1])
        entity.take_from(SensorBank.copied(state))
        return entity.plain()

    def rebase(self, state: State, stored: Mapping[str, str], beliefs: Beliefs | None) -> State:
        entity = SensorBank.copied(self.renew(state))
        self._set_limits(entity)
        return entity.plain()

    def convert(self, state: State, conversions: Conversions) -> State:
        """A normal whose unit is in doubt is learnt again."""
        entity = SensorBank.copied(state)
        for name, by in conversions.items():
            sensor = entity.sensors[index := self._places[name]]
            if by and by[0]:
                factor, offset = by
                sensor["last"] = sensor["last"] * factor + offset
                sensor["origin"] = sensor["origin"] * factor + (0.0 if sensor["counter"] else offset)
                sensor["unit"] *= factor
            else:
                episodes.relearn(entity.sensors, entity.products, index, 0.0)
                entity.take_from(SensorBank.blank([name], self.periods))
        return entity.plain()


def _blame(name: str, sensor: Any) -> dict[str, Any]:
    channel = CHANNELS[sensor["channel"]]
    size = float(sensor["size"]) * (1.0 if channel == "noise" else math.copysign(1.0, sensor["unit"]))
    return {"input": name, "since": float(sensor["since"]), "what": channel, "sds": size}
