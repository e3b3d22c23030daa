"""Whole-sequence HMM inference beside hmmlearn's faster mode, from Gaussian readings to the answer."""

import time
import timeit
from functools import partial

import numpy as np
from hmmlearn.hmm import GaussianHMM

from tracker.estimators.hmm import Trellis

QUESTIONS = {"log_likelihood": "score", "smooth": "predict_proba", "viterbi": "decode"}


def seconds(call):
    return min(timeit.repeat(call, timer=time.process_time, number=1, repeat=3))


def ours(question, prior, transition, means, readings):
    evidence = readings - means
    evidence *= evidence
    evidence += np.log(2 * np.pi)
    evidence *= -0.5
    return getattr(Trellis(prior, transition, evidence), question)()


def main():
    random = np.random.default_rng(0)
    for size in (2, 8, 64):
        prior, means = np.full(size, 1 / size), np.linspace(0, 8, size)
        transition = random.dirichlet(np.ones(size), size)
        readings = random.normal(random.choice(means, (200_000 // size, 1)))
        peers = [GaussianHMM(size, implementation=mode) for mode in ("scaling", "log")]
        for peer in peers:
            peer.startprob_, peer.transmat_, peer.n_features = prior, transition, 1
            peer.means_, peer.covars_ = means[:, None], np.ones((size, 1))
        for question, method in QUESTIONS.items():
            call = partial(ours, question, prior, transition, means, readings)
            mine, theirs = call(), getattr(peers[0], method)(readings)
            assert np.allclose(*((mine[1], theirs[0]) if question == "viterbi" else (mine, theirs)))
            best = min(seconds(partial(getattr(peer, method), readings)) for peer in peers)
            print(f"{size:3} states  {question:15} {best / seconds(call):5.1f} times as fast", flush=True)


if __name__ == "__main__":
    main()
