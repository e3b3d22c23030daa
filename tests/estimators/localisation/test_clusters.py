import numpy as np
import pytest
from scipy import stats

from tracker.estimators.localisation.laser.clusters import (
    FREEDOM,
    LOG_PEAK,
    Clusters,
    draw,
    fit_clusters,
    gather,
)
from tracker.estimators.localisation.laser.scan_matching import climb, score_poses
from tracker.estimators.particle.noise import normals


def covariances(rng, count):
    roots = rng.normal(0, 0.1, (count, 3, 6))
    return roots @ roots.transpose(0, 2, 1)


@pytest.mark.parametrize("count", [1, 4, 7])
def test_a_score_is_the_sum_of_the_cells_in_which_the_beams_end(count):
    rng = np.random.default_rng(0)
    field, beams = rng.random((40, 50), np.float32), rng.uniform(-9, 9, (count, 4))
    poses = rng.uniform(0, 20, (3, 2500)).astype(np.float32)
    ends = 2 * (poses[0] + 1j * poses[1] + np.exp(1j * poses[2]) * (beams[:, :1] + 1j * beams[:, 1:2]))
    exact = field[ends.imag.clip(0, 39).astype(int), ends.real.clip(0, 49).astype(int)].sum(axis=0)
    assert np.isclose(score_poses(poses, beams, field, 0.5), exact).mean() > 0.995


def test_clusters_have_the_weighted_moments_of_their_particles_even_across_the_seam():
    rng = np.random.default_rng(1)
    clouds = [rng.normal(centre, 0.05, (300, 3)) for centre in ([5, 5, np.pi], [90, 5, 0])]
    weights = rng.dirichlet(np.ones(600)).reshape(2, -1)
    poses = np.array(np.vstack(clouds).T, np.float32, order="C")
    poses[2] = np.angle(np.exp(1j * poses[2]))
    leaders, groups = gather(poses, -np.arange(600, dtype=np.float32), 1.0, 0.8, 12)
    found = fit_clusters(poses, np.log(weights.ravel()).astype(np.float32), leaders, groups)
    for cloud, weight, mass, mean, covariance in zip(clouds, weights, *found, strict=True):
        assert mass == pytest.approx(weight.sum(), rel=1e-5)
        assert np.exp(1j * mean) == pytest.approx(np.exp(1j * weight @ cloud / weight.sum()), abs=1e-4)
        assert covariance == pytest.approx(np.cov(cloud.T, aweights=weight, ddof=0), abs=1e-6)


def test_draws_carry_the_ratio_of_a_t_prior_to_their_normal_proposal():
    rng, counts = np.random.default_rng(2), np.array([30, 0, 50])
    means, priors, proposals = rng.normal(0, 3, (3, 3)), covariances(rng, 3), covariances(rng, 3)
    roots, precisions = np.linalg.cholesky(proposals), np.linalg.inv(priors)
    clusters = Clusters(means + 0.1, means, precisions, LOG_PEAK + np.linalg.slogdet(precisions)[1] / 2)
    extra = np.linalg.slogdet(roots)[1] + 1.5 * np.log(2 * np.pi)
    poses, added = draw(normals(1, 240).reshape(3, -1), counts, clusters.poses, roots, extra)
    exact = [
        stats.multivariate_t(means[k], priors[k] * (FREEDOM - 2) / FREEDOM, FREEDOM).logpdf(pose)
        - stats.multivariate_normal(clusters.poses[k], proposals[k]).logpdf(pose)
        - np.log(counts[k])
        for k, pose in zip(np.repeat(range(3), counts), poses.T, strict=True)
    ]
    assert added + clusters.log_prior(poses, counts) == pytest.approx(exact, abs=1e-3)


def test_a_step_uphill_solves_the_normal_equations():
    rng = np.random.default_rng(3)
    poses, means, gradient = rng.normal(size=(5, 3)), rng.normal(size=(5, 3)), rng.normal(size=(5, 4))
    information, precisions = np.pad(covariances(rng, 5), ((0, 0), (0, 1), (0, 1))), covariances(rng, 5)
    pull = gradient[:, :3, None] + precisions @ (means - poses)[..., None]
    exact = poses + np.linalg.solve(information[:, :3, :3] + precisions, pull)[..., 0]
    assert climb(poses, gradient, information, means, precisions) == pytest.approx(exact)
