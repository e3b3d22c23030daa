"""Learns Bayesian networks: their numbers, their arcs, and a whole model from a table."""

from tracker.learning.networks.cases import Cases
from tracker.learning.networks.parameters import Learned, learn_parameters, log_likelihoods, predict
from tracker.learning.networks.structure import learn_structure

__all__ = ["Cases", "Learned", "learn_parameters", "learn_structure", "log_likelihoods", "predict"]
