import pytest

from tracker.errors import TrackerError
from tracker.tables import read_tables

T = 1772442900
HISTORY = f"""entity_id,state,last_changed
sensor.den,20.5,{T}
sensor.den,unavailable,{T + 60}
sensor.den,21,{T + 120}
binary_sensor.door,on,{T}
binary_sensor.door,off,{T + 90}
"""


def test_a_home_assistant_history_gets_a_column_for_each_sensor(read):
    table = read(HISTORY)
    assert (table.times - T).tolist() == [0, 60, 90, 120] and table.entities is None
    assert table.column("den").to_list() == table.column("sensor_den").to_list() == [20.5, None, None, 21]
    assert table.column("door").to_list() == ["on", None, "off", None]
    assert table.lines.tolist() == [2, 3, 6, 4]


@pytest.mark.parametrize("options", [{"wanted": ["state"]}, {"entity": "entity_id"}])
def test_it_stays_as_it_is_for_a_model_that_reads_it_so(read, options):
    assert read(HISTORY, **options).entities == ["sensor.den"] * 3 + ["binary_sensor.door"] * 2


def test_influx_fields_become_columns_and_its_tags_the_entity(read):
    series = [(site, room, field) for site in "ab" for room in "pq" for field in ("t", "h")]
    rows = [
        f"{n},{T + n // 2},{n},{field},air,{site},{room},eu\n" for n, (site, room, field) in enumerate(series)
    ]
    text = "table,_time,_value,_field,_measurement,site,room,region\n" + "".join(rows)
    table = read(text)
    assert table.entities == read(text, **table.settings).entities == ["a/p", "a/q", "b/p", "b/q"]
    assert table.frame.drop(table.role_columns).to_dict(as_series=False) == {
        "t": [0, 2, 4, 6],
        "h": [1, 3, 5, 7],
    }


def test_names_values_and_units_become_columns_and_a_label_stays(read):
    rows = [
        f"{T + n},{who},{name},{n},{unit},{n > 0}\n"
        for n in (0, 1)
        for who in "ab"
        for name, unit in (("t", "K"), ("p", "Pa"))
    ]
    table = read("time,station,parameter,value,unit,wet\n" + "".join(rows))
    assert table.frame.columns == ["time", "station", "wet", "t (K)", "p (Pa)"]
    assert table.entities == ["a", "b", "a", "b"] and table.column("t").to_list() == [0, 0, 1, 1]


def test_two_values_of_one_name_and_time_are_both_kept(read):
    assert read(f"time,name,value\n{T},a,1\n{T},a,2\n{T},b,3").column("a").to_list() == [1, 2]


def test_too_many_sensors_are_refused(read, monkeypatch):
    monkeypatch.setattr("tracker.tables.pivot.MAX_COLUMNS", 1)
    with pytest.raises(TrackerError, match="names 2 sensors"):
        read(HISTORY)


def sensors(name, times, ids):
    return f"time,{name},x\n" + "".join(
        f"{T + ts},{who},{n}.5\n" for n, (ts, who) in enumerate(zip(times, ids, strict=True))
    )


@pytest.mark.parametrize(
    ("name", "times", "ids"),
    [
        ("Raum", [0, 0, 1, 1, 2, 2], "ababab"),
        ("station", [0, 0, 1, 1, 2, 2], "121212"),
        ("mac", [0, 1, 2, 3, 4, 5], "ababab"),
        ("Raum", [0, 2, 4, 1, 3, 5], "aaabbb"),
    ],
)
def test_the_entity_is_found_by_the_series_that_it_tells_apart(read, name, times, ids):
    table = read(sensors(name, times, ids))
    assert table.entities == list(ids) and name in table.notes[0]


@pytest.mark.parametrize(("name", "ids"), [("room", "ababab"), ("sensor_id", "aaabbb")])
def test_a_column_that_may_be_the_entity_is_pointed_to(read, name, ids):
    table = read(sensors(name, range(6), ids))
    assert table.entities is None and name in table.notes[0] and "table.entity" in table.notes[0]


