"""A classifier whose features are independent given the class."""

from typing import ClassVar

from pydantic import Field

from tracker.config.model import Kind
from tracker.estimators.bayes.model import FIT_OPTIONS, Bayes
from tracker.estimators.discrete import DiscreteConfig
from tracker.estimators.fitting import Fitter
from tracker.models.emissions import SensorConfig


class FeatureConfig(SensorConfig):
    """A feature's sensor model. By default its latest value stands."""

    kind: Kind = "held"
    """A `held` feature counts by its latest value; the readings of a `sample` add up."""


class NaiveBayesConfig(DiscreteConfig):
    """A classifier whose features are independent given the class."""

    inputs: dict[str, FeatureConfig] = Field(min_length=1)  # type: ignore[assignment]
    """Name → feature. One that never came, or has expired, is left out."""


class NaiveBayes(Bayes):
    """`Bayes` in which each feature's latest value stands, and one that never came is left out."""

    Config: ClassVar[type[DiscreteConfig]] = NaiveBayesConfig
    fitter = Fitter("tracker.learning.classifier:fit_naive_bayes", FIT_OPTIONS)
