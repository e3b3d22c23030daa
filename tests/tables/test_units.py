"""Units in headers and cells, as tables are read, replayed and fitted."""

import json
import math

import pytest
from pytest import approx
from typer.testing import CliRunner

from tests.engine.ingest.test_units import gauge
from tracker.cli import app
from tracker.engine import load_config
from tracker.engine.ingest.table_messages import table_rows
from tracker.errors import TrackerError
from tracker.estimators import build_estimator
from tracker.tables import read_table, read_tables

T = 1_772_442_900


@pytest.fixture
def save(tmp_path):
    def save(header, *rows, name="in.csv", separator=",", start=0):
        lines = [f"{T + 60 * (start + step)}{separator}{row}" for step, row in enumerate(rows)]
        (path := tmp_path / name).write_text("\n".join([f"time{separator}{header}", *lines]) + "\n")
        return path

    return save


def replayed(path, model, name="t"):
    return [reading.get(name) for _, reading, _ in table_rows(path, build_estimator(model))]


@pytest.mark.parametrize(
    ("header", "rows", "values", "unit"),
    [
        ("t", ["21.5 °C", "23.0 °C"], [21.5, 23], "°C"),
        ("t", ["45%", "NA", "47%"], [45, None, 47], "%"),
        ("t", ["950 W", "1.25 kW", "0", "20 W"], [950, 1250, 0, 20], "W"),
        ("t [°C]", ["20", "21", "77 °F"], [20, 21, 25], "°C"),
        ("t mmol/L", ["5.5", "6"], [5.5, 6], "mmol/L"),
        ("t,unit", ["950,W", "1.234,kW", "20,W"], [950, 1234, 20], "W"),
        ("t", ["1st", "2nd"], ["1st", "2nd"], None),
        ("t", ["12A", "3B"], ["12A", "3B"], None),
        ("t", ["12A", "14A"], ["12A", "14A"], None),
        ("t", ["230V", "231V"], [230, 231], "V"),
        ("t", ["12C", "12F"], ["12C", "12F"], None),
    ],
)
def test_a_column_has_one_unit(save, header, rows, values, unit):
    table = read_table(save(header, *rows))
    assert table.column("t").to_list() == values
    assert table.units.get(table.find("t")) == unit


def test_the_files_other_numbers_settle_a_decimal_comma(save):
    table = read_table(save("t;other", "1.234 W;0,5", "2.345 W;1,5", separator=";"))
    assert table.column("t").to_list() == [1234, 2345]


@pytest.mark.parametrize("rows", [["950 W", "1.2 kW"], ["950", "1.2 K"], ["5 mmol/L", "90 mg/dL"]])
def test_mixed_units_are_told_of(save, rows):
    assert "'t' has" in read_table(save("t", *rows)).notes[-1]


@pytest.mark.parametrize("header", ["t (min),t (max)", "t (A),t (B)"])
def test_brackets_that_tell_columns_apart_hold_no_units(save, header):
    assert read_table(save(header, "1,2", "3,4")).units == {}


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("T (°F)", ["77", "-999", "212"]),
        ("t", ["77 °F", "-999 °F", "212 °F"]),
        ("t,other,unit", ["77,1,°F", "-999,2,°F", "100,3,kW"]),
        ("t (°F),t (°C)", ["77,", ",-999", "212,100"]),
    ],
)
def test_a_replay_reads_in_the_models_unit_and_keeps_error_codes(save, header, rows):
    assert replayed(save(header, *rows), gauge(unit="°C") | {"missing": {"t": -999}}) == [25, -999, 100]


def test_bounds_and_words_survive(save):
    model = gauge(unit="mg/dL", molar_mass=180, censored={"below": 40, "above": 400})
    parse = build_estimator(model).input_parsers["t"]
    for header, unit in (("t (mmol/L)", ""), ("t", " mmol/L")):
        values = replayed(save(header, f"5{unit}", f"6{unit}", "Low", f">22.2{unit}"), model)
        assert list(map(parse, values)) == list(map(parse, [90, 108, "Low", "High"]))
    values = replayed(save("t,unit", "5,mmol/L", "Low,mmol/L", "90,mg/dL"), model)
    assert list(map(parse, values)) == list(map(parse, [90, "Low", 90]))


