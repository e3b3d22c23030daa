import pytest

from tracker.engine import Config, load_config
from tracker.engine.ingest.table_messages import table_rows, table_stream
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


LEVEL = {
    "family": "kalman",
    "components": {"x": {"type": "level", "mean": 0, "sd": 100, "wander": 1, "per": 1}},
}


def levels(**inputs):
    """A model for each key, which measures its level by these inputs."""
    sensor = {"measures": "x", "sd": 0.1}
    models = {
        model: LEVEL | {"inputs": {name: sensor | own for name, own in its.items()}}
        for model, its in inputs.items()
    }
    return Config.model_validate({"models": models})


def stream(tmp_path, text, config, **options):
    (tmp_path / "t.csv").write_text(text)
    notes = []
    return list(table_stream(tmp_path / "t.csv", config.models, notify=notes.append, **options)), notes


def test_a_table_feeds_every_model_that_has_a_column_row_by_row(tmp_path):
    config = levels(one={"a": {}}, two={"b": {}}, idle={"c": {}})
    rows, notes = stream(tmp_path, "ts,bed,a,b\n1,p,5,6\n9,p,,7\n2,q,8,9\n", config)
    assert [(row.model, row.entity, row.reading) for row in rows] == [
        ("one", "p", {"ts": 1, "a": 5}),
        ("two", "p", {"ts": 1, "b": 6}),
        ("two", "p", {"ts": 9, "b": 7}),
        ("one", "q", {"ts": 2, "a": 8}),
        ("two", "q", {"ts": 2, "b": 9}),
    ]
    assert len(notes) == 1 and notes[0].endswith("an input of idle")


def test_a_chained_input_comes_from_its_model_and_not_also_from_a_column(tmp_path):
    config = levels(fed={"a": {"from": "source.x", "kind": "sample"}, "b": {}}, source={"a": {}})
    rows, _ = stream(tmp_path, "ts,a,b\n1,5,6\n", config)
    assert [(row.model, row.reading) for row in rows] == [
        ("source", {"ts": 1, "a": 5}),
        ("fed", {"ts": 1, "b": 6}),
    ]


@pytest.mark.parametrize(
    ("times", "kept"),
    [
        ([0, 2, 1, 3], True),
        ([3, 2, 1, 0], False),
        ([0, 2, 4, 6, 1, 3, 5, 7], False),
        ([*range(1, 50), 0], False),
    ],
)
def test_rows_are_sorted_unless_they_could_have_arrived_so(tmp_path, times, kept):
    times = [1772442900 + each for each in times]
    rows, notes = stream(tmp_path, "ts,a\n" + "".join(f"{ts},1\n" for ts in times), levels(m={"a": {}}))
    assert [row.reading["ts"] for row in rows] == (times if kept else sorted(times))
    assert bool(notes) != kept


def test_an_input_without_a_column_is_pointed_to_the_nearest_and_can_be_given_it(tmp_path):
    text, config = "ts,Room temperature\n1,20\n", levels(m={"temperature": {}})
    with pytest.raises(TrackerError, match=r"inputs: {temperature: 'Room temperature'}"):
        stream(tmp_path, text, config)
    named = LEVEL | {"inputs": {"temperature": {"measures": "x", "sd": 1}}}
    named["table"] = {"inputs": {"temperature": "Room temperature"}}
    rows, _ = stream(tmp_path, text, Config.model_validate({"models": {"m": named}}))
    assert rows[0].reading == {"ts": 1, "temperature": 20}


def test_a_labelled_state_holds_through_its_rows_interval(tmp_path):
    sensor = {"bernoulli": {"no": 0.2, "yes": 0.8}}
    model = {"family": "bayes", "variable": "home", "states": ["no", "yes"], "inputs": {"door": sensor}}
    text = "from,to,door,home\n2026-03-02 09:15,2026-03-02 09:45,on,yes\n"
    rows, _ = stream(tmp_path, text, Config.model_validate({"models": {"m": model}}))
    assert rows[0].label == {"ts": 1772442900, "until": 1772444700, "home": "yes"}
