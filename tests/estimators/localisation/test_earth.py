"""Latitude and longitude in and out."""

import math

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

from tests.estimators.localisation.rig import follow, is_suspect, planned
from tracker.engine import load_config
from tracker.engine.tabulation import Tabulation
from tracker.estimators import build_estimator
from tracker.estimators.checks import check_estimator
from tracker.estimators.localisation.earth import to_globe, to_plane

PLACES = [(51.04, 13.79), (-33.9, 151.2), (0.001, 179.999), (78.2, -15.6), (89.998, 10.0), (-89.99, -170.0)]


@pytest.fixture(scope="module")
def vehicle():
    return load_config("vehicle").models["vehicle"]


def centred(lat, lon):
    """Earth-centred coordinates on WGS 84."""
    lat, lon, squared = math.radians(lat), math.radians(lon), 6.69437999014e-3
    normal = 6_378_137 / math.sqrt(1 - squared * math.sin(lat) ** 2)
    return normal * np.array(
        [math.cos(lat) * math.cos(lon), math.cos(lat) * math.sin(lon), (1 - squared) * math.sin(lat)]
    )


def apart(beliefs, place):
    return math.dist(centred(beliefs["lat"]["mean"], beliefs["lon"]["mean"]), centred(*place))


def gps(place, **more):
    return {"gps": {"lat": place[0], "lon": place[1], **more}}


@pytest.mark.parametrize("origin", PLACES)
def test_the_plane_has_the_metres_of_the_ellipsoid_and_an_inverse(origin):
    for x, y in ((600, 800), (-1000, 0), (0.01, -0.02)):
        place = to_globe(*origin, x, y)
        assert math.dist(centred(*origin), centred(*place)) == pytest.approx(
            math.hypot(x, y), rel=2e-6, abs=1e-6
        )
        assert to_plane(*origin, *place) == pytest.approx((x, y), abs=1e-6)
    assert to_globe(*origin, *to_plane(*origin, -20, 33)) == pytest.approx((-20, 33))


@pytest.mark.parametrize("origin", PLACES)
@pytest.mark.parametrize("wheels", [{}, {"v": 30.0, "omega": 0.0}], ids=["fixes alone", "with wheels"])
def test_a_drive_is_followed_anywhere_even_over_a_pole_or_the_antimeridian(vehicle, origin, wheels):
    places = [to_globe(*origin, 18.0 * t, 24.0 * t) for t in range(120)]
    states = follow(vehicle, [(t, gps(place, accuracy=3) | wheels) for t, place in enumerate(places)])
    beliefs = [vehicle.summarise(state)["beliefs"] for state in states]
    assert max(map(apart, beliefs[10:], places[10:])) < 1 and not is_suspect(vehicle, states[-1])
    east, north = to_plane(*places[-1], *places[-2])
    assert beliefs[-1]["heading"]["mean"] == pytest.approx(
        math.degrees(math.atan2(-east, -north)) % 360, abs=1
    )
    assert (
        beliefs[-1]["speed"]["mean"] == pytest.approx(30, abs=0.3)
        and -180 <= beliefs[-1]["lon"]["mean"] <= 180
    )


def test_a_gyros_bias_and_a_wheels_scale_are_learned_and_carry_it_through_an_outage(vehicle):
    random, place, heading, readings, places = np.random.default_rng(0), 0j, 1.0, [], []
    for tick in range(1200):
        speed, turning = 8 + 3 * math.sin(tick / 50), 0.1 * math.sin(tick / 37)
        places.append(to_globe(*PLACES[0], place.real, place.imag))
        readings.append((tick / 5, {"v": speed / 1.08, "omega": turning + 0.015}))
        if tick % 5 == 0 and tick < 1100:
            noisy = place + complex(*random.normal(0, 2, 2))
            readings[-1][1].update(gps(to_globe(*PLACES[0], noisy.real, noisy.imag), accuracy=2))
        place, heading = place + speed / 5 * np.exp(1j * (heading + turning / 10)), heading + turning / 5
    # Left as they are, the two errors would come to 27 m.
    assert apart(vehicle.summarise(follow(vehicle, readings)[-1])["beliefs"], places[-1]) < 5


