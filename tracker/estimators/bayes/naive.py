"""A classifier whose features are independent given the class."""

from typing import ClassVar

from pydantic import Field

from tracker.config.model import Kind
from tracker.estimators.bayes.model import Bayes
from tracker.estimators.discrete import DiscreteConfig
from tracker.models.emissions import SensorConfig


class FeatureConfig(SensorConfig):
    kind: Kind = "held"


class NaiveBayesConfig(DiscreteConfig):
    inputs: dict[str, FeatureConfig] = Field(min_length=1)  # type: ignore[assignment]


class NaiveBayes(Bayes):
    """`Bayes` in which each feature's latest value stands, and one that never came is left out."""

    Config: ClassVar[type[DiscreteConfig]] = NaiveBayesConfig
