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
