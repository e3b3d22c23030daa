"""Hidden Markov models, in streams and over whole sequences."""

from tracker.estimators.hmm.config import HiddenMarkovConfig
from tracker.estimators.hmm.model import HiddenMarkov
from tracker.estimators.hmm.trellis import Trellis

__all__ = ["HiddenMarkov", "HiddenMarkovConfig", "Trellis"]
