"""Patients who fall ill and recover, and whose vital signs follow.

The truth breaks a filter's usual assumptions on purpose: stays are not memoryless, signs build up
gradually, each patient has their own baseline and each episode its own severity, and monitors have
artefacts.
"""

import math
from collections.abc import Iterator
from itertools import count
from random import Random
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from tracker.base.documents import Duration, PositiveDuration, Probability, Section
from tracker.errors import Invalid, suggest
from tracker.models.reverting import Reverting
from tracker.simulation.link import LinkConfig, Period, Report

Spread = Annotated[float, Field(ge=0)]

_STAY_SHAPE = 3  # Of the gamma distribution of stays; 1 would be a Markov chain.


class Illness(Section):
    """Episodes that come and go, and shift the vitals while they last."""

    variable: str
    """The label's name."""
    states: tuple[str, str] = ("no", "yes")
    """The labels for well and for ill."""
    well_for: Period
    """The mean time spent well."""
    ill_for: Period
    """The mean time spent ill."""
    onset: PositiveDuration
    """The time constant with which signs appear and fade."""
    severity_spread: float = Field(default=0.25, ge=0, le=2)
    """The standard deviation of the logarithm of an episode's severity."""


class Vital(Section):
    """A true vital sign: a patient's own baseline, a slow wander, and the illness's shift."""

    mean: float
    """The mean of patients' baselines."""
    between_patients: Spread = 0.0
    """The standard deviation of patients' baselines."""
    wander: Spread = 0.0
    """The standard deviation of a patient's own slow changes."""
    timescale: PositiveDuration = 60.0
    """The time in which those changes are forgotten."""
    when_ill: float = 0.0
    """The shift in an episode of severity 1."""
    max: float = math.inf
    """What it cannot pass, such as a saturation of 100%."""


class Classifier(Section):
    """An outside model that turns a reading into the probability of illness.

    It is a linear discriminant between the well and the typically ill, and ignores onset and severity.
    """

    trained_prior: float = Field(gt=0, lt=1)
    """The share of ill patients in its training data."""

    def score(self, reading: float, vital: Vital, sd: float) -> float:
        variance = max(vital.between_patients**2 + vital.wander**2 + sd**2, 1e-12)
        evidence = vital.when_ill * (reading - vital.mean - vital.when_ill / 2) / variance
        log_odds = math.log(self.trained_prior / (1 - self.trained_prior)) + evidence
        return (1 + math.tanh(log_odds / 2)) / 2


class Sensor(Section):
    """A device or a test that reads one vital, and the models that it reports to."""

    measures: str
    """The vital that it reads."""
    models: list[str] = Field(min_length=1)
    """The models that its readings are sent to."""
    sd: Spread
    """The standard deviation of its noise."""
    every: Period | None = None
    """How often it reads, rounded to whole ticks; each tick by default."""
    delay: Duration = 0.0
    """The mean time until the result is sent, as for a laboratory test."""
    artefacts: Probability = 0.0
    """The share of readings with ten times the noise."""
    dropouts: Probability = 0.0
    """The share of readings that are left out."""
    decimals: int = Field(default=1, ge=0, le=9)
    """The decimal places that it rounds to."""
    min: float = -math.inf
    """The least that the device can show."""
    max: float = math.inf
    """The most that the device can show."""
    classifier: Classifier | None = None
    """Makes it send an outside classifier's probability of illness in place of its reading."""


class PatientLabels(Section):
    """When the truth about a patient is sent, and to which models."""

    every: Period
    """How often the truth is told, rounded to whole ticks."""
    delay: Duration
    """How late it is told."""
    models: dict[str, list[str]]
    """Model → the variables that it is told: the illness, or vitals."""


