import numpy as np
import polars as pl
import pytest

from tracker import learning
from tracker.engine import load_config
from tracker.errors import TrackerError
from tracker.tables import read_table

START = {
    "family": "dynamic_network",
    "period": "1d",
    "first": {"rain": {"probs": 0.5}},
    "variables": {
        "rain": {"table": {"previous.rain=yes": 0.5, "else": 0.5}},
        "wet": {"table": {"rain=yes": 0.6, "else": 0.4}},
    },
    "inputs": {"damp": {"node": "wet", "edges": [50]}},
}


def test_only_consecutive_slices_of_one_entity_are_counted(tmp_path):
    rows = [
        ("a", 0, 1),
        ("a", 1, 1),
        ("a", 1.5, 0),
        ("a", 2, 0),
        ("a", 4, 1),
        ("b", 5, 1),
        ("b", 6, 1),
        ("b", 7, 1),
    ]
    entity, day, rain = zip(*rows, strict=True)
    columns = {"entity": entity, "time": (np.array(day) + 20_000) * 86_400, "damp": 10 + 80 * np.array(rain)}
    pl.DataFrame(columns | {"rain": rain}).write_csv(tmp_path / "days.csv")
    fitted = learning.fit(read_table(tmp_path / "days.csv"), start=START)
    variables = fitted.config["variables"]
    assert variables["rain"]["table"]["previous.rain=yes"]["yes"] == pytest.approx(2.5 / 4)
    assert variables["rain"]["table"]["previous.rain=no"]["yes"] == pytest.approx(0.5 / 2)
    assert variables["wet"]["table"]["rain=yes"]["yes"] == pytest.approx(5.5 / 6, abs=1e-4)
    fitted.write(tmp_path / "tracker.yaml")
    assert list(load_config(tmp_path / "tracker.yaml").models) == ["model"]

    pl.DataFrame(columns).write_csv(tmp_path / "days.csv")
    with pytest.raises(TrackerError, match="every variable observed"):
        learning.fit(read_table(tmp_path / "days.csv"), start=START)
