"""The expectation step: what a chain is expected to have done, given the engine's steps and any labels.

Each step becomes rows with evidence, and a matrix from each row to the next: for the elapsed time, and for
each jump. The expected moves and stays within a gap come from a block matrix (Van Loan 1978).
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.estimators.hmm.model import HELD_CORRELATION_TIME, HiddenMarkov
from tracker.estimators.hmm.periods import boundaries
from tracker.estimators.protocol import Step, Value
from tracker.estimators.tuning import Place
from tracker.models.emissions import Emission, Switching
from tracker.numerics.forward_backward import END, backward, forward
from tracker.numerics.kernels import kernel
from tracker.numerics.markov_chain import FASTEST, exponential
from tracker.numerics.types import Floats, Indices, Mask

_SUREST_READING, _SUREST_LABEL = 60.0, 180.0
"""In nats. Labels outrank readings, and neither rules a state out, which the design may need."""
_LEAST_MOVE = 1e-100
_DRIFT, _TICKS, _JUMP = range(3)


@dataclass(frozen=True, eq=False)
class Piece:
    """Steps of one entity that follow one another, and are left out together."""

    steps: Sequence[Step]
    labels: Floats
    """At each step, the position of the variable's true state, or NaN."""
    fold: int
    first: bool
    """Whether the entity begins here, from the prior."""


@dataclass(frozen=True, eq=False)
class Expected:
    """Sufficient statistics. A section is the place of some rows of rates or probabilities in the config."""

    moves: dict[Place, Floats]
    """Section → (from, to) expected counts."""
    seconds: dict[Place, Floats]
    """Section of rates → (states,) time under it."""
    readings: dict[str, tuple[Floats, Floats]]
    """Input → its values, and (values, states) weights: independent readings, or a switch's seconds."""
    changes: dict[str, Floats]
    """Switch → (from off and from on, states) expected counts."""
    firsts: Floats
    """(states,) expected counts of the entities that began in each."""


