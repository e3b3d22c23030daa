"""The product of a Gaussian over the pose and a scan's likelihood: its peak, its mass and its moments.

Gauss-Newton steps find the peak. The curvature there overstates what a scan says, most of all along a
corridor whose walls are drawn jagged. So it only places a fixed set of points, which are weighed by the
likelihood itself (adaptive importance sampling). The set's own moments are exact, so a scan that says
nothing leaves the Gaussian as it was, however often it comes. Frames are those of `scan_matching`.
"""

import math

import numpy as np

from tracker.estimators.localisation.laser.scan_matching import BeamModel, linearise, log_likelihoods
from tracker.numerics.simd import strict
from tracker.numerics.types import Floats, Singles

MAX_STEPS = 10
MAX_ROUNDS = 3


def _quadrature() -> tuple[Floats, Floats]:
    """Points (n, 3) and weights for a standard normal: its mean, and three shells of opposite pairs."""
    golden = (1 + math.sqrt(5)) / 2
    icosahedron = np.array([np.roll([0, 1, sign * golden], k) for k in range(3) for sign in (1, -1)])
    icosahedron /= math.hypot(1, golden)
    half = np.vstack([1.2 * icosahedron, 2.2 * icosahedron[:, ::-1], 3.4 * icosahedron])
    points = np.vstack([np.zeros(3), half, -half])
    weights = np.r_[0.08, np.tile(np.repeat([0.53, 0.355, 0.035], 6), 2) / 12]
    return points / math.sqrt(weights @ points[:, 0] ** 2), weights


POINTS, WEIGHTS = _quadrature()


@strict
def cholesky(matrix: Floats) -> Floats:
    """The Cholesky factor of a (3, 3) matrix, kept positive where rounding would spoil it."""
    root = np.zeros((3, 3))
    for a in range(3):
        for b in range(a + 1):
            rest = matrix[a, b]
            for c in range(b):
                rest -= root[a, c] * root[b, c]
            root[a, b] = rest / root[b, b] if b < a else math.sqrt(max(rest, 1e-12 * matrix[a, a], 1e-18))
    return root


@strict
def invert(matrix: Floats) -> tuple[Floats, float]:
    """The inverse of a positive definite (3, 3) matrix, and the root of its determinant."""
    root, lower, inverse = cholesky(matrix), np.zeros((3, 3)), np.zeros((3, 3))
    for a in range(3):
        lower[a, a] = 1 / root[a, a]
        for b in range(a):
            for c in range(b, a):
                lower[a, b] -= root[a, c] * lower[c, b] / root[a, a]
        for b in range(3):
            for c in range(3):
                inverse[b, c] += lower[a, b] * lower[a, c]
    return inverse, root[0, 0] * root[1, 1] * root[2, 2]


@strict
def squared_distance(pose: Floats, mean: Floats, precision: Floats) -> float:
    """Mahalanobis's. The headings must be within half a turn as they are written."""
    total = 0.0
    for a in range(3):
        for b in range(3):
            total += (pose[a] - mean[a]) * precision[a, b] * (pose[b] - mean[b])
    return total


@strict
def _climb(
    pose: Floats,
    mean: Floats,
    precision: Floats,
    worth: float,
    blur: float,
    beams: Floats,
    distances: Singles,
    model: BeamModel,
) -> Floats:
    """Moves `pose` to the peak, on a field whose `blur` fades, and returns the covariance that it implies."""
    system = np.empty((3, 3))
    for _ in range(MAX_STEPS):
        blurred = BeamModel(model.resolution, max(model.sd, blur), model.depth, model.floor)
        gradient, information = linearise(pose, beams, distances, blurred)
        for a in range(3):
            gradient[a] *= worth
            for b in range(3):
                system[a, b] = worth * information[a, b] + precision[a, b]
                gradient[a] += precision[a, b] * (mean[b] - pose[b])
        covariance, gain = invert(system)[0], 0.0
        for a in range(3):
            for b in range(3):
                pose[a] += covariance[a, b] * gradient[b]
                gain += gradient[a] * covariance[a, b] * gradient[b]
        if blur <= model.sd and gain < 0.05:
            break
        blur *= 0.5 if gain < 1 else 0.75
    for a in range(3):
        for b in range(3):
            # Reweighted least squares gives about twice the curvature of a heavy-tailed likelihood.
            system[a, b] = (system[a, b] + precision[a, b]) / 2
    return invert(system)[0]


@strict
def climb_each(
    starts: Floats, beams: Floats, distances: Singles, model: BeamModel, blur: float
) -> tuple[Floats, Floats]:
    """The peak of the likelihood near each of `starts` (n, 3), and its mean log over the beams there."""
    poses, loose = starts.copy(), np.zeros((3, 3))
    loose[0, 0] = loose[1, 1] = loose[2, 2] = 1.0
    for i in range(len(poses)):
        _climb(poses[i], starts[i], loose, 10.0, blur, beams, distances, model)
    return poses, log_likelihoods(poses, beams, distances, model)


