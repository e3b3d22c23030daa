import pytest

from tracker.engine import load_config
from tracker.engine.ingest.table_messages import table_rows
from tracker.errors import TrackerError

MODEL = """
models:
  room:
    family: {family}
    variable: occupied
    states: [no, yes]
    prior: {{no: 0.5, yes: 0.5}}
    inputs:
      light: {{gaussian: {{no: {{mean: 0, sd: 50}}, yes: {{mean: 400, sd: 50}}}}}}
      noise: {{categorical: {{no: {{none: 0.9, some: 0.1}}, yes: {{none: 0.2, some: 0.8}}}}}}
    table: {table}
    {rates}
"""


@pytest.fixture
def rows(tmp_path):
    def rows(content, table="{}", family="hmm"):
        rates = "rates: {no: {yes: 1}, yes: {no: 1}}" if family == "hmm" else ""
        (tmp_path / "tracker.yaml").write_text(MODEL.format(family=family, table=table, rates=rates))
        (tmp_path / "table.csv").write_text(content)
        return list(table_rows(tmp_path / "table.csv", load_config(tmp_path).models["room"]))

    return rows


def test_columns_are_matched_by_name_and_rows_keep_their_order(rows):
    assert rows("Time,Device,LIGHT,Occupied,other\n20,007,0,yes,x\n10,8,,no,x\n30,8,5,,x") == [
        ("007", {"ts": 20.0, "light": 0}, {"ts": 20.0, "occupied": "yes"}),
        ("8", {"ts": 10.0}, {"ts": 10.0, "occupied": "no"}),
        ("8", {"ts": 30.0, "light": 5}, None),
    ]


def test_the_config_names_the_columns_that_names_do_not_explain(rows):
    table = "{time: step, time_unit: 1h, entity: site, labels: {occupied: truth}}"
    assert rows("step,site,light,truth\n2,a,400,1", table) == [
        ("a", {"ts": 7200.0, "light": 400}, {"ts": 7200.0, "occupied": 1})
    ]


def test_a_word_for_missing_is_a_reading_where_it_names_a_state(rows):
    readings = [reading for _, reading, _ in rows("ts,noise,light\n1,none,none\n2,NA,3\n3,some,4")]
    assert readings == [
        {"ts": 1, "noise": "none"},
        {"ts": 2, "light": 3},
        {"ts": 3, "noise": "some", "light": 4},
    ]


def test_equal_rows_without_a_time_stay_distinct_readings(rows):
    assert [reading["ts"] for _, reading, _ in rows("light\n1\n1", family="bayes")] == [0, 1]


@pytest.mark.parametrize(
    ("content", "table", "message"),
    [
        ("ts,lux\n1,2", "{}", r"no column is named as an input of the model \(light, noise\).*ts, lux"),
        ("light\n1", "{}", "needs each row's time"),
        ("ts,light,truth\n1,2,no", "{labels: {occupied: truht}}", "did you mean 'truth'"),
    ],
)
def test_a_table_that_does_not_fit_the_model_names_the_cause(rows, content, table, message):
    with pytest.raises(TrackerError, match=message):
        rows(content, table)
