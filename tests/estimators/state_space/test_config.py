"""Mistakes in a model's equations, and what `tracker check` says of it."""

import pytest
from typer.testing import CliRunner

from tracker.cli import app

CONFIG = """\
models:
  tank:
    family: state_space
    parameters: {drain: 0.1}
    states:
      level:
        mean: 1
        sd: 1
        rate: -drain * level
    inputs:
      level: {sd: 0.1}
"""


def check(tmp_path, old="", new=""):
    (tmp_path / "tracker.yaml").write_text(CONFIG.replace(old, new))
    result = CliRunner().invoke(app, ["check", str(tmp_path / "tracker.yaml")])
    return str(result.exception or result.output)


def test_check_says_which_method_and_why(tmp_path):
    assert "exact Kalman filter (kalman), since the equations are linear" in check(tmp_path)
    said = check(tmp_path, "* level", "* sqrt(level)")
    assert "up to 24 Gaussians (ukf), since the rate of level is not linear in level" in said


def test_commas_in_a_function_need_no_quotes(tmp_path):
    inputs = "depth: {measures: clip(hypot(level, drain), 0, 2.50), sd: max(level, 1)}"
    inputs += "\n    variables: {a: min(level, 1), b: level}"
    assert "believes a, b" in check(tmp_path, "level: {sd: 0.1}", inputs)


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("* level", "* levle", 9, "unknown name 'levle'; did you mean 'level'?"),
        ("* level", "* (level", 9, "cannot be read"),
        ("* level", "* np.sqrt(level)", 9, "write sqrt(…) with no module before it"),
        ("* level", "* __import__('os').getpid()", 9, "is not allowed"),
        ("* level", "* level / 0", 9, "not a finite number"),
        ("{drain: 0.1}", "{drain: 0.1, level: 2}", 4, "already means something else"),
        ("level: {sd: 0.1}", "depth: {sd: 0.1}", 11, "'measures' is missing"),
        ("{sd: 0.1}", "{sd: -drain}", 11, "must be above 0"),
        ("{drain: 0.1}", "{}\n    variables: {drain: other, other: drain}", 5, "is defined by itself"),
        ("* level", "* level^2\n    method: kalman", 10, "needs a linear model"),
    ],
)
def test_a_mistake_is_shown_with_its_line(tmp_path, old, new, line, cause):
    said = check(tmp_path, old, new)
    assert cause in said and f"tracker.yaml:{line}" in said