class PatientsConfig(Section):
    """A ward of patients who fall ill and recover."""

    entities: int = Field(default=6, ge=1)
    """How many patients there are, up to 100,000."""
    prefix: str = "bed-"
    """The start of their names."""
    tick: Period = 1.0
    """The time step of the truth."""
    illness: Illness
    """The hidden condition, which comes and goes."""
    vitals: dict[str, Vital]
    """Name → a vital sign."""
    sensors: dict[str, Sensor] = Field(min_length=1)
    """Input → the sensor that gives it."""
    labels: PatientLabels
    """When and to which models the truth is told."""
    link: LinkConfig = LinkConfig()
    """How the network delays, loses and repeats readings."""

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        for name, sensor in self.sensors.items():
            if sensor.measures not in self.vitals:
                cause = f"unknown vital {sensor.measures!r}; {suggest(sensor.measures, self.vitals)}"
                raise Invalid(cause, "sensors", name, "measures")
        known = [self.illness.variable, *self.vitals]
        for model, variables in self.labels.models.items():
            for name in variables:
                if name not in known:
                    cause = f"unknown variable {name!r}; {suggest(name, known)}"
                    raise Invalid(cause, "labels", "models", model)
        return self

    def models(self) -> set[str]:
        return {model for sensor in self.sensors.values() for model in sensor.models} | {*self.labels.models}

    def reports(self, random: Random, number: int) -> Iterator[Report]:
        """One patient's endless readings and labels, in order of measurement."""
        patient = _Patient(self, random)
        first = random.uniform(0, min(self.tick, 0.5))
        strides = {name: self._ticks(sensor.every) for name, sensor in self.sensors.items()}
        label_stride = self._ticks(self.labels.every)
        # Patients take turns, so that slow sensors and labels do not come in bursts.
        turn = random.randrange(1 << 30)
        for tick in count():
            time = first + tick * self.tick
            vitals = patient.advance(time)
            messages: dict[tuple[str, float], dict[str, float]] = {}
            for name, sensor in self.sensors.items():
                if (tick + turn) % strides[name] == 0 and random.random() >= sensor.dropouts:
                    reading = _read(sensor, self.vitals[sensor.measures], vitals[sensor.measures], random)
                    delay = sensor.delay * random.uniform(0.5, 1.5)
                    for model in sensor.models:
                        messages.setdefault((model, delay), {})[name] = reading
            for (model, delay), values in messages.items():
                yield Report(time, "sensors", model, values, delay)
            if (tick + turn) % label_stride == 0:
                truth: dict[str, str | float] = {name: round(value, 4) for name, value in vitals.items()}
                truth[self.illness.variable] = self.illness.states[patient.ill]
                for model, names in self.labels.models.items():
                    yield Report(time, "labels", model, {n: truth[n] for n in names}, self.labels.delay)

    def _ticks(self, every: float | None) -> int:
        return max(1, round((every or 0) / self.tick))


class _Patient:
    def __init__(self, config: PatientsConfig, random: Random) -> None:
        self._config, self._random = config, random
        illness, self._noise = config.illness, np.random.default_rng(random.getrandbits(63))
        own = [
            (random.gauss(v.mean, v.between_patients), v.wander**2, v.timescale)
            for v in config.vitals.values()
        ]
        self._process = Reverting(list(config.vitals), np.array(own))
        self._levels = self._process.start(1, self._noise)
        """The vitals, but for the illness."""
        self._begin(random.random() < illness.ill_for / (illness.ill_for + illness.well_for), 0.0)
        self._until *= random.random()  # The first stay is already under way.
        self._signs = self._severity

    def _begin(self, ill: bool, time: float) -> None:
        illness = self._config.illness
        self.ill = ill
        self._severity = self._random.lognormvariate(0, illness.severity_spread) if ill else 0.0
        stay = illness.ill_for if ill else illness.well_for
        self._until = time + self._random.gammavariate(_STAY_SHAPE, stay / _STAY_SHAPE)

    def advance(self, time: float) -> dict[str, float]:
        """Moves on by a tick, to `time`, and returns the true vitals."""
        config = self._config
        while time >= self._until:
            self._begin(not self.ill, self._until)
        self._signs += (self._severity - self._signs) * -math.expm1(-config.tick / config.illness.onset)
        self._levels = self._process.draw(self._levels, config.tick, {}, self._noise)
        levels = zip(config.vitals.items(), self._levels[:, 0].tolist(), strict=True)
        return {name: min(level + vital.when_ill * self._signs, vital.max) for (name, vital), level in levels}


def _read(sensor: Sensor, vital: Vital, truth: float, random: Random) -> float:
    reading = random.gauss(truth, sensor.sd * (10 if random.random() < sensor.artefacts else 1))
    if sensor.classifier:
        reading = sensor.classifier.score(reading, vital, sensor.sd)
    return round(min(max(reading, sensor.min), sensor.max), sensor.decimals)
