"""What a trained model offers, and the file of boosted trees that `tracker fit` writes."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
import numpy as np
from pydantic import TypeAdapter, ValidationError

from tracker.config.derived import MAX_FEATURES, AnyFeature, Feature
from tracker.errors import Invalid, excerpt
from tracker.models.trees import CompleteTree, Forest, Line
from tracker.numerics.types import Floats

_SUREST = 30.0
"""The most by which one state's logarithm leads another's, so that no probability rounds to 0 or 1."""


class Predictor(ABC):
    """A classifier or a regressor over a row of features."""

    features: Sequence[AnyFeature]
    classes: Sequence[str] | None
    """A classifier's, as names or as numbers. None for a regressor."""
    numbered: bool = False
    """Whether its classes are only numbers, which may be positions among the states."""
    states: Mapping[str, Sequence[str]] = {}
    """Each source's as it was trained on them, or none for a number. Others are as the config has them."""
    digest: str
    nbytes: int
    familiar: Mapping[str, tuple[float, float]] = {}
    """For the sources that it leans on: the numbers beyond which it has seen nothing like."""
    waits: bool = False
    """Whether it has no answer while a feature is missing."""
    telling: Sequence[int] = ()
    """The features that matter most."""

    @abstractmethod
    def predict(self, rows: Floats) -> Floats:
        """For each row: the classes' probabilities, or a mean and perhaps an sd. NaN if it has no answer."""


class TreesFile(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Its outputs are a logarithm for each class; for two classes, the log-odds of the second; and with
    none, a mean and the logarithm of its error's sd."""

    format: Literal[1]
    features: list[Any]
    """Each as a config would give it."""
    classes: list[str]
    base: list[float]
    lines: list[Line]
    trees: list[CompleteTree]
    familiar: dict[str, tuple[float, float]] = {}
    telling: list[int] = []
    states: dict[str, list[str]] = {}


class BoostedTrees(Predictor):
    """Reads a `TreesFile`. Raises `Invalid` if it is not one."""

    def __init__(self, text: str) -> None:
        try:
            file = msgspec.json.decode(text, type=TreesFile)
            if not 0 < len(file.features) <= MAX_FEATURES:
                raise ValueError(f"it needs from 1 to {MAX_FEATURES:,} features")
            if len(file.base) != {0: 2, 1: -1, 2: 1}.get(len(file.classes), len(file.classes)):
                raise ValueError("its outputs do not suit its classes")
            if not all(0 <= place < len(file.features) for place in file.telling):
                raise ValueError("a telling feature is not among its features")
            self.features = TypeAdapter(list[Feature]).validate_python(file.features)
            self._forest = Forest(len(self.features), file.base, file.trees, file.lines)
        except ValidationError as error:
            first = error.errors()[0]
            raise Invalid(
                f"the feature {excerpt(first['input'])} is wrong: {first['msg']}", "trees"
            ) from None
        except (ValueError, RecursionError) as error:
            raise Invalid(f"these are not trees from `tracker fit`: {error}", "trees") from None
        self.classes, self.familiar, self.telling = file.classes or None, file.familiar, file.telling
        self.states = file.states
        self.digest = hashlib.sha256(msgspec.json.encode(file, order="deterministic")).hexdigest()
        self.nbytes = self._forest.nbytes

    def predict(self, rows: Floats) -> Floats:
        outputs = self._forest.predict(rows)
        if self.classes:
            return probabilities(outputs)
        outputs[:, 1] = np.exp(outputs[:, 1].clip(-100, 100))
        return outputs


def probabilities(logits: Floats) -> Floats:
    """(rows, classes) from a logarithm for each, or from one column of log-odds."""
    if logits.shape[1] == 1:
        logits = np.hstack([np.zeros_like(logits), logits])
    logits = logits.clip(-1e300, 1e300)
    shares: Floats = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -_SUREST))
    shares /= shares.sum(axis=1, keepdims=True)
    return shares
