"""A zone's geometry and chances, against SciPy's normal distribution and a plain ray cast."""

import json
import math

import numpy as np
import pytest
from pydantic import ValidationError
from scipy.stats import multivariate_normal, norm

from tracker.config.model import EventConfig
from tracker.errors import Invalid
from tracker.estimators import Step
from tracker.models.axes import LINE
from tracker.models.passage.paths import PATHS
from tracker.models.zones.passage import zone_passage
from tracker.models.zones.positions import Positions, evenly_weighted
from tracker.models.zones.zone import Zone

PLANE, EARTH = dict.fromkeys(["x", "y"], LINE), dict.fromkeys(["lat", "lon"], LINE)


def box(west, south, east, north):
    return [[west, south], [east, south], [east, north], [west, north]]


def feature(name, *rings):
    geometry = {"type": "Polygon", "coordinates": list(rings)}
    return {"type": "Feature", "properties": {"name": name}, "geometry": geometry}


def collection(*features):
    return {"type": "FeatureCollection", "features": list(features)}


def zone(area, axes=PLANE, side="inside", **more):
    return Zone(EventConfig.model_validate({side: area, **more}), axes, ())


def normal(mean, covariance):
    return Positions(np.ones(1), np.array(mean, float)[:, None], np.array([covariance], float))


def ray_cast(ring, points):
    (x, y), inside = points, False
    for (ax, ay), (bx, by) in zip(ring, np.roll(ring, 1, axis=0), strict=True):
        if ay != by:
            inside ^= ((ay > y) != (by > y)) & (x < ax + (y - ay) * (bx - ax) / (by - ay))
    return inside


def star(random, corners, centre=(0, 0)):
    angles = (np.arange(corners) + random.uniform(0, 0.9, corners)) * math.tau / corners
    return (random.uniform(0.5, 3, corners) * [np.cos(angles), np.sin(angles)]).T + centre


@pytest.mark.parametrize("origin", [(0, 0), (684_000, 9_870_000)])
@pytest.mark.parametrize("mean", [(1, 0.5), (0, 0), (3, 2), (0, 1), (1.5, 2), (-2, 0), (4, 3), (1e-9, 1)])
def test_a_normals_chance_of_a_rectangle_is_exact_even_on_its_edges_and_corners(mean, origin):
    covariance = [[1.5, -0.7], [-0.7, 0.5]]
    exact = multivariate_normal(mean, covariance, seed=0).cdf([3, 2], lower_limit=[0, 0])
    corners, belief = np.add(box(0, 0, 3, 2), origin).tolist(), normal(np.add(mean, origin), covariance)
    for ring in (corners, corners[::-1], [*corners, corners[0]]):
        assert zone(ring).chance(belief) == pytest.approx(exact, abs=1e-5)
    assert zone(corners, side="outside").chance(belief) == pytest.approx(1 - exact, abs=1e-5)


@pytest.mark.parametrize("sds", [0.001, 0.5, 1.9, 2.1, 6, 12, 30])
def test_small_chances_keep_their_digits_on_either_side(sds):
    square, tail = box(0, -100, 200, 100), pytest.approx(norm.sf(sds), rel=1e-7, abs=0)
    assert zone(square).chance(normal([-sds, 0], np.eye(2))) == tail
    assert zone(square, side="outside").chance(normal([sds, 0], np.eye(2))) == tail


def test_a_belief_on_a_line_or_a_point_has_its_chance():
    square = zone(box(0, 0, 1, 1))
    assert square.chance(normal([0, 0], np.ones((2, 2)))) == pytest.approx(norm.cdf(1) - 0.5, abs=1e-5)
    assert square.chance(normal([0, 0.5], [[1, 0], [0, 0]])) == pytest.approx(norm.cdf(1) - 0.5)
    assert square.chance(normal([0.5, 0.5], np.zeros((2, 2)))) == pytest.approx(1)


@pytest.mark.parametrize("corners", [5, 150])
def test_overlapping_features_with_holes_count_once(corners):
    random = np.random.default_rng(corners)
    first, second, hole = star(random, corners), star(random, corners, (2, 1)), star(random, 7) / 10
    area = zone(collection(feature("a", first.tolist(), hole.tolist()), feature("b", second[::-1].tolist())))
    points = random.multivariate_normal([0.3, 0], covariance := [[2, 1], [1, 1]], 100_000).T
    inside = ray_cast(first, points) & ~ray_cast(hole, points) | ray_cast(second, points)
    assert np.mean(area.holds(points) != inside) < 5e-4
    assert area.chance(normal([0.3, 0], covariance)) == pytest.approx(inside.mean(), abs=0.005)


def test_samples_are_never_certain_and_leave_next_to_nothing_far_away():
    cloud = evenly_weighted(np.random.default_rng(0).standard_normal((2, 200)))
    assert 1e-6 < zone(box(4, -9, 9, 9)).chance(cloud) < 1e-3
    assert 1e-6 < 1 - zone(box(-5, -5, 5, 5)).chance(cloud) < 1e-3
    assert 0 < zone(box(400, -9, 900, 9)).chance(cloud) < 1e-100


@pytest.mark.parametrize(
    "area",
    [
        box(179, -1, -179, 1),
        box(179, -1, 181, 1),
        [[179, -1], [180, -1], [-180, -1], [-179, -1], [-179, 1], [-180, 1], [180, 1], [179, 1]],
        {"type": "MultiPolygon", "coordinates": [[box(179, -1, 180, 1)], [box(-180, -1, -179, 1)]]},
        [{"lat": lat, "lon": lon} for lon, lat in box(-179, -1, 179, 1)],
    ],
)
def test_a_zone_may_lie_across_the_antimeridian(area):
    area = zone(area, EARTH)
    assert area.holds(np.array([[179.5, -179.5, 180, -180, 0, 178], [0] * 6])).tolist() == [1, 1, 1, 1, 0, 0]
    exact = norm.cdf(0.5) - norm.cdf(-1.5)
    assert area.chance(normal([-179.5, 0], [[1, 0], [0, 1e-4]])) == pytest.approx(exact, abs=1e-6)
    assert area.high[0] - area.low[0] == pytest.approx(2)


