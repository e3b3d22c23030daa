import pytest

from tracker.estimators.fitting import Fitted
from tracker.learning.monitoring import tune_monitoring
from tracker.tables import read_table


def test_an_input_that_often_stops_for_good_is_marked_and_a_rare_failure_is_not(tmp_path):
    rows = [
        f"{patient},{3600 * hour},{80 if patient or hour < 10 else ''},"
        f"{2 if hour < 10 else ''},{'' if hour % 4 else 37}"
        for patient in range(20)
        for hour in range(40)
    ]
    (path := tmp_path / "ward.csv").write_text("\n".join(["patient,ts,hr,lactate,temp", *rows]))
    fitted = tune_monitoring(Fitted({"inputs": {"hr": {}, "lactate": {}, "temp": {}}}), read_table(path))
    assert fitted.config["inputs"] == {"hr": {}, "lactate": {"every": "irregular"}, "temp": {}}
    assert "'lactate'" in fitted.summary[-1]


def test_a_quantity_that_is_often_exactly_0_rests_there(tmp_path):
    rows = [f"{max(0, i % 10 - 6)},{i % 10 - 6},{i % 2}" for i in range(100)]
    (path := tmp_path / "weather.csv").write_text("\n".join(["rain,celsius,door", *rows]))
    fitted = tune_monitoring(Fitted({"inputs": {"rain": {}, "celsius": {}, "door": {}}}), read_table(path))
    assert fitted.config["inputs"] == {"rain": {"rests_at": 0}, "celsius": {}, "door": {}}


def test_a_floor_that_recurs_is_a_rest_and_one_freeze_is_not(tmp_path):
    rows = [f"{max(400, 5 * (i % 100) + 100)},{21.5 if i < 600 else 20 + i % 7}" for i in range(1000)]
    (path := tmp_path / "room.csv").write_text("\n".join(["co2,celsius", *rows]))
    fitted = tune_monitoring(Fitted({"inputs": {"co2": {}, "celsius": {}}}), read_table(path))
    assert fitted.config["inputs"] == {"co2": {"rests_at": 400}, "celsius": {}}


def test_a_floor_that_wanders_may_be_a_little_lower_on_other_days(tmp_path):
    rows = [max(350 if i < 100 else 355, 10 * (i % 100) - 100) + 5 * (i % 200 > 160) for i in range(1000)]
    (path := tmp_path / "room.csv").write_text("\n".join(["co2", *map(str, rows)]))
    fitted = tune_monitoring(Fitted({"inputs": {"co2": {}}}), read_table(path))
    assert fitted.config["inputs"]["co2"]["rests_at"] == [335, 340, 345, 350, 355, 360]


@pytest.mark.parametrize("codes", [[-200], [-1], [255], [255, 999]])
def test_an_error_code_that_lasts_and_recurs_is_no_rest(tmp_path, codes):
    rows = [codes[i // 200 % len(codes)] if i % 200 < 40 else 1 + i * 7 % 100 for i in range(2000)]
    (path := tmp_path / "air.csv").write_text("\n".join(["nox", *map(str, rows)]))
    assert tune_monitoring(Fitted({"inputs": {"nox": {}}}), read_table(path)).config["inputs"] == {"nox": {}}


def test_a_rest_is_found_where_the_entities_rows_take_turns(tmp_path):
    rows = [
        f"{room},{i},{max(400, 5 * ((i + 50 * room) % 100) + 100)}" for i in range(500) for room in (0, 1)
    ]
    (path := tmp_path / "rooms.csv").write_text("\n".join(["entity,ts,co2", *rows]))
    fitted = tune_monitoring(Fitted({"inputs": {"co2": {}}}), read_table(path))
    assert fitted.config["inputs"] == {"co2": {"rests_at": 400}}
