import json

import pytest
from typer.testing import CliRunner

from tracker.cli import app
from tracker.errors import TrackerError
from tracker.estimators.fitting import table_section
from tracker.learning import fit
from tracker.tables import read_table, read_tables


@pytest.fixture
def write(tmp_path):
    def files(*texts):
        paths = [tmp_path / f"{name}.csv" for name in "abcd"[: len(texts)]]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return paths

    return files


def _log(times, offset=0, header="ts,x", prefix=""):
    return header + "\n" + "".join(f"{prefix}{t},{t * 7 % 11 + offset}\n" for t in times)


def test_successive_exports_are_one_entity_however_each_is_spelt(write):
    table = read_tables(write("Time,Room Temp\n1970-01-01 00:00:01,20\n", "ts;room_temp;co2\n2;20,5;400\n"))
    assert table.entities is None
    assert table.times.tolist() == [1, 2]
    assert table.frame.drop("Time").to_dict(as_series=False) == {"Room Temp": [20, 20.5], "co2": [None, 400]}


def test_a_date_and_a_clock_with_dots_are_one_time(write):
    table = read_tables(write("Date;Time;x\n1970-01-02;01.00.00;1\n", "ts,x\n90001,2\n"))
    assert table.times.tolist() == [90000, 90001]
    assert table.time_columns == ["Date", "Time"]


def test_overlapping_exports_count_each_row_once_and_a_correction_wins(write):
    later = _log(range(10, 40)).replace("\n12,7\n", "\n12,8\n")
    table = read_tables(write(_log(range(30)), later))
    assert table.entities is None
    assert table.times.tolist() == list(range(40))
    assert table.frame["x"].to_list() == [8 if t == 12 else t * 7 % 11 for t in range(40)]


def test_an_export_that_was_labelled_anew_is_of_the_same_entity(write):
    texts = [_log(range(30), header="y,ts,x", prefix=f"{label},") for label in ("idle", "busy")]
    assert read_tables(write(*texts)).frame["y"].to_list() == ["busy"] * 30


def test_files_of_other_columns_are_joined_by_time(write):
    table = read_tables(write("ts,x\n1,5\n2,6\n3,7\n", "ts,y\n2,None\n4,on\n"))
    assert table.frame["x"].to_list() == [5, 6, 7, None]
    assert table.written("y").to_list() == [None, "None", None, "on"]


@pytest.mark.parametrize("second", [range(20), [t + 0.5 for t in range(5, 25)]])
def test_different_readings_over_the_same_time_are_different_entities(write, second):
    table = read_tables(write(_log(range(20)), _log(second, 1), _log(range(20))))
    assert [table.entities.count(name) for name in dict.fromkeys(table.entities)] == [20, 20]
    assert table_section(table) == {"time": "ts"}
    assert len(set(table.filter(table.times > 18).entities)) == 2


def test_ids_are_shared_between_files_unless_the_files_contradict_each_other(write):
    def ward(times, offset):
        return _log(times, offset, "patient,ts,x", "1,") + _log(times, offset, "", "2,")

    assert set(read_tables(write(ward(range(9), 0), ward(range(9, 20), 1))).entities) == {"1", "2"}
    assert len(set(read_tables(write(ward(range(9), 0), ward(range(9), 1))).entities)) == 4


def test_runs_that_never_overlap_are_entities_when_asked(write):
    assert len(set(read_tables(write(_log(range(5)), _log(range(5, 9))), entity="file").entities)) == 2


def test_cases_in_two_exports_count_once_unless_rows_repeat_anyway(write):
    assert (
        read_tables(write(_log(range(9), header="a,b"), _log(range(5, 12), header="a,b"))).frame.height == 12
    )
    assert read_tables(write(*["a,b\n" + "0,1\n1,1\n" * 5, "a,b\n0,1\n1,1\n0,1\n"])).frame.height == 13


def test_one_files_dates_settle_the_order_of_day_and_month_for_all(write):
    times = read_tables(write("date,x\n12/01/2026,1\n", "date,x\n13/01/2026,2\n")).times
    assert times[1] - times[0] == 86400


@pytest.mark.parametrize(
    ("texts", "problem"),
    [
        ([_log(range(30)), _log(range(30, 60)) + "60,1O\n"], r"b\.csv:32: x: '1O' is not a number"),
        (
            [_log(range(30), header="ts,w"), "ts,x\n" + _log(range(5, 20), header="4,1O")],
            r"b\.csv:2: x: '1O'",
        ),
        ([_log(range(30)), "ts,x\n31,1\nsoon,2\n32,1\n"], r"b\.csv:3: ts: 'soon' is not a time"),
        ([_log(range(30)), "x\n1\n"], r"b\.csv: found no column of times"),
        (["a,b\n1,2\n", "c,d\n1,2\n"], r"b\.csv: it has no column in common"),
    ],
)
def test_an_error_names_the_file_and_line(write, texts, problem):
    with pytest.raises(TrackerError, match=problem):
        fit([read_table(path) for path in write(*texts)], "hmm", states=["2"])


def test_the_command_fits_recordings_as_if_they_were_one(tmp_path):
    def fitted(*parts):
        for index, times in enumerate(parts):
            lines = [
                json.dumps({"topic": f"{kind}/m/a", "payload": {"ts": t + 1, **payload}})
                for t in times
                for kind, payload in (
                    ("sensors", {"x": t // 5 % 2 + t % 3 / 4}),
                    ("labels", {"y": t // 5 % 2}),
                )
            ]
            (tmp_path / f"{index}.jsonl").write_text("\n".join(lines))
        files = [str(tmp_path / f"{index}.jsonl") for index in range(len(parts))]
        result = CliRunner().invoke(app, ["fit", *files, "--family", "naive_bayes", "--label", "y"])
        assert result.exit_code == 0, result.output
        return result.stdout.partition("models:")[2]

    assert fitted(range(40, 100), range(60)) == fitted(range(100)) != ""