@strict
def _match_moments(points: Floats, weights: Floats, pose: Floats, covariance: Floats) -> float:
    """Moves `pose` and `covariance` to the points' moments, and returns how far: 1 is a great deal."""
    precision, change = invert(covariance)[0], 0.0
    before, effective = pose.copy(), 0.0
    for i in range(len(points)):
        effective += weights[i] ** 2
        for a in range(3):
            pose[a] += weights[i] * (points[i, a] - before[a])
    for a in range(3):
        for b in range(3):
            moment = 0.0
            for i in range(len(points)):
                moment += weights[i] * (points[i, a] - pose[a]) * (points[i, b] - pose[b])
            # When a few points have all the weight, their spread says little.
            moment = (1 - 0.7 * effective) * (moment - covariance[a, b])
            covariance[a, b] += moment
            change += moment * precision[a, b]
    return abs(change) + squared_distance(pose, before, precision)


@strict
def integrate(
    starts: Floats,
    means: Floats,
    priors: Floats,
    worth: float,
    blur: float,
    beams: Floats,
    distances: Singles,
    model: BeamModel,
) -> tuple[Floats, Floats, Floats]:
    """The mean (n, 3), covariance (n, 3, 3) and log mass (n,) of the peak that is uphill from each start.

    `means` and `priors` give the Gaussians, and the scan counts as `worth` independent beams. The climb
    begins on a field blurred by the Gaussian's own spread, up to `blur`.
    """
    poses, covariances, masses = starts.copy(), np.empty(priors.shape), np.empty(len(starts))
    points, weights, reach = np.empty(POINTS.shape), np.empty(len(POINTS)), 0.0
    for beam in range(len(beams)):
        reach += math.hypot(beams[beam, 0], beams[beam, 1]) / len(beams)
    for k in range(len(poses)):
        pose, prior = poses[k], priors[k]
        precision, volume = invert(prior)
        spread = math.sqrt(prior[0, 0] + prior[1, 1] + prior[2, 2] * reach**2)
        covariance = _climb(pose, means[k], precision, worth, min(blur, spread), beams, distances, model)
        for _ in range(MAX_ROUNDS):
            root, top, total = cholesky(covariance), -np.inf, 0.0
            for i in range(len(points)):
                weights[i] = 0.0
                for a in range(3):
                    weights[i] += POINTS[i, a] ** 2 / 2
                    points[i, a] = pose[a]
                    for b in range(a + 1):
                        points[i, a] += root[a, b] * POINTS[i, b]
                weights[i] -= squared_distance(points[i], means[k], precision) / 2
            fits = log_likelihoods(points, beams, distances, model)
            for i in range(len(points)):
                weights[i] += worth * fits[i]
                top = max(top, weights[i])
            for i in range(len(points)):
                weights[i] = WEIGHTS[i] * math.exp(weights[i] - top)
                total += weights[i]
            for i in range(len(points)):
                weights[i] /= total
            masses[k] = top + math.log(total * root[0, 0] * root[1, 1] * root[2, 2] / volume)
            if _match_moments(points, weights, pose, covariance) < 0.5:
                break
        for a in range(3):
            for b in range(3):
                covariances[k, a, b] = covariance[a, b]
    return poses, covariances, masses


@strict
def restrain(
    poses: Floats,
    covariances: Floats,
    means: Floats,
    priors: Floats,
    least: float,
    beams: Floats,
    distances: Singles,
    model: BeamModel,
) -> None:
    """Takes back, in place, part of what the scan said of each pose in the direction that it sees worst.

    Along a corridor the few beams that say anything meet the same flaws of the map in scan after scan,
    and would drag the robot. So that marginal keeps only a share of the scan's information: as much as
    the direction is seen beside the best one, and at `least` this.
    """
    link = np.empty(3)
    for k in range(len(poses)):
        pose, after, before = poses[k], covariances[k], priors[k]
        seen = linearise(pose, beams, distances, model)[1]
        excess, cross = seen[0, 0] - seen[1, 1], 2 * seen[0, 1]
        contrast = math.hypot(excess, cross) / (seen[0, 0] + seen[1, 1] + 1e-9)
        kept, angle = max(((1 - contrast) / (1 + contrast)) ** 2, least), math.atan2(cross, excess) / 2
        x, y = -math.sin(angle), math.cos(angle)
        for a in range(3):
            link[a] = after[a, 0] * x + after[a, 1] * y
        narrow = link[0] * x + link[1] * y
        wide = before[0, 0] * x * x + 2 * before[0, 1] * x * y + before[1, 1] * y * y + 1e-18
        variance = 1 / (kept / narrow + (1 - kept) / wide)
        back = ((means[k, 0] - pose[0]) * x + (means[k, 1] - pose[1]) * y) * (1 - kept) * variance / wide
        for a in range(3):
            pose[a] += link[a] / narrow * back
            for b in range(3):
                after[a, b] += link[a] * link[b] * (variance - narrow) / narrow**2


@strict
def blunt(covariances: Floats, beams: Floats, least: float) -> None:
    """Widens each covariance, in place, wherever it fixes the beams' ends to better than `least` metres."""
    reach = 1.0
    for beam in range(len(beams)):
        reach += (beams[beam, 0] ** 2 + beams[beam, 1] ** 2) / len(beams)
    for covariance in covariances:
        for a in range(3):
            # One over the precision is the variance of this coordinate, given the others.
            floor = least**2 / (reach if a == 2 else 1.0)
            covariance[a, a] += max(floor - 1 / invert(covariance)[0][a, a], 0.0)
