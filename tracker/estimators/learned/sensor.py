"""One learned sensor: its sources, its features, its predictor, and the input that takes its answers."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tracker.config.derived import LearnedConfig, SourceConfig
from tracker.errors import Invalid
from tracker.estimators.derived.preprocessor import state_problem, states_of
from tracker.estimators.learned.features import WindowFeatures, operands
from tracker.estimators.learned.onnx_model import OnnxModel
from tracker.estimators.learned.predictors import BoostedTrees, Predictor
from tracker.estimators.protocol import Input, Value
from tracker.estimators.regression.estimates import EstimateParser
from tracker.models.scale import Scale, normals_at
from tracker.models.soft_evidence import SoftEvidenceParser
from tracker.numerics.types import Floats
from tracker.values import Choice, Number, Parser


def source_input(config: SourceConfig) -> Input:
    """A reading, as the engine is to take it."""
    if config.states:
        return Input(config, Choice(config.states))
    usual = config.usual if config.usual and config.usual[0] < config.usual[1] else None
    scale = usual and Scale(*usual, noisy=False, rests=usual, normals=normals_at(usual))
    return Input(config, Number(config.min, config.max), scale)


def is_source(reading: Input) -> bool:
    """Whether it holds numbers or states, of which features can be made."""
    return bool(states_of(reading)) or reading.parse.form in (Number.form, "count")


class LearnedSensor:
    """Raises `Invalid`, with a path within the sensor's own settings."""

    def __init__(self, config: LearnedConfig, target: Input, inputs: Mapping[str, Input]) -> None:
        """`inputs` are those that are declared elsewhere in the model, which it may read too."""
        self.target, parse = target, target.parse
        known = {name: source_input(own) for name, own in config.inputs.items()} | dict(inputs)
        states = {name: states_of(source) for name, source in known.items()}
        self._states = parse.states if isinstance(parse, Choice | SoftEvidenceParser) else ()
        self.predictor: Predictor = (
            BoostedTrees(config.trees) if config.trees else OnnxModel(config, states, not self._states)
        )
        items = [item for feature in self.predictor.features for item in operands(feature)]
        names = sorted({name for item in items for name in item.sources})
        self.sources = {name: known.get(name) or source_input(SourceConfig()) for name in names}
        place = "trees" if config.trees else "features"
        if not names:
            raise Invalid("no feature is made of a reading", place)
        self.states = {name: tuple(self.predictor.states.get(name, states.get(name, ()))) for name in names}
        """Each source's, in the order that its features take them."""
        self._parsers: dict[str, Parser] = {
            name: Choice(own) if own else Number()
            for name, own in self.states.items()
            if own != tuple(states.get(name, ()))
        }
        for item in items:
            if problem := state_problem(item, self.states[item.sources[0]]):
                raise Invalid(problem, place)
            for name in () if item.since or item.count else item.sources:
                if not is_source(self.sources[name]):
                    raise Invalid(f"{name!r} holds neither numbers nor states", place)
        for name in self._parsers:
            if states.get(name) and all(self.as_trained(name, each) is None for each in states[name]):
                trained = ", ".join(self.states[name]) or "numbers"
                raise Invalid(f"{name!r} had {trained} in training, and has no such state now", place)
        self.features = WindowFeatures(self.predictor.features, self.states)
        self.order = self._match(self.predictor.classes)

    def _match(self, classes: Sequence[str] | None) -> list[int]:
        """For each of the target's states, its position among the classes."""
        form, width = (
            self.target.parse.form,
            self.predictor.predict(np.zeros((1, len(self.predictor.features)))).shape[1],
        )
        if not self._states:
            if form not in (Number.form, EstimateParser.form) or (classes is not None and width > 2):
                gives = "a number" if classes is None else f"{width} probabilities"
                raise Invalid(f"this gives {gives}, but its input takes {form}")
            return []
        if classes is None or width != len(self._states):
            gives = "a number" if classes is None else f"{width} probabilities"
            raise Invalid(f"this gives {gives}, but its input has {len(self._states)} states")
        try:
            named = list(map(Choice(self._states), classes))
            return [named.index(state) for state in self._states]
        except ValueError:
            if self.predictor.numbered:
                positive = getattr(self.target.config, "positive", None)
                return [1, 0] if positive == self._states[0] else list(range(width))
            problem = f"its classes are {', '.join(classes)}, but its input has {', '.join(self._states)}"
            raise Invalid(problem, "classes") from None

    def as_trained(self, name: str, value: Value | None) -> Value | None:
        """A model may read as numbers what the trees took for states, or the reverse, or know other states.

        A value that the trees have no place for is missing.
        """
        try:
            return self._parsers[name](value) if name in self._parsers else value
        except ValueError:
            return None

    def step(
        self, memory: Floats | None, elapsed: float, read: Sequence[tuple[str, Value]], ts: float
    ) -> tuple[Floats | None, Floats, float]:
        """That of its features, for values as the model's inputs give them."""
        if self._parsers:
            read = [(name, self.as_trained(name, value)) for name, value in read]
        return self.features.step(memory, elapsed, read, ts)

    def awaited(self, row: Floats) -> list[str]:
        """The sources of those of (1, features) that have no value."""
        lacking = (self.predictor.features[place] for place in np.flatnonzero(np.isnan(row[0])).tolist())
        return [name for feature in lacking for item in operands(feature) for name in item.sources]

    def reading(self, row: Floats) -> Value | None:
        """For (1, features), as its input's parser gives it.

        A number takes the log-odds of the second of two classes, and a state takes the likeliest.
        """
        answer = self.predictor.predict(row)[0].tolist()
        if not math.isfinite(sum(answer)):
            return None
        parse = self.target.parse
        if self._states:
            scores = [answer[place] for place in self.order]
            return self._states[scores.index(max(scores))] if isinstance(parse, Choice) else scores
        if self.predictor.classes is not None:
            answer = [math.log(answer[1] / answer[0])]
        estimate = dict(zip(("mean", "sd"), answer, strict=False))
        try:
            return parse(estimate if parse.form == EstimateParser.form else answer[0])
        except ValueError:
            return None  # The readings behind it were sound.
