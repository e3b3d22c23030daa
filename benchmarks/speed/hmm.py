"""Hidden Markov models with one Gaussian input, beside the faster of hmmlearn's `scaling` and `log` modes.

Both go from an array of readings to the answer; ours, through `model.sequence`, also checks the readings and
their times. Baum-Welch is ten iterations from the same start, with the preparation of the readings.
"""

from functools import partial

import numpy as np
from hmmlearn.hmm import GaussianHMM

from benchmarks.speed.measure import Row, race
from tracker.estimators import build_estimator
from tracker.learning.baum_welch import Sequences
from tracker.learning.labelled import Feature
from tracker.numerics.simd import exp_in_place

CASES = ((2, 100_000), (4, 200), (8, 30_000), (64, 4_500))
"""States and rows."""
MODES = ("scaling", "log")
ITERATIONS = 10


def peer(mode, prior, transition, means, sds):
    model = GaussianHMM(
        len(prior), implementation=mode, n_iter=ITERATIONS, tol=-np.inf, init_params="", covars_prior=0
    )
    model.startprob_, model.transmat_, model.n_features = prior, transition, 1
    model.means_, model.covars_ = means[:, None], sds[:, None] ** 2
    return model


def configured(prior, transition, means, sds):
    states = [f"s{index}" for index in range(len(prior))]

    def named(values):
        return dict(zip(states, values, strict=True))

    sensor = named({"mean": mean, "sd": sd} for mean, sd in zip(means, sds, strict=True))
    chain = {"prior": named(prior), "transition": named(map(named, transition)), "period": 1}
    return build_estimator(
        {"family": "hmm", "variable": "v", "states": states, "inputs": {"x": {"gaussian": sensor}}, **chain}
    )


def contests(size, length):
    """Each piece of work's name, our call, the peer's call given its mode, and the passes over the rows."""
    random = np.random.default_rng(size)
    means, sds = 1.5 * np.arange(size), random.uniform(0.8, 1.6, size)
    transition = 0.8 * np.eye(size) + 0.2 * random.dirichlet(np.ones(size), size)
    path = [0]
    for draw in random.random(length - 1):
        path.append(transition[path[-1]].cumsum().searchsorted(draw))
    times, values = np.arange(float(length)), random.normal(means[path], sds[path])
    parameters, column = (np.full(size, 1 / size), transition, means, sds), values[:, None]
    model, peers = configured(*parameters), {mode: peer(mode, *parameters) for mode in MODES}

    def sequence():
        return model.sequence(times, {"x": values})

    yield "likelihood", lambda: sequence().log_likelihood(), lambda mode: peers[mode].score(column), 1
    yield "Viterbi", lambda: sequence().viterbi()[0], lambda mode: peers[mode].decode(column)[1], 1

    gaps = np.append(np.inf, np.ones(length - 1))
    prepare = partial(Sequences, [Feature("x", values)], gaps, regular=True)
    start = prepare().guess(size, random, np.ones(length))
    guessed = (start.prior, start.dynamics, *prepare().parameters(start)[0])
    yield (
        "Baum-Welch",
        lambda: prepare().improve(start, ITERATIONS, tolerance=-np.inf)[0].log_likelihood,
        lambda mode: peer(mode, *guessed).fit(column).monitor_.history[-1],
        ITERATIONS,
    )


def rows(data):
    for size, length in CASES:
        logs = -np.random.default_rng(0).random((length, size))
        for work, ours, theirs, passes in contests(size, length):
            answer = ours()
            np.testing.assert_allclose(answer, theirs(MODES[0]), rtol=1e-6)
            # A mode that is several times slower is not raced, to keep the part short.
            trials = race(*(partial(theirs, mode) for mode in MODES), rounds=1, least=1e-9)
            modes = [mode for mode, trial in zip(MODES, trials, strict=True) if trial < 2 * min(trials)]
            name, floor = "its exps", lambda logs=logs: exp_in_place(logs.flatten())
            if work == "Viterbi":
                name, floor = "a copy of its scores", logs.copy
            own, least, *peers = race(ours, floor, *(partial(theirs, mode) for mode in modes))
            title = f"HMM {work}, {size} states, {length:,} rows"
            yield Row(title, own, "hmmlearn", min(peers), 2 if size == 64 else 3, name, passes * least)
