import math

import numpy as np
import pytest
from scipy import stats
from scipy.ndimage import map_coordinates

from tests.estimators.localisation.test_laser import ANGLES, HERE, room, save, scan
from tracker.estimators.localisation.laser.config import LaserConfig
from tracker.estimators.localisation.laser.integration import POINTS, WEIGHTS, integrate, invert
from tracker.estimators.localisation.laser.likelihood_field import LikelihoodField
from tracker.estimators.localisation.laser.occupancy_grid import read_occupancy_grid
from tracker.estimators.localisation.laser.scan_matching import (
    BeamModel,
    by_footprint,
    lay_beams,
    linearise,
    log_likelihoods,
    score_poses,
)
from tracker.estimators.localisation.laser.update import match_track

MODEL = BeamModel(resolution=0.05, sd=0.05, depth=0.03, floor=0.02)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """A field, the beams of a noisy scan, and its pose in the grid's frame."""
    site = save(tmp_path_factory.mktemp("map"), room())
    field = LikelihoodField(read_occupancy_grid(site), LaserConfig())
    ranges = scan(site, HERE)["ranges"] + np.random.default_rng(0).normal(0, 0.02, len(ANGLES))
    beams = lay_beams(np.array([ANGLES, ranges]), np.zeros(3), 0.0)
    return field, beams, field.enter(np.array([HERE]), np.zeros((1, 3, 3)))[0][0]


def exact(field, beams, poses):
    """The mean log-likelihood of the beams at `poses` (n, 3), by SciPy's interpolation and its t."""
    ends = (
        poses[:, :1] + 1j * poses[:, 1:2] + np.exp(1j * poses[:, 2:]) * (beams[:, 0] + 1j * beams[:, 1])
    ) / 0.05
    distances = map_coordinates(field.distances, [ends.imag - 0.5, ends.real - 0.5], float, 1, "nearest")
    gaps = distances - distances.clip(-MODEL.depth, 0)
    hits = stats.t.pdf(gaps / MODEL.sd, 3) / stats.t.pdf(0, 3)
    return np.log(MODEL.floor + (1 - MODEL.floor) * hits).mean(axis=1)


@pytest.mark.parametrize("count", [1, 4, 7])
def test_a_score_is_the_sum_of_the_cells_in_which_the_beams_end(count):
    rng = np.random.default_rng(0)
    field, beams = rng.random((40, 50), np.float32), rng.uniform(-9, 9, (count, 4))
    poses = rng.uniform(0, 20, (3, 2500)).astype(np.float32)
    ends = 2 * (poses[0] + 1j * poses[1] + np.exp(1j * poses[2]) * (beams[:, :1] + 1j * beams[:, 1:2]))
    total = field[ends.imag.clip(0, 39).astype(int), ends.real.clip(0, 49).astype(int)].sum(axis=0)
    assert np.isclose(score_poses(poses, beams, field, 0.5), total).mean() > 0.995


def test_the_likelihood_and_its_gradient_are_those_of_a_t_on_the_interpolated_field(scene):
    field, beams, pose = scene
    poses = pose + np.random.default_rng(1).normal(0, 1, (60, 3)) * np.geomspace(0.01, 100, 60)[:, None]
    assert log_likelihoods(poses, beams, field.distances, MODEL) == pytest.approx(
        exact(field, beams, poses), abs=1e-3
    )
    steps = 1e-7 * np.eye(3)
    slopes = (exact(field, beams, poses[5] + steps) - exact(field, beams, poses[5] - steps)) / 2e-7
    assert linearise(poses[5], beams, field.distances, MODEL)[0][:3] == pytest.approx(slopes, rel=1e-3)


@pytest.mark.parametrize("worth", [1.0, 20.0])
def test_a_peak_has_the_mass_and_moments_of_brute_force_integration(scene, worth):
    field, beams, pose = scene
    mean, prior = (
        pose + np.array([0.04, -0.03, 0.01]),
        np.array([[4, 1, 0], [1, 3, 0.5], [0, 0.5, 0.5]]) * 1e-3,
    )
    proposal = stats.multivariate_t(pose, prior / worth**0.5, 4, seed=0)
    drawn = proposal.rvs(10_000)
    weights = np.exp(worth * exact(field, beams, drawn) - proposal.logpdf(drawn))
    weights *= stats.multivariate_normal(mean, prior).pdf(drawn)
    covariance = np.cov(drawn.T, aweights=weights)
    (found,), (spread,), (mass,) = integrate(
        mean[None], mean[None], prior[None], worth, 0.25, beams, field.distances, MODEL
    )
    assert (abs(found - weights @ drawn / weights.sum()) < 0.15 * np.sqrt(np.diag(covariance))).all()
    assert np.diag(spread) == pytest.approx(np.diag(covariance), rel=0.25)
    assert mass == pytest.approx(math.log(weights.mean()), abs=0.15)


def test_a_scan_that_says_nothing_leaves_a_gaussian_as_it_was(scene):
    field, beams, pose = scene
    assert WEIGHTS.sum() == pytest.approx(1) and np.allclose(POINTS.T * WEIGHTS @ POINTS, np.eye(3))
    prior = np.array([[[4, 1, 0], [1, 3, 0.5], [0, 0.5, 0.5]]]) * 1e-2
    found, spread, mass = integrate(pose[None], pose[None], prior, 0.0, 0.25, beams, field.distances, MODEL)
    assert found[0] == pytest.approx(pose) and spread == pytest.approx(prior) and mass == pytest.approx(0)
    assert invert(prior[0])[0] == pytest.approx(np.linalg.inv(prior[0]))


def test_rays_tell_a_beam_that_falls_short_from_one_that_passes_a_wall(scene):
    field, beams, pose = scene
    for scale, expected in [(1, (0, 0)), (0.6, (1, 0)), (1.5, (1, 1))]:
        assert field.cast_rays(pose[None], scale * beams, MODEL)[0] == pytest.approx(expected, abs=0.12)


def test_beams_count_by_their_length_up_to_a_limit():
    lengths = np.repeat([0.5, 2.0, 4.0, 30.0], 200)
    chosen = by_footprint(lay_beams(np.array([0 * lengths, lengths]), np.zeros(3), 0.0))
    assert np.unique(chosen[:, 0], return_counts=True)[1] / len(chosen) == pytest.approx(
        np.array([0.5, 2, 4, 4]) / 10.5, abs=0.005
    )


def test_a_scan_alone_gives_a_pose_and_no_information_along_a_corridor(tmp_path):
    shades = np.zeros((50, 1200), np.uint8)
    shades[1:-1] = 254
    site, config = save(tmp_path, shades, origin=(100, 0, math.pi / 2)), LaserConfig()
    field, ranges = (
        LikelihoodField(read_occupancy_grid(site), config),
        np.array(scan(site, (30, 1, 0.2))["ranges"]),
    )
    scans = [((0.0, 0.0, 0.0), [ANGLES[ranges < 12].tolist(), ranges[ranges < 12].tolist()])]
    truth = np.array([99, 30, 0.2 + math.pi / 2 + math.tau])
    pose, information = match_track(truth + 0.1, 0.01 * np.eye(3), {}, field, config, scans)
    assert pose[::2] == pytest.approx(truth[::2], abs=0.02) and information[1, 1] < 1e-3 * information[0, 0]