def test_a_belt_or_a_cap_has_no_edge_at_the_antimeridian():
    for area in (box(-180, 60, 180, 90), [[-180, 60], [-60, 60], [60, 60], [180, 60], [180, 90], [-180, 90]]):
        assert zone(area, EARTH).chance(normal([180, 70], np.eye(2))) == pytest.approx(1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_gives_its_named_features(tmp_path, encoding):
    gate = {
        "type": "Feature",
        "id": 7,
        "properties": None,
        "geometry": {"type": "Point", "coordinates": [0, 0]},
    }
    data = collection(feature("Küche", box(0, 0, 1, 1)), feature("hall", box(5, 0, 6, 1)), gate)
    (path := tmp_path / "zones.geojson").write_text(json.dumps(data, ensure_ascii=False), encoding)
    points = np.array([[0.5, 5.5], [0.5, 0.5]])
    assert zone(path).holds(points).tolist() == [1, 1]
    assert "leaves out 1 " in zone(path).describe()
    assert zone(path, feature="Ku\u0308che").holds(points).tolist() == [1, 0]
    for name, message in (("hal", "did you mean 'hall'"), ("7", "no Polygon")):
        with pytest.raises(ValidationError, match=message):
            zone(path, feature=name)


@pytest.mark.parametrize(
    ("area", "axes", "message"),
    [
        ([[0, 0], [2, 2], [2, 0], [0, 2]], PLANE, r"crosses itself at \[1, 1\]"),
        (collection(feature("bay", [[0, 0], [1, 1], [0, 0]])), PLANE, "feature 'bay': a ring needs"),
        ([[0, 0], [0.1, 0.1], [0.3, 0.3]], PLANE, "on one line"),
        ([], PLANE, "three different corners"),
        ([box(0, 0, 1, 1), box(2, 2, 3, 3)], PLANE, "hole lies outside"),
        ([box(1, 1, 2, 2), box(0, 0, 3, 3)], PLANE, "outer ring comes first"),
        ([[0, 0], [1, "nan"], [1, 0]], PLANE, "two finite numbers"),
        ([0, 0, 1, 1], PLANE, "two finite numbers"),
        ({"type": "LineString", "coordinates": box(0, 0, 1, 1)}, PLANE, "no inside"),
        ({"type": "Circle"}, PLANE, "unknown type 'Circle'"),
        ([[0, 0]] * 50_001, PLANE, "at most 50,000 corners"),
        (box(37, -122, 38, -121), EARTH, "seem swapped"),
        (box(684_000, 5e6, 685_000, 6e6), EARTH, "WGS 84"),
        ([[0, 80], [120, 81], [-120, 82]], EARTH, "round the Earth"),
        (box(0, 0, 1, 1), {"level": LINE}, "name its two variables"),
    ],
)
def test_a_faulty_zone_is_refused_by_name(area, axes, message):
    with pytest.raises((Invalid, ValidationError), match=message):
        zone(area, axes)


def walk(velocity, noise, start=(0, 0)):
    def trace(seconds):
        kicks = noise @ np.random.default_rng(0).standard_normal((len(seconds), 2, PATHS))
        kicks *= np.sqrt(np.diff(seconds, prepend=0))[:, None, None]
        return kicks.cumsum(axis=0) + (np.outer(seconds, velocity) + start)[..., None]

    return trace


def passage(area, trace):
    return zone_passage(area, trace, [Step(1.0, ts=1.0)], 0.0)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_path_through_a_thin_zone_counts_and_is_timed(noise):
    curve = passage(zone(box(40, -5, 40.001, 5)), walk([100, 0], noise * np.eye(2)))
    assert (curve.chance, curve.quantile(0.5)) == pytest.approx((1, 0.4), abs=0.001)
    assert 0 < passage(zone(box(40, 1, 41, 5)), walk([100, 0], noise * np.eye(2))).chance < 0.001


def test_a_random_walk_meets_a_wall_as_the_reflection_principle_says():
    wall, root = zone([[60, -59], [60, 60], [-59, 60]]), np.linalg.cholesky([[1, -0.8], [-0.8, 1]])
    exact = 2 * norm.sf(1 / math.sqrt(0.4))  # Of x + y reaching 1.
    assert passage(wall, walk([0, 0], root)).chance == pytest.approx(exact, abs=0.025)


def test_a_path_does_not_leave_a_zone_at_a_seam_or_the_antimeridian():
    rooms = collection(feature("a", box(-1, -1, 0.5, 1)), feature("b", box(0.5001, -1, 2, 1)))
    assert passage(zone(rooms, side="outside"), walk([1, 0], np.eye(2) / 100)).chance < 0.001
    east = walk([1, 0], np.eye(2) / 100, (179.5, 0))

    def wrapped(seconds):
        return (east(seconds) + 180) % 360 - 180

    assert passage(zone(box(179, -1, -179, 1), EARTH, "outside"), wrapped).chance < 0.001
    assert passage(zone(box(-1, -1, 1, 1), EARTH), wrapped).chance < 0.001
    assert passage(zone(box(-179.9, -1, -179.8, 1), EARTH), wrapped).chance > 0.999