@pytest.mark.parametrize("unit", ["kW", "blorps"])
def test_a_column_in_another_kind_of_unit_is_refused_by_name(save, unit):
    with pytest.raises(TrackerError, match=f"the unit '{unit}' cannot be converted to '°C'"):
        replayed(save(f"t ({unit})", "1", "2"), gauge(unit="°C"))


def test_labels_and_the_parts_of_a_reading_are_converted(save):
    (row, _) = table_rows(save("t,true_x (K)", "20,298.15", "21,"), build_estimator(gauge(unit="°C")))
    assert row[2]["x"] == 25
    robot = {"family": "particle", "robot": {}}
    assert replayed(save("fix.x (cm),fix.y (cm)", "150,20"), robot, "fix") == [{"x": 1.5, "y": 0.2}]


def test_states_that_look_like_quantities_stay_states(save):
    model = {"family": "anomaly", "inputs": {"t": {"states": ["5 mg", "10 mg"]}}}
    assert replayed(save("t", "5 mg", "10 mg"), model) == ["5 mg", "10 mg"]


def test_files_in_different_units_are_joined_in_the_first(save):
    first = save("t (°C)", "20", "21", name="a.csv")
    table = read_tables([first, save("t [°F]", "77", "212", name="b.csv", start=2)])
    assert table.column("t").to_list() == [20, 21, 25, 100] and table.units == {"t (°C)": "°C"}
    with pytest.raises(TrackerError, match="'kW' cannot be converted"):
        read_tables([first, save("t (kW)", "1", "2", name="c.csv", start=2)])


CASES = [
    (37 + 2 * (step // 10 % 2) + 0.3 * math.sin(step), ("no", "yes")[step // 10 % 2]) for step in range(120)
]


def fitted(tmp_path, *arguments):
    out = tmp_path / "fitted.yaml"
    result = CliRunner().invoke(app, ["fit", *map(str, arguments), "--out", str(out), "--force"])
    assert result.exit_code == 0, result.output or result.exception
    return next(iter(load_config(out).models.values()))


def require_celsius(model):
    assert model.units.inputs["temp"].unit == "°C"
    means = [mean for mean, _ in model.inputs["temp"].scale.normals]
    assert (min(means), max(means)) == approx((37, 39), abs=0.4)


@pytest.mark.slow
def test_a_fit_converts_its_files_and_writes_their_unit(save, tmp_path):
    celsius = save("temp (°C),ill", *(f"{t},{ill}" for t, ill in CASES[:60]), name="a.csv")
    other = save("temp,ill", *(f"{t * 1.8 + 32} °F,{ill}" for t, ill in CASES[60:]), name="b.csv", start=60)
    require_celsius(fitted(tmp_path, celsius, other, "--label", "ill", "--family", "hmm"))
    start = (tmp_path / "fitted.yaml").rename(tmp_path / "start.yaml")
    require_celsius(fitted(tmp_path, other, "--from", start, "--label", "ill"))


def test_a_fit_reads_the_units_of_a_recording(tmp_path):
    lines = []
    for step, (t, ill) in enumerate(CASES):
        reading = (
            {"temp": t, "unit": "°C"},
            {"temp": f"{t} °C"},
            {"temp": {"value": t + 273.15, "unit": "K"}},
        )
        for kind, payload in (("sensors", reading[step % 3]), ("labels", {"ill": ill})):
            lines.append(json.dumps({"topic": f"{kind}/m/e", "payload": payload | {"ts": T + 60 * step}}))
    (path := tmp_path / "in.jsonl").write_text("\n".join(lines))
    require_celsius(fitted(tmp_path, path, "--label", "ill", "--family", "naive_bayes"))