class Course:
    """Pieces laid out once, for any numbers in one design. `allowed` is (labels, the chain's states)."""

    def __init__(self, model: HiddenMarkov, pieces: Sequence[Piece], allowed: Mask) -> None:
        self._design, self._size = model, len(model.states)
        scores = {name for name, sensor in model.sensors.items() if sensor.soft}
        kinds = {name: each.config.kind for name, each in model.inputs.items() if name not in scores}
        self._lasting = [name for name, kind in kinds.items() if kind in ("held", "control")]
        self._findings: dict[tuple[Value, ...], int] = {}
        self._kinds: dict[tuple[int, int, Hashable], int] = {}
        self._moves: list[int] = []
        self._lengths: list[float] = []
        self._samples: dict[str, list[tuple[int, Value, float]]] = defaultdict(list)
        self._flips: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._stays: list[tuple[int, int, float]] = []
        """With a period: a row, the findings, and the seconds for which they count there."""
        labels, starts = [], []
        for piece in pieces:
            starts.append(len(self._moves))
            heard: dict[str, float] = {}
            for step, label in zip(piece.steps, piece.labels.tolist(), strict=True):
                self._add_time(step)
                self._add_readings(step, heard)
                labels += [] if math.isnan(label) else [(len(self._moves), int(label))]
            self._moves.append(END)
            self._lengths.append(0.0)
        self._next = np.array(self._moves, np.intp)
        self._folds = np.repeat([piece.fold for piece in pieces], np.diff([*starts, len(self._next)]))
        self._firsts = np.array([row for row, p in zip(starts, pieces, strict=True) if p.first], np.intp)
        self._known = np.zeros((len(self._next), self._size))
        for row, label in labels:
            self._known[row] = np.where(allowed[label], 0.0, -_SUREST_LABEL)
        self._tabulate()

    def _add_move(self, kind: int, subject: int, extent: Hashable, length: float) -> None:
        self._moves.append(self._kinds.setdefault((kind, subject, extent), len(self._kinds)))
        self._lengths.append(length)

    def _add_time(self, step: Step) -> None:
        if step.elapsed <= 0:
            return
        held = self._findings.setdefault(tuple(map(step.during.get, self._lasting)), len(self._findings))
        if not (period := self._design.dynamics.period):
            # Gaps within 3% of each other share an exponential.
            self._add_move(_DRIFT, held, round(30 * math.log(step.elapsed)), step.elapsed)
            return
        # Findings that span several periods count at the last, where the engine spreads them over all.
        count, tail = boundaries(step, period)
        head = step.elapsed - tail - (count - 1) * period if count else 0.0
        if count:
            self._stays.append((len(self._moves), held, head))
            self._add_move(_TICKS, held, count, count)
        self._stays.append((len(self._moves), held, step.elapsed - head))

    def _add_readings(self, step: Step, heard: dict[str, float]) -> None:
        """In the order of `HiddenMarkov.step`: each change and its jumps, and then the samples."""
        model = self._design
        changed = [n for n in self._lasting if step.after.get(n) not in (None, step.during.get(n))]
        for name, value in (*((name, step.after[name]) for name in changed), *step.fresh):
            if isinstance(model.emissions.get(name), Switching) and name in step.during:
                self._flips[name].append((len(self._moves), step.during[name] == "yes"))
            elif isinstance(model.emissions.get(name), Switching):
                self._samples[name].append((len(self._moves), value, 1.0))
            for index, (on, condition, _) in enumerate(model.dynamics.jumps):
                if on == (name, value) and condition.items() <= step.after.items():
                    self._add_move(_JUMP, index, None, 1.0)
        for name, value in step.fresh:
            memory, age = model.sensors[name].correlation_time, step.ts - heard.get(name, -math.inf)
            self._samples[name].append((len(self._moves), value, min(1.0, age / memory) if memory else 1.0))
            heard[name] = step.ts

    def _tabulate(self) -> None:
        model, moving = self._design, self._next != END
        self._kind, self._subject = np.array([key[:2] for key in self._kinds], np.intp).reshape(-1, 2).T
        self._spans = np.array(self._lengths)
        self._length = np.bincount(self._next[moving], self._spans[moving]) / np.bincount(self._next[moving])
        findings = [dict(zip(self._lasting, values, strict=True)) for values in self._findings]
        regimes: dict[tuple[bool, ...], int] = {}
        holding = (model.dynamics.holding(each) for each in findings)
        self._regime = np.array([regimes.setdefault(each, len(regimes)) for each in holding], np.intp)
        self._regimes = list(regimes)
        self._held = {
            name: _encoded(model.emissions[name], [each[name] for each in findings])
            for name, sensor in model.sensors.items()
            if sensor.kind == "held" and not sensor.evidence
        }
        self._read = {}
        for name, samples in self._samples.items():
            rows, values, shares = zip(*samples, strict=True)
            self._read[name] = np.array(rows), _encoded(model.emissions[name], values), np.array(shares)
        self._flipped = {name: np.array(flips, np.intp).T for name, flips in self._flips.items()}
        stays = np.array(self._stays).reshape(-1, 3).T
        self._stay_rows, self._stay_findings, self._stay_seconds = (
            *stays[:2].astype(np.intp),
            stays[2, :, None],
        )

    def expect(self, model: HiddenMarkov, without: int | None, blind: bool = False) -> Expected:
        """Under this model's numbers, in all folds but one. If `blind`, the sensors are ignored."""
        size, counted = self._size, self._folds != without
        pulls = np.zeros((len(self._findings), size)) if blind else self._pulls(model)
        evidence = self._known + (0.0 if blind else self._evidence(model, pulls))
        evidence[self._firsts] += np.maximum(model.start()[:size], -_SUREST_READING)
        laws, matrices = self._matrices(model, pulls)
        scaled, shares = np.empty((2, *evidence.shape))
        forward(np.full(size, 1 / size), matrices, self._next, evidence, scaled, shares)
        shares[~counted] = 0.0
        slopes = backward(matrices, self._next, scaled, shares)
        used = counted & (self._next != END)
        spans = np.bincount(self._next[used], self._spans[used], len(laws)).astype(np.float64)
        moves, seconds, stays = self._moves_made(model, laws, slopes, spans)
        np.add.at(stays, self._stay_findings, shares[self._stay_rows] * self._stay_seconds)
        readings = {
            name: (values, shares[rows] * own[:, None]) for name, (rows, values, own) in self._read.items()
        }
        for name, values in self._held.items():
            sensor = model.sensors[name]
            readings[name] = (
                values,
                stays / (1.0 if sensor.switch else sensor.correlation_time or HELD_CORRELATION_TIME),
            )
        changes = {name: np.eye(2)[:, was] @ shares[rows] for name, (rows, was) in self._flipped.items()}
        return Expected(moves, seconds, readings, changes, shares[self._firsts].sum(axis=0))

    def _pulls(self, model: HiddenMarkov) -> Floats:
        """(findings, states) log-likelihoods per second, of which the greatest is 0."""
        pulls = np.zeros((len(self._findings), self._size))
        for name, values in self._held.items():
            sensor, emission = model.sensors[name], model.emissions[name]
            if isinstance(emission, Switching):
                for position, value in enumerate(("no", "yes")):
                    pulls[values == position] -= sensor.weight * emission.leaving[value]
            else:
                logs = _bounded(emission.log_likelihoods(values))
                pulls += logs * sensor.weight / (sensor.correlation_time or HELD_CORRELATION_TIME)
        return np.asarray(np.maximum(pulls - pulls.max(axis=1, keepdims=True), -FASTEST))

    def _evidence(self, model: HiddenMarkov, pulls: Floats) -> Floats:
        total = np.zeros(self._known.shape)
        for name, (rows, values, shares) in self._read.items():
            logs = _bounded(model.emissions[name].log_likelihoods(values))
            np.add.at(total, rows, logs * (model.sensors[name].weight * shares[:, None]))
        for name, (rows, was) in self._flipped.items():
            emission = model.emissions[name]
            assert isinstance(emission, Switching)
            logs = np.log([emission.leaving["no"], emission.leaving["yes"]])
            np.add.at(total, rows, model.sensors[name].weight * logs[was])
        np.add.at(total, self._stay_rows, pulls[self._stay_findings] * self._stay_seconds)
        return _bounded(total)

    def _matrices(self, model: HiddenMarkov, pulls: Floats) -> tuple[Floats, Floats]:
        """For each kind of move: its generator or one step's probabilities, and the whole move's matrix."""
        laws = np.empty((len(self._kind), self._size, self._size))
        timed, drifts = self._kind != _JUMP, self._kind == _DRIFT
        if timed.any():
            regimes = np.array([model.dynamics.under(holding) for holding in self._regimes])
            laws[timed] = regimes[self._regime[self._subject[timed]]]
        for kind in np.flatnonzero(~timed):
            laws[kind] = np.exp(model.dynamics.jumps[self._subject[kind]][2])
        laws[drifts] += pulls[self._subject[drifts], None] * np.eye(self._size)
        return laws, np.maximum(self._carried(laws, np.arange(len(laws))), _LEAST_MOVE)

    def _carried(self, laws: Floats, kinds: Indices) -> Floats:
        """The exponential or power of each, up to a factor."""
        result, drifts = np.empty(laws.shape), self._kind[kinds] == _DRIFT
        result[drifts] = _exponentials(laws[drifts], self._length[kinds[drifts]])
        for count in np.unique(self._length[kinds[~drifts]]):
            alike = ~drifts & (self._length[kinds] == count)
            result[alike] = np.linalg.matrix_power(laws[alike], round(count))
        return result

    def _moves_made(
        self, model: HiddenMarkov, laws: Floats, slopes: Floats, spans: Floats
    ) -> tuple[dict[Place, Floats], dict[Place, Floats], Floats]:
        """`Expected.moves` and `seconds`, and (findings, states) seconds. `spans` is each kind's total."""
        size, kinds = self._size, np.flatnonzero(spans)
        laws, slopes, subjects = laws[kinds], slopes[kinds], self._subject[kinds]
        block = np.zeros((len(kinds), 2 * size, 2 * size))
        block[:, :size, :size] = block[:, size:, size:] = laws.swapaxes(1, 2)
        block[:, :size, size:] = (
            slopes / (slopes.max(axis=(1, 2)) * self._length[kinds] + 1e-300)[:, None, None]
        )
        within, drifts = self._carried(block, kinds)[:, :size, size:], self._kind[kinds] == _DRIFT
        # The factor that is left out follows from the stays filling the time, or the moves their number.
        totals = np.where(drifts, np.trace(within, axis1=1, axis2=2), (laws * within).sum(axis=(1, 2)))
        within = within / (totals + 1e-300)[:, None, None] * spans[kinds, None, None]
        counts, times = laws * within, np.diagonal(within, axis1=1, axis2=2) * drifts[:, None]
        moves: dict[Place, Floats] = defaultdict(lambda: np.zeros((size, size)))
        seconds: dict[Place, Floats] = defaultdict(lambda: np.zeros(size))
        timed, stays = self._kind[kinds] != _JUMP, np.zeros((len(self._findings), size))
        for index, own in zip(subjects[~timed].tolist(), counts[~timed], strict=True):
            moves["jumps", index, "transition"] += own
        np.add.at(stays, subjects[timed], times[timed])
        for regime, holding in enumerate(self._regimes):
            under = np.flatnonzero(timed)[self._regime[subjects[timed]] == regime]
            made, spent = counts[under].sum(axis=0), times[under].sum(axis=0)
            for state, section in enumerate(model.dynamics.sections(holding)):
                moves[section][state] += made[state]
                seconds[section][state] += spent[state]
        return dict(moves), dict(seconds), stays


def _encoded(emission: Emission, values: Sequence[Value]) -> NDArray[Any]:
    """As `Emission.log_likelihoods` takes them."""
    if emission.width == 1:
        return np.array([math.nan if each is None else emission.encode(each)[0] for each in values])
    return np.fromiter(values, object, len(values))


def _bounded(logs: Floats) -> Floats:
    logs = np.maximum(logs, -1e300)
    return np.asarray(np.maximum(logs - logs.max(axis=1, keepdims=True), -_SUREST_READING))


@kernel(nogil=True)
def _exponentials(generators: Floats, seconds: Floats) -> Floats:
    size = generators.shape[1]
    result, spare, work = np.empty(generators.shape), np.empty((size, size)), np.empty((3, size))
    for index in range(len(generators)):
        exponential(generators[index], seconds[index], result[index], spare, work)
    return result
