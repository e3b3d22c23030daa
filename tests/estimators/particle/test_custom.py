import math

import numpy as np
import pytest
from scipy import stats

from tests.conftest import ROOT
from tracker.engine import Engine, load_config
from tracker.errors import TrackerError
from tracker.estimators import Conflict, Step, build_estimator

WALK = """\
import numpy as np

def start(n, rng):
    return {"_steps": 0, "x": rng.normal(1e9, 2, n)}

def move(state, dt, rng, n):
    state["x"] += rng.normal(0, dt**0.5, n)
    state["_steps"] += 1
    return state

def weigh_x(state, value):
    return -0.5 * (state["x"] - value) ** 2 - 0.5 * np.log(2 * np.pi)
"""


@pytest.fixture
def load(tmp_path):
    def load(code=WALK, inputs="{x: {}}", custom=""):
        (tmp_path / "walk.py").write_text(code)
        model = f"family: particle, particles: 20000, custom: {{file: walk.py{custom}}}, inputs: {inputs}"
        (tmp_path / "tracker.yaml").write_text(f"models:\n  m: {{{model}}}\n")
        return load_config(tmp_path)

    return load


def test_the_tank_example_agrees_with_a_grid_filter():
    shipped = load_config(ROOT / "docs/examples/tank").models["tank"].config
    tank = build_estimator(shipped.model_dump(exclude_unset=True) | {"particles": 50_000})
    grid = np.arange(0.001, 2, 0.002)
    drained = grid + 10 * (3 - 2 * np.sqrt(grid)) / 500
    edges = np.r_[-np.inf, grid[1:] - 0.001, np.inf]
    transition = np.diff(stats.norm.cdf(edges[:, None], drained, 0.005 * math.sqrt(10)), axis=0)
    mass, state = np.full(1000, 1e-3), tank.start()
    for i, (flow, switch) in enumerate([(2.3, 0), (2.4, 0), (2.35, 0), (4.9, 1), (2.5, 1), (2.55, 1)]):
        step = Step(20.0, [("float_switch", switch), ("outflow", flow)], during={"pump": 3.0}, key=i)
        state, log_likelihood = tank.step(state, step)
        meter = 0.99 * stats.norm.pdf(flow, 2 * np.sqrt(grid), 0.1) + 0.01 / 5
        mass = transition @ (transition @ mass) * meter * np.where((grid > 1.5) == switch, 0.95, 0.05)
        assert log_likelihood == pytest.approx(math.log(mass.sum()), abs=0.04)
        mass /= mass.sum()
        belief = tank.summarise(state)["beliefs"]["level"]
        assert belief["mean"] == pytest.approx(mass @ grid, abs=0.005)
        assert belief["sd"] == pytest.approx(math.sqrt(mass @ (grid - mass @ grid) ** 2), rel=0.08)
        assert tank.probability(state, "level", 1.5, math.inf) == pytest.approx(mass @ (grid > 1.5), abs=0.02)


def test_a_linear_model_far_from_zero_agrees_with_the_kalman_filter(load):
    engine, mean, variance = Engine(load()), 1e9, 3.0
    for i, reading in enumerate(1e9 + np.array([1, 2, 0.5, -1, 0, 3])):
        (event,) = engine.read("m", "e", {"ts": 1.7e9 + i, "x": float(reading)})
        gain = (variance + 1) / (variance + 2)
        mean, variance = mean + gain * (reading - mean), gain
        assert list(event.payload["beliefs"]) == ["x"]
        belief = event.payload["beliefs"]["x"]
        assert (belief["mean"], belief["sd"]) == pytest.approx((mean, variance**0.5), abs=0.05, rel=0)


def test_a_list_of_numbers_arrives_as_an_array_and_angles_wrap(load):
    code = """\
def start(n, rng): return {"x": rng.uniform(-3.14, 3.14, n)}
def move(state): return state
def weigh_x(state, value):
    import numpy as np
    return 20 * value @ [np.cos(state["x"]), np.sin(state["x"])]
"""
    engine = Engine(load(code, custom=", angles: [x], lengths: {x: 2}"))
    belief = engine.read("m", "e", {"x": [-1, 0]})[0].payload["beliefs"]["x"]
    assert abs(belief["mean"]) == pytest.approx(math.pi, abs=0.03) and belief["sd"] < 0.3
    assert "a list of 2 numbers" in engine.read("m", "e", {"x": [1]})[-1].payload["reason"]


def test_the_version_follows_the_code(load):
    versions = [load(code).models["m"].version for code in (WALK, WALK, WALK.replace("1e9", "2e9"))]
    assert versions[0] == versions[1] != versions[2]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("def move(state, dt, rng, n):", "def move(state", r"walk\.py:6: SyntaxError"),
        ("import numpy as np", "import numpie", r"walk\.py:1: ModuleNotFoundError"),
        ("import numpy as np", "raise SystemExit(3)", r"walk\.py:1: SystemExit"),
        ('state["x"] +=', 'state["y"] +=', r"walk\.py:7: KeyError: 'y'"),
        ("    return state\n", "", r"walk\.py:6: move must return a dict of x, _steps, not NoneType"),
        ("dt, rng", "dts, rng", r"walk\.py:6: move cannot be given 'dts'; did you mean 'dt'"),
        ("1e9, 2, n", "1e9, 2, 5", r"walk\.py:3: start must give 'x' for each .* shape \(5,\)"),
        ("2 * np.pi", "np.nan", r"walk\.py:11: weigh_x gave a log-likelihood that is NaN"),
        ("def start", "def begin", "define a function start"),
        ("weigh_x", "weigh_y", r"either read_x\(state\) or weigh_x"),
        ("weigh_x", "read_x", "'sd', the sensor's noise around read_x, is missing"),
    ],
)
def test_a_mistake_is_shown_with_its_file_and_line_when_the_config_loads(load, old, new, cause):
    with pytest.raises(TrackerError, match=rf"tracker\.yaml:2: .*{cause}"):
        load(WALK.replace(old, new))


def test_a_failure_on_one_reading_is_logged_and_keeps_the_belief(load, caplog):
    engine = Engine(load(WALK.replace("    return -0.5", "    assert value != 7\n    return -0.5")))
    first, failed = (engine.read("m", "e", {"ts": 1.7e9 + i, "x": x}) for i, x in enumerate([1e9, 7]))
    (posterior,) = (event.payload for event in failed if "beliefs" in event.payload)
    assert posterior["status"] == "error"
    mean = first[0].payload["beliefs"]["x"]["mean"]
    assert posterior["beliefs"]["x"]["mean"] == pytest.approx(mean, abs=0.1, rel=0)
    assert "walk.py:12: AssertionError" in caplog.text


def test_an_impossible_reading_is_a_conflict(load):
    model = load(WALK + "\ndef weigh_x(): return -np.inf\n").models["m"]
    with pytest.raises(Conflict, match="no particle can explain x"):
        model.step(model.start(), Step(1.0, [("x", 1.0)]))
