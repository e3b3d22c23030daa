import math

import numpy as np
import pytest
from scipy import stats

from tracker.estimators import Step, Variable
from tracker.estimators.particle import ParticleFilter
from tracker.estimators.particle.config import ParticleConfig
from tracker.estimators.particle.model import Model, even_cloud
from tracker.estimators.particle.noise import branch, normals, uniforms
from tracker.estimators.particle.summary import describe
from tracker.estimators.particle.weights import normalise, resample


class RandomWalk(Model):
    """Point particles: level ~ N(0, 1), with variance 0.1 a second, read with sd 2."""

    rows = "level"

    def __init__(self):
        self.inputs, self.variables = {}, {"level": Variable()}

    def start(self, count, key, beliefs):
        return even_cloud(normals(key, count)[None], np.zeros(1), {})

    def move(self, cloud, step, key):
        noise = normals(key, len(cloud["log_weights"]))
        cloud["particles"] = cloud["particles"] + math.sqrt(0.1 * step.elapsed) * noise

    def weigh(self, cloud, step, key):
        added = stats.norm.logpdf(step.fresh[0][1], cloud["particles"][0], 2)
        cloud["log_weights"] = cloud["log_weights"] + added.astype(np.float32)

    def example(self):
        return Step(1.0, [("level", 0.0)])


@pytest.mark.parametrize("resample_below", [0.0, 0.05, 0.5, 1.0])
def test_agrees_with_kalman_however_rare_resampling_is(resample_below):
    unused = {"level": {"mean": 0, "sd": 1, "timescale": 1}}
    config = ParticleConfig(family="particle", particles=50_000, resample_below=resample_below, vitals=unused)
    estimator = ParticleFilter(config, RandomWalk())
    state, mean, variance = estimator.start(1), 0.0, 1.0
    for key, reading in enumerate(np.random.default_rng(0).normal(1, 2, 20)):
        state, _ = estimator.step(state, Step(0.5, key=2 * key))
        state, log_likelihood = estimator.step(state, Step(0.5, [("level", reading)], key=2 * key + 1))
        variance += 0.1
        assert log_likelihood == pytest.approx(
            stats.norm.logpdf(reading, mean, (variance + 4) ** 0.5), abs=0.03
        )
        gain = variance / (variance + 4)
        mean, variance = mean + gain * (reading - mean), (1 - gain) * variance
        belief = estimator.summarise(state)["beliefs"]["level"]
        assert (belief["mean"], belief["sd"]) == pytest.approx((mean, variance**0.5), abs=0.04)


def test_random_numbers_have_their_distribution_and_neighbouring_keys_are_unrelated():
    first, second = (normals(branch(key, 0), 200_000) for key in (7, 8))
    assert stats.kstest(first, "norm").pvalue > 0.001
    assert stats.kstest(uniforms(branch(7, 1), 200_000), "uniform").pvalue > 0.001
    correlations = np.corrcoef([first[1:], first[:-1], second[1:], second[:-1]])
    assert np.abs(correlations - np.eye(4)).max() < 0.01


def test_a_random_number_depends_on_its_place_and_not_on_how_many_are_drawn():
    np.testing.assert_allclose(normals(5, 1000)[:37], normals(5, 37), atol=1e-6)


def test_resampling_leaves_each_particle_its_share_rounded_up_or_down():
    weights = np.random.default_rng(1).dirichlet(np.full(300, 0.2))
    log_weights, total, ess = normalise((np.log(weights) - 50).astype(np.float32))
    assert (total, ess) == pytest.approx((-50, 1 / (weights**2).sum()), rel=1e-4)
    labels = np.arange(300, dtype=np.float32)[None]
    draws = [resample(labels, log_weights, 1000, branch(key, 0))[0][0] for key in range(200)]
    copies = np.array([np.bincount(drawn.astype(int), minlength=300) for drawn in draws])
    assert np.abs(copies - 1000 * weights).max() < 1.001
    assert np.abs(copies.mean(axis=0) - 1000 * weights).max() < 0.15


@pytest.mark.parametrize("far", [0.0, 1e4])
def test_quantiles_match_sorting_even_beside_a_distant_cluster(far):
    rng = np.random.default_rng(2)
    values = (rng.gamma(3, size=20_000) + far * (rng.random(20_000) < 0.02)).astype(np.float32)
    weights = rng.dirichlet(np.ones(20_000))
    table = describe(values[None], np.log(weights).astype(np.float32), np.zeros(1), np.array([False]))
    exact = np.quantile(values, [0.05, 0.5, 0.95], weights=weights, method="inverted_cdf")
    assert table[0, 2:] == pytest.approx(exact, abs=0.05)
    assert table[0, 0] == pytest.approx(weights @ values, rel=1e-4)
