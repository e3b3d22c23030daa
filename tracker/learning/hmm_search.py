"""Chooses how far a hidden Markov model trusts each input, by its log loss on rows that were left out."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tracker.base.times import MINUTE
from tracker.learning.hmm_validation import Hyperparameters, InputSettings, InputSource, Validation

_WORTHWHILE = 0.99
"""A setting changes only if the loss falls below this share, so that noise does not choose it."""
_OUTAGE = 0.05
"""The share of the loss that comes from running without the best input, so that the others stay usable."""
_SHARED = 1.25
"""The factor by which that share may raise the loss, for the inputs to count as sharing the work."""
_SAMPLE_GAPS = (0.125, 1, 2, 4, 8, 15, 30, 60, 120, 240)
_HELD_GAPS = (1 / 60, 1 / 30, 1 / 12, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 240, 720)
_SWITCH_WEIGHTS = (1.0, 0.7, 0.5, 0.25, 0.1)
_REFRESHES = (MINUTE, 15.0, 5.0, 1.0)
_PATIENCES = (1.0, 6.0, 36.0, math.inf)
_PROMISING = 8
"""Of the inputs that do not count so far, only so many of the best are tried in other shapes."""
_ROUNDS = 4
_MOST_WORK = 250_000_000
"""Once so many rows times states have been filtered, no input is tried again. It is about ten seconds."""


def search(validation: Validation, progress: Callable[[str], None]) -> Hyperparameters:
    """Coordinate descent from a model that ignores every input, taking the most useful input first."""
    descent = _Descent(validation)
    for round_ in range(1, _ROUNDS + 1):
        before = descent.best
        descent.try_balance()
        descent.try_together()
        for rank, index in enumerate(descent.order):
            if round_ == 1 or validation.work < _MOST_WORK:
                descent.try_input(index, promising=rank < _PROMISING)
        descent.try_weak()
        descent.try_rates()
        progress(f"Round {round_}: log loss {validation.loss(descent.best):.4f}")
        if descent.best == before:
            break
    return descent.with_slowest_refresh()


class _Descent:
    def __init__(self, validation: Validation) -> None:
        self._plain_loss, self._sources = validation.loss, validation.sources
        refresh = _REFRESHES[-2] if validation.holds else None
        blank = Hyperparameters((InputSettings(),) * len(self._sources), refresh=refresh)
        self.best = blank = min((blank, replace(blank, balanced=True)), key=self._blind_loss)
        self._alone = [
            min(
                (self._walk(blank, [i], ladder, self._plain_loss) for ladder in _ladders(source)),
                key=self._plain_loss,
            )
            for i, source in enumerate(self._sources)
        ]
        self.order = sorted(range(len(self._sources)), key=lambda i: self._plain_loss(self._alone[i]))
        self._blind = self._plain_loss(blank)

    def _blind_loss(self, settings: Hyperparameters) -> float:
        return self._plain_loss(settings) / (_WORTHWHILE**3 if settings.balanced else 1.0)

    def _loss(self, settings: Hyperparameters) -> float:
        outage = self._plain_loss(settings.with_input(self.order[0], InputSettings()))
        return (1 - _OUTAGE) * self._plain_loss(settings) + _OUTAGE * outage

    def _consider(self, candidates: Sequence[Hyperparameters]) -> None:
        bar = _WORTHWHILE * self._loss(self.best)
        hopeful = [each for each in candidates if (1 - _OUTAGE) * self._plain_loss(each) < bar]
        if hopeful and self._loss(best := min(hopeful, key=self._loss)) < bar:
            self.best = best

    def _walk(
        self,
        start: Hyperparameters,
        indices: Sequence[int],
        ladder: Sequence[InputSettings],
        loss: Callable[[Hyperparameters], float],
        near: InputSettings | None = None,
    ) -> Hyperparameters:
        """The best rung for these inputs, found by stepping downhill from the one that is like `near`."""

        def at(rung: int) -> Hyperparameters:
            settings = start
            for index in indices:
                own = start.inputs[index]
                settings = settings.with_input(
                    index, replace(ladder[rung], shape=own.shape, patience=own.patience)
                )
            return settings

        like = replace(near, shape=ladder[0].shape, patience=1.0) if near else None
        rung = ladder.index(like) if like in ladder else len(ladder) // 3
        for step in (1, -1):
            while 0 <= rung + step < len(ladder) and loss(at(rung + step)) < loss(at(rung)) * (1 - 1e-4):
                rung += step
        return at(rung)

    def try_balance(self) -> None:
        self._consider([replace(self.best, balanced=not self.best.balanced)])

    def try_together(self) -> None:
        """Each of a home's sensors tells one state from the rest, so they show their worth only together."""
        held = [index for index in self.order if self._sources[index].held]
        if len(held) < 2 or any(self.best.inputs[index].weight for index in held):
            return
        shares = self._walk(self.best, held, _ladders(self._sources[held[0]])[0], self._loss)
        switches = [index for index in held if self._sources[index].may_switch]
        ladders = _ladders(self._sources[switches[0]])[1:] if switches else []
        self._consider([shares, *(self._walk(shares, switches, each, self._loss) for each in ladders)])

    def try_input(self, index: int, promising: bool) -> None:
        source, own = self._sources[index], self.best.inputs[index]
        near = own if own.weight else self._alone[index].inputs[index]
        # The outage doubles the cost, and says little where the other inputs do well without the best.
        shared = self._loss(self.best) < _SHARED * self._plain_loss(self.best)
        loss = self._plain_loss if source.held and own.weight and shared else self._loss
        walked = [self._walk(self.best, [index], each, loss, near) for each in _ladders(source)]
        lighter = (0.5, 0.25, 0.0) if own.weight and not source.held else (0.0,)
        self._consider([*walked, *(self.best.with_input(index, replace(own, weight=w)) for w in lighter)])
        if source.held and source.feature.choices and (own := self.best.inputs[index]).weight:
            for patience in _PATIENCES:  # In turn, so that each longer one must be worthwhile.
                self._consider([self.best.with_input(index, replace(own, patience=patience))])
        numeric = source.feature.sensor == "gaussian"
        for vary in (_components, _bandwidths, _outliers) if numeric else (_outliers,):
            if (own := self.best.inputs[index]).weight or promising:
                self._consider([self.best.with_input(index, each) for each in vary(own)])

    def try_weak(self) -> None:
        """Inputs too weak to be worthwhile one at a time may be so together."""
        weak = [
            index
            for index in self.order
            if not (self.best.inputs[index].weight or self._sources[index].held)
            and self._plain_loss(self._alone[index]) < self._blind
        ]
        if len(weak) > 1:
            ladder, counts = (
                _ladders(self._sources[weak[0]])[0],
                {min(n, len(weak)) for n in (3, 8, len(weak))},
            )
            self._consider([self._walk(self.best, weak[:n], ladder, self._loss) for n in sorted(counts)])

    def try_rates(self) -> None:
        """Faster rates and faster evidence offset each other, so neither would move alone."""
        first, candidates = self.order[0], []
        own = self.best.inputs[first]
        ladder = _ladders(self._sources[first])[own.switch]
        for factor in (1.0, 2.0, 4.0):
            faster = replace(self.best, rate_multiplier=factor)
            candidates += [faster, self._walk(faster, [first], ladder, self._loss, own)]
        self._consider(candidates)

    def with_slowest_refresh(self) -> Hyperparameters:
        """Each prediction is a message, so they come no more often than is worthwhile."""
        if self.best.refresh is None:
            return self.best
        candidates = [replace(self.best, refresh=each) for each in _REFRESHES]
        lowest = min(map(self._plain_loss, candidates))
        return next(each for each in candidates if _WORTHWHILE**2 * self._plain_loss(each) <= lowest)


def _ladders(source: InputSource) -> list[list[InputSettings]]:
    """For each way to read an input, its settings from the most trusting to the least."""
    gaps = _HELD_GAPS if source.held else _SAMPLE_GAPS
    switches = [[InputSettings(weight=weight, switch=True) for weight in _SWITCH_WEIGHTS]]
    return [
        [InputSettings(correlation_gaps=each, weight=1.0) for each in gaps],
        *switches * source.may_switch,
    ]


def _components(own: InputSettings) -> Iterator[InputSettings]:
    # An ignored input is tried too, since its states may differ only in shape.
    for components in (1, 2, 3):
        yield replace(own, shape=replace(own.shape, components=components), weight=own.weight or 1.0)


def _bandwidths(own: InputSettings) -> Iterator[InputSettings]:
    for kernel_bandwidth in (0.02, 0.1, 0.25, 0.5) if own.weight else ():
        yield replace(own, shape=replace(own.shape, kernel_bandwidth=kernel_bandwidth))


def _outliers(own: InputSettings) -> Iterator[InputSettings]:
    for outliers in (0.01, 0.05, 0.2) if own.weight and not own.switch else ():
        yield replace(own, shape=replace(own.shape, outliers=outliers))