def wandering(count):
    """The errors of a receiver whose accuracy is 3 m, at each second."""
    return lfilter([0.6], [1, -0.98], np.random.default_rng(0).standard_normal((count, 2)), axis=0)


def metres_unsure(model, state):
    return math.sqrt(model.summarise(state)["covariance"][0][0])


@pytest.mark.parametrize(
    ("more", "rate", "particles"),
    [({"v": 0.0, "omega": 0.0}, 1, 1000), ({}, 5, 1000), ({}, 1, 10)],
    ids=["parked", "polled faster than it fixes", "few particles"],
)
def test_a_receivers_wandering_error_is_not_averaged_away(more, rate, particles):
    model = build_estimator(
        {"family": "particle", "robot": {}, "inputs": {"gps": {}}, "particles": particles}
    )
    places = [to_globe(*PLACES[0], x + 10 * t * (not more), y) for t, (x, y) in enumerate(wandering(100))]
    readings = [(k / rate, gps(places[k // rate], accuracy=3) | more) for k in range(100 * rate)]
    assert min(metres_unsure(model, state) for state in follow(model, readings)[30 * rate :]) > 2.5


def test_a_frozen_receiver_is_suspect_and_the_wheels_carry_on(vehicle):
    places = [to_globe(*PLACES[0], 10 * t, 0) for t in range(70)]
    readings = [(t, gps(places[min(t, 40)], accuracy=3) | {"v": 10, "omega": 0}) for t in range(70)]
    summary = vehicle.summarise(follow(vehicle, readings)[-1])
    assert "keeps repeating" in summary["health"]["suspect"]["filter"]
    assert apart(summary["beliefs"], places[-1]) < 30


@pytest.mark.parametrize(
    "wheels", [{"v": 36, "omega": 0.1}, {"v": 10, "omega": -0.1}], ids=["km/h", "clockwise"]
)
def test_wheels_in_the_wrong_unit_or_sign_are_suspect(vehicle, wheels):
    place, heading, readings = 0j, 0.0, []
    for t in range(120):
        side = 1 if t % 30 < 15 else -1
        fix = gps(to_globe(*PLACES[0], place.real, place.imag), accuracy=3)
        readings.append((t, fix | wheels | {"omega": side * wheels["omega"]}))
        place, heading = place + 10 * np.exp(1j * (heading + side / 20)), heading + side / 10
    assert "units and sign" in vehicle.summarise(follow(vehicle, readings)[-1])["health"]["suspect"]["filter"]


def test_a_fix_on_another_continent_is_an_outlier_until_it_lasts(vehicle):
    places = [PLACES[0]] * 20 + [PLACES[1]] + [PLACES[0]] * 10 + [PLACES[1]] * 6
    readings = [(t, gps(place)) for t, place in enumerate(places)]
    states = follow(vehicle, readings)
    assert max(apart(vehicle.summarise(state)["beliefs"], PLACES[0]) for state in states[:31]) < 1
    assert apart(vehicle.summarise(states[-1])["beliefs"], PLACES[1]) < 1 and is_suspect(vehicle, states[-1])
    smoothed = vehicle.smooth(planned(vehicle, readings))
    assert max(apart(beliefs, PLACES[0]) for beliefs in smoothed[:31]) < 1


def test_a_phone_that_reports_every_few_minutes_is_where_it_last_said(vehicle):
    ways = [(0, 0)] * 6 + [(900, 100), (4000, 2500), (9000, 9000)] + [(9100, 9000)] * 3
    places = [to_globe(*PLACES[0], *way) for way in ways]
    states = follow(vehicle, [(300 * t, gps(place, accuracy=15)) for t, place in enumerate(places)])
    for state, place in zip(states, places, strict=True):
        assert apart(vehicle.summarise(state)["beliefs"], place) < 30


@pytest.mark.parametrize(
    ("raw", "parsed"),
    [
        (
            {"latitude": 1, "longitude": 2, "position_covariance": [4, 0, 0, 0, 9, 0, 0, 0, 1]},
            [1, 2, 4, 0, 9],
        ),
        (
            {"latitude": 1, "longitude": 2, "position_covariance": [0] * 9, "position_covariance_type": 0},
            [1, 2],
        ),
        ({"lat": 1, "lng": 2, "speed": 3, "course": 0, "accuracy": 5}, [1, 2, 0, 3, 25, 0, 25]),
        ({"lat": 1, "lon": 2, "speed": -1, "course": -1, "accuracy": 0}, [1, 2]),
        ({"latitude": 1, "longitude": 2, "status": {"status": -1}}, []),
        ({"lat": 0, "lon": 0}, []),
        ({"lat": math.nan, "lon": math.nan}, []),
    ],
)
def test_fixes_are_read_as_receivers_send_them(vehicle, raw, parsed):
    assert [each for each in vehicle.inputs["gps"].parse(raw) or () if each < 1e9] == pytest.approx(parsed)


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        ({"lat": 151.2, "lon": -33.9}, r"lat \(in degrees\)"),
        ({"x": 1, "y": 2}, "needs lat and lon"),
        ({"lat": 1, "lon": 2, "covariance": [1, 2, 3]}, "4, 9 or 36 numbers"),
        ({"lat": 1, "lon": 2, "covariance": [1, 5, 5, 1]}, "is no covariance"),
    ],
)
def test_bad_fixes_are_refused_by_cause(vehicle, raw, cause):
    with pytest.raises(ValueError, match=cause):
        vehicle.inputs["gps"].parse(raw)


def test_a_model_on_the_earth_has_no_map(build):
    with pytest.raises(ValueError, match="can have no map, landmarks or fix"):
        build(inputs={"gps": {}})


def test_a_table_of_latitudes_and_longitudes_is_read_as_fixes(tmp_path):
    rows = "".join(f"{1_772_442_900 + t};{51 + t / 1e4};13;4\n" for t in range(20))
    (tmp_path / "track.csv").write_text("Time;Latitude;Longitude;Accuracy\n" + rows)
    Tabulation(load_config("vehicle")).write(tmp_path / "track.csv", tmp_path / "out.csv")
    last = pl.read_csv(tmp_path / "out.csv").row(-1, named=True)
    assert (last["lat.mean"], last["lon.mean"]) == pytest.approx((51.0019, 13), abs=1e-5)
    assert last["speed.mean"] == pytest.approx(11.1, abs=0.2)


@pytest.mark.slow
def test_the_shipped_checks_pass_on_the_earth(vehicle):
    assert "calibration" in check_estimator(vehicle, cautious=True)


def test_a_speed_and_course_count_after_a_long_gap_in_which_they_changed(vehicle):
    """It turns left just before each fix, so the way between the fixes is no guide to its velocity."""
    corners = [(0, 0), (450, 0), (450, 450), (0, 450)]
    courses = [90, 0, 270, 180]
    readings = [
        (30.0 * k, gps(to_globe(51, 13, *corners[k % 4]), speed=15, course=courses[k % 4])) for k in range(12)
    ]
    for k, state in enumerate(follow(vehicle, readings)[2:], 2):
        beliefs = vehicle.summarise(state)["beliefs"]
        assert abs((beliefs["heading"]["mean"] - courses[k % 4] + 180) % 360 - 180) < 3
        assert beliefs["speed"]["mean"] == pytest.approx(15, abs=0.5)


def test_a_far_fix_after_a_pause_is_believed(vehicle):
    there = to_globe(*PLACES[0], 5000, 2000)
    walk = [(8 * t, gps(to_globe(*PLACES[0], 10.0 * t, 0))) for t in range(40)]
    assert apart(vehicle.summarise(follow(vehicle, [*walk, (1200, gps(there))])[-1])["beliefs"], there) < 10
