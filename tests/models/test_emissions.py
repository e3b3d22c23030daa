import math

import numpy as np
import pytest
from scipy.stats import cauchy, norm

from tracker.engine.config import check_config
from tracker.errors import TrackerError
from tracker.estimators import Conflict
from tracker.models.emissions import SensorConfig, build_emission

STATES = ("no", "yes")
GAUSSIAN = {"no": {"mean": 80, "sd": 12}, "yes": {"mean": 105, "sd": 15}}
TABLE = {"no": {"low": 0.9, "high": 0.1}, "yes": {"high": 0.8, "low": 0.2}}


def emission(**config):
    return build_emission("x", SensorConfig.model_validate(config), STATES)


def log_likelihood(sensor, value):
    total = np.zeros(2)
    sensor.add(total, value, 1.0)
    return total


def check(tmp_path, sensor):
    path = tmp_path / "tracker.yaml"
    head = "models:\n  m:\n    family: bayes\n    variable: v\n    states: [no, yes]\n"
    path.write_text(f"{head}    inputs:\n      x: {sensor}")
    return check_config(path)[1]


@pytest.mark.parametrize("x", [-700.0, 0.0, 92.5, 1400.0])
def test_a_gaussian_is_exact_far_into_its_tails(x):
    assert log_likelihood(emission(gaussian=GAUSSIAN), x) == pytest.approx(
        norm.logpdf(x, [80, 105], [12, 15])
    )


def test_a_mixture_sums_its_components():
    parts = [{"weight": 0.7, "mean": 1, "sd": 0.4}, {"weight": 0.3, "mean": 2, "sd": 1}]
    unused = {"weight": 0, "mean": 0, "sd": 1}
    sensor = emission(mixture={"yes": [{"weight": 1, "mean": 4, "sd": 2}, unused], "no": parts})
    expected = [0.7 * norm.pdf(1.6, 1, 0.4) + 0.3 * norm.pdf(1.6, 2, 1), norm.pdf(1.6, 4, 2)]
    assert np.exp(log_likelihood(sensor, 1.6)) == pytest.approx(expected)


def test_outliers_come_from_one_broad_distribution():
    sensor = emission(gaussian=GAUSSIAN, outliers=0.05)
    spread = math.sqrt((12**2 + 15**2) / 2 + 12.5**2)
    expected = 0.95 * norm.pdf(130, [80, 105], [12, 15]) + 0.05 * cauchy.pdf(130, 92.5, spread)
    assert np.exp(log_likelihood(sensor, 130.0)) == pytest.approx(expected)
    no, yes = log_likelihood(sensor, 1e15)
    assert no == yes > -100


def test_an_absurd_value_is_a_conflict_that_names_it():
    with pytest.raises(Conflict, match=r"x = 1e\+12"):
        log_likelihood(emission(gaussian=GAUSSIAN), 1e12)


def test_a_tiny_sd_gives_finite_likelihoods():
    sensor = emission(gaussian={"no": {"mean": 0, "sd": 1e-300}, "yes": {"mean": 5, "sd": 1}})
    assert np.isfinite(log_likelihood(sensor, 4.0)).all()


def test_categorical_rows_are_bound_by_name():
    assert np.exp(log_likelihood(emission(categorical=TABLE), "high")) == pytest.approx([0.1, 0.8])
    blurred = emission(categorical=TABLE, outliers=0.2)
    assert np.exp(log_likelihood(blurred, "high")) == pytest.approx([0.18, 0.74])


def test_columns_of_readings_match_single_ones_and_skip_gaps():
    numeric, named = emission(gaussian=GAUSSIAN), emission(categorical=TABLE)
    assert numeric.log_likelihoods(np.array([90, np.nan])) == pytest.approx(
        np.array([log_likelihood(numeric, 90.0), [0, 0]])
    )
    assert named.log_likelihoods(np.array([1, np.nan])) == pytest.approx(np.log([[0.1, 0.8], [1, 1]]))


def test_readings_outside_the_valid_range_are_refused():
    with pytest.raises(ValueError, match="20 to 300"):
        emission(gaussian=GAUSSIAN, min=20, max=300).parse(301)


def test_a_certain_sensor_gets_a_warning_that_names_the_reading(tmp_path):
    table = "categorical: {no: {on: 0, off: 1}, yes: {on: 0.7, off: 0.3}}"
    (warning,) = check(tmp_path, f"{{{table}}}")
    assert "tracker.yaml:7" in warning
    assert "x = 'on' would rule out 'no'" in warning
    assert check(tmp_path, f"{{outliers: 0.01, {table}}}") == []


@pytest.mark.parametrize(
    ("sensor", "message"),
    [
        ("{min: 3}", "exactly one of"),
        ("{gaussian: {no: {mean: 0, sd: 1}}}", "state 'yes' is missing"),
        ("{gaussian: {no: {mean: 0, sd: 1}, yess: {mean: 0, sd: 1}}}", "did you mean 'yes'"),
        ("{gaussian: {no: {mean: 0, sd: 0}, yes: {mean: 0, sd: 1}}}", "greater than 0"),
        ("{categorical: {no: {a: 0.5, b: 0.3}, yes: {a: 0.5, b: 0.5}}}", "sum to 0.8"),
        ("{categorical: {no: {a: 0.5, b: 0.5}, yes: {a: 1}}}", "reading 'b' is missing"),
        ("{categorical: {no: {}, yes: {}}}", "sum to 0"),
        ("{mixture: {no: [], yes: []}}", "sum to 0"),
        ("{kind: control, categorical: {no: {a: 1}, yes: {a: 1}}}", "no controls"),
    ],
)
def test_a_bad_sensor_model_gets_its_line_and_cause(tmp_path, sensor, message):
    with pytest.raises(TrackerError, match=f"tracker.yaml:7: .*{message}"):
        check(tmp_path, sensor)
