"""Forward filtering of a hidden state, over any elapsed time."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property, lru_cache, partial, reduce
from operator import iadd
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from tracker.base.times import HOUR, MINUTE
from tracker.config.model import EventConfig, ModelConfig
from tracker.errors import Conflict, Invalid, TrackerError, suggest
from tracker.estimators import health
from tracker.estimators.capabilities import Sample
from tracker.estimators.columns import checked_times, distinct_gaps, plain_numbers
from tracker.estimators.discrete import Discrete
from tracker.estimators.fitting import Fitter
from tracker.estimators.hmm.config import Aliased, HiddenMarkovConfig
from tracker.estimators.hmm.dynamics import Dynamics
from tracker.estimators.hmm.passage import absorbed, absorbed_bytes
from tracker.estimators.hmm.periods import ticks
from tracker.estimators.hmm.sampling import ChainCourse, ChainSampler, HeldInput
from tracker.estimators.hmm.trellis import Trellis
from tracker.estimators.lazy import Mapped
from tracker.estimators.protocol import Beliefs, Input, Step, Value, certainties
from tracker.models import observations
from tracker.models.emissions import Switching
from tracker.models.outcomes import reader
from tracker.models.passage.curve import Passage
from tracker.models.update import SAMPLE, WATCHED, first_reading, update
from tracker.numerics.forward_backward import FixedLagViterbi
from tracker.numerics.kernels import in_place
from tracker.numerics.log_tables import log
from tracker.numerics.markov_chain import advance_briefly, cross, stationary
from tracker.numerics.matrix_powers import MANY_STATES, Powers, Recent
from tracker.numerics.types import Floats
from tracker.values import Choice

HELD_CORRELATION_TIME = MINUTE
_NO_MOVE = np.empty((0, 0))
_FEW_STATES, _FEW_SETTINGS = 16, 32
"""Up to these, the move between each two settings of the lasting inputs is worked out once and kept."""
_MOST_FOR_SERIES = 64
"""With more states, even a brief step is quicker by the powers that `Dynamics` keeps."""

Setting = tuple[Value, ...]
"""The value of each lasting input, or None."""


class HiddenMarkov(Discrete):
    """p ← p · expm((Q + Σ diag(log L)/τ)·t) with the findings held, then p ← p · L for each sample.

    Held `evidence`, such as a classifier's score, multiplies the published belief. Each score sums up much
    the same history as the last, so it enters the chain only at the pace of any `correlation_time`.

    A state is that of `Discrete`, with the health table and the decoder's memory after the beliefs.
    """

    Config: ClassVar[type[ModelConfig]] = HiddenMarkovConfig
    temporal = True
    fitter: ClassVar[Fitter | None] = Fitter(
        "tracker.learning.hmm:fit_hmm", ("label", "states", "inputs", "sensors", "restarts", "start", "fixed")
    )

    def __init__(self, config: HiddenMarkovConfig) -> None:
        states, prior = config.states, config.prior
        self.dynamics = Dynamics(config)
        if prior is None:
            if (shares := stationary(self.dynamics.matrix)) is None:
                problem = "some states cannot be reached from others, so give a 'prior'"
                raise Invalid(problem, "transition" if config.period else "rates")
            prior = dict(zip(states, shares.tolist(), strict=True))
        sensors = config.inputs
        super().__init__(config, prior, [n for n, s in sensors.items() if s.evidence and s.kind == "held"])
        controls = {n: Input(c, Aliased(c.values, c.aliases)) for n, c in (config.controls or {}).items()}
        self.inputs = controls | dict(self.inputs)
        named = {n: i.parse.states for n, i in self.inputs.items() if isinstance(i.parse, Choice)}
        self._lasting = {n: v for n, v in named.items() if self.inputs[n].config.kind in ("held", "control")}
        self.dynamics.read_conditions(named, self._lasting)
        self._switches = {n: e.leaving for n, e in self.emissions.items() if isinstance(e, Switching)}
        self._jumping = {on[0] for on, _, _ in self.dynamics.jumps}
        self._eventful = bool(self._switches or self.dynamics.jumps)
        self._readings_a_second = {
            name: sensor.weight / (sensor.correlation_time or HELD_CORRELATION_TIME)
            for name, sensor in sensors.items()
            if sensor.kind == "held" and (name not in self._standing or sensor.correlation_time)
        }
        self.dynamics.pulls_repeat = self._readings_a_second.keys() <= self._lasting.keys()
        self._plain = not (config.period or self._eventful) and self._size <= _MOST_FOR_SERIES
        self._work = np.empty((3, self._size))
        """Scratch for a kernel, which holds the GIL throughout."""
        self._steered = bool(config.when or self._readings_a_second)
        self._absorbing = cache(self.dynamics.absorbing)
        self._carry = lru_cache(16)(self._carry_over)
        self._rules_out = any(
            name not in self._lasting or np.isneginf(self.emissions[name].sensor).any()
            for name in self._readings_a_second
        )
        """Whether a finding that counts by time may rule a state out."""
        self._passage = cache(self._plan_passage) if self._has_few_passages() else None
        self._lag = config.viterbi_lag
        self._decoder = None if self._lag is None else FixedLagViterbi(states, self._lag)
        self._watch_inputs(sorted(name for name, s in sensors.items() if s.weight and s.kind != "held"))

    def _has_few_passages(self) -> bool:
        settings = math.prod(len(values) + 1 for values in self._lasting.values())
        jumping = {*self._switches, *self._jumping}
        few = self._size <= _FEW_STATES and settings <= _FEW_SETTINGS
        if self.dynamics.period or self._rules_out or not (self._steered or self._eventful):
            return False
        return few and jumping <= self._lasting.keys()

    def _watch_inputs(self, names: list[str]) -> None:
        """Lays out the state with a row of the health table for each."""
        self._watched, self._healthy = names, health.start(names)
        self._describe_inputs(names)
        self._health = slice(self._chain + self._size, self._chain + self._size + self._healthy.size)
        self._memory = slice(self._health.stop, -len(self._correlated) or None)

    @property
    def generator(self) -> Floats:
        """Q, as (from, to) per second, where no condition holds."""
        if self.dynamics.period:
            raise TrackerError("a chain with a period has no rates")
        return self.dynamics.matrix

    def start(self, key: int = 0, beliefs: Beliefs | None = None) -> Floats:
        state = super().start(key, beliefs)
        memory = self._decoder.start(state[: self._size]) if self._decoder else ()
        at = self._health.start
        return np.concatenate((state[:at], self._healthy.ravel(), np.ravel(memory), state[at:]))

    def step(self, state: Floats, step: Step) -> tuple[Floats, float]:
        before, state = state, state.copy()
        elapsed, log_likelihood, log_new = float(step.elapsed), 0.0, math.inf
        sensor_table, readings = self._sensor_table, self._readings(step)
        at, watched, ages = self._chain, len(self._watched), len(self._correlated)
        if self._plain and not (step.during and self._steered):
            generator = self.dynamics.matrix
            log_new = _filter(
                state, at, watched, ages, elapsed, sensor_table, readings, self._work, generator
            )
        if log_new == math.inf:
            log_likelihood, log_new = self._cross(state[at:] if at else state, step), 0.0
            if len(readings) or at or ages:
                log_new = _filter(
                    state, at, watched, ages, elapsed, sensor_table, readings, self._work, _NO_MOVE
                )
        if not log_new > -math.inf:
            raise self._conflict(step, log_new)
        if self._rules_out and step.after != step.during and (pull := self._pull(step.after)) is not None:
            # An impossible finding is refused as it arrives; once in force it would block every later step.
            self._normalise(state[: self._size] + pull, step.after.items())
        if self._decoder:
            transfer = self._transfer(step) + self._sample_evidence(before, step)
            self._decoder.extend(state[self._memory], transfer, step.ts)
        return state, log_likelihood + log_new if step.fresh or self._standing else log_likelihood

    def _sample_evidence(self, before: Floats, step: Step) -> Floats:
        """(states,) log-likelihoods of the step's samples as they are weighed, up to a constant."""
        evidence, samples = before.copy(), self._readings(Step(fresh=step.fresh))
        evidence[: self._size] = 0.0
        ages = len(self._correlated)
        update(evidence, self._size, 0, ages, float(step.elapsed), self._sensor_table, samples)
        return evidence[: self._size]

    def forecast(self, state: Floats, step: Step) -> Floats:
        """Starts from the published belief, so that held evidence counts now and then fades."""
        state = state.copy()
        self.dynamics.drift(state, step, None)
        self._normalise(state, ())
        state[self._chain : self._chain + self._size] = state[: self._size]
        return state

    def first_passage(self, state: Floats, event: EventConfig, steps: Sequence[Step]) -> Passage:
        move = partial(self._absorbing(inside := self._inside(event)).drift, pull=None)
        return absorbed(
            state[: self._size].copy(), inside, move, steps, self.dynamics.period, event.time_until
        )

    def passage_bytes(self, event: EventConfig) -> int:
        return absorbed_bytes(self._size, event.time_until)

    def _inside(self, event: EventConfig) -> tuple[int, ...]:
        """The chain's states in which an event holds."""
        return tuple(place for place, state in enumerate(self.states) if state in event.states)

    def summarise(self, state: Floats) -> dict[str, Any]:
        cells = (state[: self._health.stop] if self._decoder else state).tolist()
        report = health.report_from(cells, self._health.start, self._watched)
        summary: dict[str, Any] = {"beliefs": self._beliefs(cells), "health": report}
        if self._decoder:
            chain = np.nan_to_num(state[self._chain : self._chain + self._size], neginf=0.0)
            summary["path"] = self._decoder.path(state[self._memory], state[: self._size] - chain)
        return summary

    def sequence(self, times: ArrayLike, readings: Mapping[str, Collection[object]]) -> Trellis:
        """A whole recording: ascending stamps in seconds, and for some `sample` inputs a value at each."""
        stamps, period = checked_times(times), self.dynamics.period
        each = (self._evidence(name, stamps, column) for name, column in readings.items())
        evidence = reduce(iadd, each) if readings else np.zeros((len(stamps), self._size))
        lengths, moves = distinct_gaps(ticks(stamps, period) if period else stamps)
        return Trellis(self._shares, [self._carry(gap * (period or 1)) for gap in lengths], evidence, moves)

    def smooth(self, steps: Sequence[Step], start: Floats | None = None) -> Sequence[Beliefs]:
        """γ ∝ α ∘ β, where β goes back through the transpose of each step (Rabiner 1989).

        Held `evidence` is in α alone, so as in filtering it counts only while it is in force.
        """
        state, size = self.start() if start is None else start, self._size
        logs, evidence = np.zeros((2, len(steps), size))
        for row, step in enumerate(steps):
            if step.fresh:
                evidence[row] = self._sample_evidence(state, step)
            state = self.step(state, step)[0]
            logs[row] = state[:size]
        later, changes = np.zeros(size), Recent[Powers]()
        for row in reversed(range(len(steps))):
            logs[row] += later
            self._normalise(logs[row], ())
            later += evidence[row]
            self._move_back(later, steps[row], changes)
        return Mapped(lambda row: self._beliefs(row.tolist()), logs)

    def _move_back(self, logs: Floats, step: Step, changes: Recent[Powers]) -> None:
        """The transpose of `_move`, up to a constant. `changes` keeps the matrices of its sudden part."""
        if self._eventful:
            jumps = [atom for atom in step.fresh if atom[0] in self._jumping]
            during, after = (tuple(map(held.get, self._lasting)) for held in (step.during, step.after))
            if jumps or during != after:
                sudden = Step(0.0, jumps, step.during, step.after)
                change = changes.get((during, after, *jumps), lambda: Powers(self._transfer(sudden).T))
                logs[:] = change.apply(logs, 1)
        self._normalise(logs, ())
        if step.elapsed > 0:
            self.dynamics.drift(logs, step, self._pull(step.during) if step.during else None, back=True)

    def extreme_beliefs(self) -> Sequence[Beliefs]:
        """Under fixed rates a forecast is linear in the belief, so it is largest at a certainty."""
        if self.dynamics.period or len(self.inputs) > len(self.sensors):
            return ()
        return certainties(self.variable, self.variables[self.variable])

    def sample(self, steps: Iterable[Step], random: np.random.Generator) -> Iterator[Sample]:
        self.require("sample")
        course = ChainCourse(self._sampler, self._draw_start(random), random)
        waits = dict.fromkeys(self._readers, 0.0)
        for step in steps:
            for before, sent in course.cross(step):
                if before:
                    yield Sample({}, sent, before)
            readings = self._draw_readings(course.state, waits, step.elapsed, random)
            for name in self._standing.intersection(readings):
                course.stand(name, readings[name], self.sensors[name].expires)
            yield Sample({self.variable: self._published(course.state)}, sent | readings)

    def given_inputs(self) -> list[str]:
        """A reading that sets off a jump is a cause of the state, unless it is held, and drawn before."""
        causes = [name for name in self.sensors if name in self._jumping and name not in self._drawn()]
        return [*super().given_inputs(), *causes]

    def _drawn(self) -> list[str]:
        return [n for n in super()._drawn() if n in self._readings_a_second or n not in self._jumping]

    def _published(self, state: int) -> str:
        """The variable's state, for a position in the chain."""
        return self.states[state]

    def _held_inputs(self) -> dict[str, HeldInput]:
        """Those that are drawn. A value is renewed once it has counted as one whole reading."""
        return {
            name: HeldInput(
                reader(sensor, self.emissions[name]),
                sensor.expires or math.inf,
                sensor.correlation_time or HELD_CORRELATION_TIME,
                self._switches.get(name),
            )
            for name, sensor in self.sensors.items()
            if name in self._readings_a_second and name in self._drawn()
        }

    @cached_property
    def _sampler(self) -> ChainSampler:
        return ChainSampler(self.dynamics, list(self._lasting), self._held_inputs())

    def _evidence(self, name: str, stamps: Floats, column: Collection[object]) -> Floats:
        """One input's weighted log-likelihoods, (rows, states)."""
        samples = [name for name, sensor in self.sensors.items() if sensor.kind == "sample"]
        if name not in samples or name in self._jumping:
            raise TrackerError(f"{name!r} is not a sample input without jumps; {suggest(name, samples)}")
        if len(column) != len(stamps):
            raise TrackerError(f"{name} has {len(column)} values for {len(stamps)} times")
        emission, parse, row = self.emissions[name], self.inputs[name].parse, 0
        try:
            values: list[Value] = []
            if (numbers := plain_numbers(parse, column)) is None:
                for row, raw in enumerate(column):  # noqa: B007 (an error names the row)
                    values.append(parse(raw))
                # Of a reading that is several numbers, this only says whether there is one.
                code = emission.encode if emission.width == 1 else lambda _: (0.0,)
                numbers = np.array([math.nan if value is None else code(value)[0] for value in values], float)
            weights = np.array([self.sensors[name].weight])
            if memory := self._correlated.get(name):
                read, weights = ~np.isnan(numbers), weights.repeat(len(stamps))
                weights[read] *= np.minimum(1.0, np.diff(stamps[read], prepend=-math.inf) / memory)
            if emission.width == 1:
                evidence, row = observations.log_likelihoods(emission.sensor, numbers, weights)
                if row >= 0:
                    emission.add(evidence[row], numbers.item(row), 1.0)  # Raises the conflict.
                return evidence
            evidence = np.zeros((len(stamps), self._size))
            for total, value, weight in zip(evidence, values, np.resize(weights, len(values)), strict=True):
                if value is not None:
                    emission.add(total, value, weight)
            return evidence
        except (ValueError, Conflict) as error:
            raise TrackerError(f"{name}, row {row}: {error}") from None

    @cached_property
    def _shares(self) -> Floats:
        return np.exp(super().start()[: self._size])

    def _carry_over(self, gap: float) -> Floats:
        """(from, to) probabilities over a gap with no findings, which begins on a period's boundary."""
        matrix: Floats = np.exp(self._transfer(Step(gap, ts=gap)))
        matrix /= matrix.sum(axis=1, keepdims=True)
        return matrix

    def layout(self) -> dict[str, str]:
        return super().layout() | {
            "held evidence": "some" if self._standing else "none",
            "inputs watched for faults": ", ".join(self._watched) or "none",
            "viterbi_lag": str(self._lag),
        }

    def scratch_bytes(self) -> int:
        """A move reads matrices that are kept. Findings may call for others, and a held number always does.

        The decoder moves from each state in turn.
        """
        if self._size <= MANY_STATES:
            return 0
        matrices = 16 if not self.dynamics.pulls_repeat else 2 if self._steered else 0.5
        return int(matrices * self.dynamics.matrix.nbytes) * (self._size if self._decoder else 1)

    def warm_up(self) -> None:
        super().warm_up()
        logs = np.zeros(self._size)
        self.dynamics.drift(logs, Step(HOUR), self._pull({}))
        if self._passage:
            self._cross(logs, Step(1.0, during={name: values[0] for name, values in self._lasting.items()}))
        for on, condition, _ in self.dynamics.jumps:
            self.dynamics.jump(logs, on, condition)
        if self._watched:
            health.observe(self._healthy.copy(), 0, 0.0, 1.0, True)

    def _cross(self, logs: Floats, step: Step) -> float:
        """`_move` to normalised logarithms. Returns the log-likelihood of the lasting inputs' course."""
        if self._passage:
            during, after = map(step.during.get, self._lasting), map(step.after.get, self._lasting)
            generator, rate, change = self._passage(tuple(during), tuple(after))
            if (total := cross(logs, generator, float(step.elapsed), change)) == -math.inf:
                self._normalise(logs, step.after.items())  # Raises the conflict.
            return total + rate * step.elapsed
        scale = self._move(logs, step)
        total = self._normalise(logs, step.after.items())
        return scale + total if step.during or self._eventful else 0.0

    def _plan_passage(self, *settings: Setting) -> tuple[Floats, float, Floats]:
        """The generator and its log scale per second under one setting, and the change to the next."""
        during, after = (
            {name: value for name, value in zip(self._lasting, setting, strict=True) if value is not None}
            for setting in settings
        )
        step = Step(during=during, after=after)
        generator, rate = self.dynamics.held_generator(step, self._pull(during))
        return generator, rate, self._transfer(step) if self._eventful and during != after else _NO_MOVE

    def _move(self, logs: Floats, step: Step) -> float:
        """Applies the elapsed time, then changes of lasting inputs, then jumps at samples, in place."""
        scale = 0.0
        if step.elapsed > 0:
            scale = self.dynamics.drift(logs, step, self._pull(step.during) if step.during else None)
        if self._eventful:
            for name, value in self._changes(step):
                if name in self._switches and (weight := self.sensors[name].weight):
                    if name in step.during:
                        logs[: self._size] += weight * np.log(self._switches[name][step.during[name]])
                    else:
                        self.emissions[name].add(logs, value, weight)
                self.dynamics.jump(logs, (name, value), step.after)
        return scale

    def _changes(self, step: Step) -> Iterable[tuple[str, Value]]:
        for name in self._lasting:
            if name in step.after and step.after[name] != step.during.get(name):
                yield name, step.after[name]
        yield from step.fresh

    def _transfer(self, step: Step) -> Floats:
        """(from, to) logarithms of what `_move` does, up to a constant."""
        rows = log(np.eye(self._size))
        for row in rows:
            self._move(row, step)
        return np.where(np.isnan(rows), -np.inf, rows)

    def _pull(self, findings: Mapping[str, Value]) -> Floats | None:
        """(states,) log-likelihood per second, if the model has findings that count by time."""
        if not self._readings_a_second:
            return None
        total = np.zeros(self._size)
        for name, value in findings.items():
            if name in self._switches:
                total -= self.sensors[name].weight * self._switches[name][value]
            elif name in self._readings_a_second:
                self.emissions[name].add(total, value, self._readings_a_second[name])
        return total


@in_place()
def _filter(
    state: Floats,
    chain: int,
    watched: int,
    ages: int,
    elapsed: float,
    sensor_table: Floats,
    readings: Floats,
    work: Floats,
    generator: Floats,
) -> float:
    """Moves the chain by the generator, unless that is empty, notes the sensors' health, and then `update`s.

    Where the move is not a brief one, it changes nothing and returns +inf.
    """
    size, predicted = work.shape[1], work[0]
    if len(generator) and elapsed > 0 and not advance_briefly(state[chain:], generator, elapsed, work):
        return math.inf
    for i in range(size):
        predicted[i] = math.exp(state[chain + i])
    table = state[chain + size :][: (watched + 1) * health.COLUMNS].reshape(watched + 1, health.COLUMNS)
    rest = readings
    while len(rest):
        role, entry, sensor, value, rest = first_reading(sensor_table, rest)
        if role == SAMPLE and entry[WATCHED] >= 0:
            z, sd = observations.innovation(predicted, sensor, value[0])
            if not math.isnan(z):
                health.observe(table, int(entry[WATCHED]), z, sd, False)
    return update(state, size, chain, ages, elapsed, sensor_table, readings)