def test_numbers_that_tell_rows_of_one_time_apart_are_pointed_to(read):
    assert "it could be 'Raum'" in read(sensors("Raum", [0, 0, 1, 1], "1212")).notes[0]


def test_a_state_or_a_wanted_column_is_no_entity(read):
    assert not read(sensors("room", range(6), "aaabbb")).notes
    assert read(sensors("kind", [0, 0, 1, 1], "abab"), wanted=["kind"]).entities is None


@pytest.mark.parametrize(("name", "cells"), [("door_sensor", "aabbaabb"), ("light sensor", "12121212")])
def test_a_sensor_s_readings_are_no_entities(read, name, cells):
    assert read(sensors(name, range(8), cells)).entities is None


def test_two_columns_may_be_the_entity_together(read):
    text = "time,site,room,x\n" + "".join(
        f"{T + n // 4},{'ab'[n % 2]},{'pq'[n // 2 % 2]},1\n" for n in range(8)
    )
    assert (
        read(text).entities == read(text, **read(text).settings).entities == ["a/p", "b/p", "a/q", "b/q"] * 2
    )


def test_an_id_that_cannot_be_taken_is_still_named(read):
    assert "'sensor_id'" in read(sensors("sensor_id", [0, 0, 0], "abc")).notes[0]


def test_a_further_column_of_a_long_table_is_kept_if_wanted_and_else_named(read):
    text = f"entity_id,state,last_changed,target\nsensor.a,1,{T},\nclimate.b,heat,{T},21\n"
    assert read(text, wanted=["target"]).column("target").to_list() == [21]
    assert read(text).notes[-1].endswith("left out: target")


def test_an_influx_field_called_value_answers_to_its_measurement(read):
    table = read(f"_time,_value,_field,_measurement\n{T},20,value,t\n{T},50,value,h\n")
    assert table.column("h").to_list() == [50]


def test_a_name_and_a_value_may_share_their_first_word(read):
    table = read(f"time,Read Value,Read Type\n{T},1,import\n{T},2,export\n")
    assert table.frame.drop("time").to_dicts() == [{"import": 1, "export": 2}]


def test_labels_of_intervals_reach_the_rows_of_another_file(tmp_path):
    (tmp_path / "x.csv").write_text("time,x\n" + "".join(f"{T + ts},{ts}\n" for ts in range(0, 60, 10)))
    (tmp_path / "y.csv").write_text(f"start,end,doing\n{T + 10},{T + 30},cook\n{T + 35},{T + 45},eat\n")
    table = read_tables([tmp_path / "x.csv", tmp_path / "y.csv"])
    assert table.frame.drop_nulls("x")["doing"].to_list() == [None, "cook", "cook", None, "eat", None]
    assert {*table.frame.columns} - {*table.role_columns} == {"x", "doing"}


@pytest.mark.parametrize(
    ("ids", "minutes", "entity", "said"),
    [
        ("1 2 3 3 4 5 6", "0 1 2 2 3 4 5", None, "number the rows"),
        ("1 2 3 3 4 5 6 7 8 9", "0 1 2 3 4 5 6 7 8 9", None, "number the rows"),
        ("1 1 2 2 2 3 3 4", "0 1 2 3 4 5 6 7", "ID", ""),
        ("7 3 9 1 7 4 8 2 6 5", "0 1 2 3 4 5 6 7 8 9", "ID", "is taken as the entity"),
    ],
)
def test_a_bare_id_with_few_repeats_may_only_number_the_rows(read, ids, minutes, entity, said):
    pairs = zip(ids.split(), minutes.split(), strict=True)
    table = read("ID,time,level\n" + "".join(f"{id},2026-03-02 09:0{at},5.5\n" for id, at in pairs))
    assert table.entity_column == entity
    assert [said in note for note in table.notes] == [True] * bool(said)
