"""Bayesian networks: the model, inference, graph queries and file formats."""

from tracker.networks.evidence import ImpossibleEvidence
from tracker.networks.network import Network
from tracker.networks.nodes import Gaussian, NoisyMax, Regression, Table
from tracker.networks.results import Marginals

__all__ = [
    "Gaussian",
    "ImpossibleEvidence",
    "Marginals",
    "Network",
    "NoisyMax",
    "Regression",
    "Table",
]
