import pytest

from tracker.engine import load_config
from tracker.errors import TrackerError

GOOD = """models:
  m:
    family: bayes
    variable: lamp
    states: [off, on]
    inputs:
      s:
        categorical: {off: {a: 0.5, b: 0.5}, on: {a: 0.1, b: 0.9}}
"""


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (GOOD + "    windw: 3\n", 9, "window"),
        (GOOD + "    refresh: soon\n", 9, "not a duration"),
        (GOOD + "        expires: 1h\n", 9, "only held and control"),
        (GOOD + "    calibration: {variables: [lump]}\n", 9, "lamp"),
        (GOOD + "topics: {posterior: out}\n", 9, "{entity}"),
        (GOOD + "topics: {posterior: 'sensors/{model}/{entity}/p'}\n", 9, "also be read"),
        (GOOD.replace("bayes", "bays"), 3, "bayes"),
        (GOOD.replace("0.9", "0.5"), 8, "sum to 0.6"),
        (GOOD.replace("  s:", "  ts:"), 7, "cannot be named"),
        ("- a\n", 1, "models:"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_bad_config_gives_file_line_and_cause(tmp_path, text, line, cause):
    path = tmp_path / "tracker.yaml"
    path.write_text(text)
    with pytest.raises(TrackerError) as error:
        load_config(path)
    assert str(error.value).startswith(f"{path}:{line}: ") and cause in str(error.value)


@pytest.mark.parametrize(("text", "value"), [("true", True), ("False", False)])
def test_explain_may_be_a_flag_in_yaml(tmp_path, text, value):
    path = tmp_path / "tracker.yaml"
    path.write_text(GOOD.replace("    family:", f"    explain: {text}\n    family:"))
    assert load_config(path).models["m"].config.explain is value
