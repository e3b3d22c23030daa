"""CPU time of a Baum-Welch iteration on one Gaussian input, beside hmmlearn's two implementations."""

import time

import numpy as np
from hmmlearn.hmm import GaussianHMM

from tracker.learning.baum_welch import Sequences
from tracker.learning.labelled import Feature

ROWS, ITERATIONS = 50_000, 10


def fastest(run):
    times = []
    for _ in range(3):
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return 1e3 * min(times) / ITERATIONS


def compare(size):
    random = np.random.default_rng(0)
    values = random.normal(2.0 * random.integers(size, size=ROWS // 10).repeat(10))
    gaps = np.append(np.inf, np.ones(ROWS - 1))
    sequences = Sequences([Feature("x", values)], gaps, regular=True)
    start = sequences.guess(size, random, np.ones(ROWS))
    ((means, sds),) = sequences.parameters(start)

    def ours():
        return sequences.improve(start, ITERATIONS, tolerance=-np.inf)[0].log_likelihood

    def peer(implementation):
        options = {"n_iter": ITERATIONS, "tol": -np.inf, "init_params": "", "covars_prior": 0}
        model = GaussianHMM(size, implementation=implementation, **options)
        model.startprob_, model.transmat_ = start.prior, start.dynamics
        model.means_, model.covars_ = means[:, None], sds[:, None] ** 2
        return model.fit(values[:, None]).monitor_.history[-1]

    np.testing.assert_allclose(ours(), peer("scaling"), rtol=1e-6)
    own, scaling, log = fastest(ours), fastest(lambda: peer("scaling")), fastest(lambda: peer("log"))
    print(f"{size} states: {own:.2f} ms; hmmlearn scaling {scaling:.2f} ms, log (its default) {log:.2f} ms")


if __name__ == "__main__":
    for states in (2, 4, 8):
        compare(states)
