"""Hidden Markov models in continuous time."""

from tracker.estimators.hmm.model import HiddenMarkov, HiddenMarkovConfig

__all__ = ["HiddenMarkov", "HiddenMarkovConfig"]
