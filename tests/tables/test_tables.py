import csv
import gzip
from datetime import UTC, datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracker.errors import TrackerError
from tracker.tables import read_table

CLEAN = """time,patient,hr,temp
2024-02-11 17:51:00,007,81,37.25
2024-02-13 05:00:30,007,,38.1
2024-03-01 00:10:00,12,72,1036.5
"""
STAMPS = [
    datetime(2024, 2, 11, 17, 51, tzinfo=UTC),
    datetime(2024, 2, 13, 5, 0, 30, tzinfo=UTC),
    datetime(2024, 3, 1, 0, 10, tzinfo=UTC),
]
TIMES = [stamp.timestamp() for stamp in STAMPS]
HEADER, *ROWS = CLEAN.splitlines(keepends=True)


def assert_clean(table):
    assert table.frame.width == 4
    assert table.times.tolist() == TIMES
    assert table.entities == ["007", "007", "12"]
    assert table.column("hr").to_list() == [81, None, 72]
    assert table.column("temp").to_list() == [37.25, 38.1, 1036.5]


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "european thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1036", "1.036"),
    "thousands": CLEAN.replace("1036.5", '"1,036.5"'),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": "Ward 3\n\n" + CLEAN,
    "padded title": "Ward 3,,,\nExported,2024-03-02,,\n,,,\n" + CLEAN,
    "comment": "# one, two, three, four, five\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "capitals": HEADER.upper() + "".join(ROWS),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators on rows": HEADER + "".join(ROWS).replace("\n", ",\n"),
    "no last line feed": CLEAN.strip(),
    "units": HEADER + ",,bpm,°C\n" + "".join(ROWS),
    "one unit": HEADER + ",,,°C\n" + "".join(ROWS),
    "joined files": HEADER + HEADER.join(ROWS),
    "r": HEADER + "".join(f'"{number}",{row}' for number, row in enumerate(ROWS)),
    "pandas": "," + HEADER + "".join(f"{number},{row}" for number, row in enumerate(ROWS)),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    **{word: CLEAN.replace(",,", f",{word},") for word in ("NA", "null", "?", "unavailable", "#DIV/0!")},
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.slow
def test_a_table_reads_the_same_however_it_was_saved(read, form):
    assert_clean(read(SAVED[form]))


def test_parquet_reads_as_text_does(tmp_path):
    columns = {"time": STAMPS, "patient": ["007", "007", "12"], "hr": [81, float("nan"), 72]}
    frame = pl.DataFrame(columns | {"temp": [37.25, 38.1, 1036.5]}, strict=False)
    frame.write_parquet(tmp_path / "table")
    assert_clean(read_table(tmp_path / "table"))


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%dT%H:%M:%S.000Z",
        "%Y/%m/%d %H:%M:%S",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%y %I:%M:%S %p",
        "%d.%m.%Y %H:%M:%S",
        "%d-%b-%Y %H:%M:%S",
        '"%B %d, %Y %H:%M:%S"',
        '"%a, %d %b %Y %H:%M:%S GMT"',
        "%Y%m%dT%H%M%S",
        "%Y%m%d%H%M%S",
    ],
)
def test_dates_are_read_in_their_usual_spellings(read, spelling):
    assert read("time,hr\n" + "".join(f"{stamp:{spelling}},1\n" for stamp in STAMPS)).times.tolist() == TIMES


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("ts,a\n1707673860123,1", {}, [1707673860.123]),
        ("ts,a\n1707673860000000000,1", {}, TIMES[:1]),
        ("time,a\n2024-02-11T12:21:00-05:30,1", {}, TIMES[:1]),
        ("Date,Time,a\n2024-02-11,17:51,1", {}, TIMES[:1]),
        ("date,a\n45333.74375,1", {}, TIMES[:1]),
        ("time,a\n11/02/2024 17:51,1", {"day_first": True}, TIMES[:1]),
        ("time,a\n02/11/2024 17:51,1", {"day_first": False}, TIMES[:1]),
        ("time,a\n0:01:30.5,1", {}, [90.5]),
        ("Time (min),a\n2,1", {}, [120]),
        ("patient,hour\na,1\na,2\nb,1", {}, [3600, 7200, 3600]),
        ("step,a\n2,1", {"time": "step", "time_unit": 300}, [600]),
    ],
)
def test_times_become_seconds(read, content, options, expected):
    assert read(content, **options).times.tolist() == pytest.approx(expected, abs=1e-4, rel=0)


def test_the_hour_of_the_day_is_not_taken_for_the_time(read):
    assert read("hour,a\n22,1\n23,1\n0,1").times is None


def test_a_table_without_a_header_keeps_its_first_row(read):
    assert read("1,?,red\n2,5,blue").frame.to_dict(as_series=False) == {
        "column_1": [1, 2],
        "column_2": [None, 5],
        "column_3": ["red", "blue"],
    }


def test_accents_compare_equal_however_they_were_composed(read):
    assert read("patient,a\nZoe\u0308,1\nZo\xeb,2").entities == ["Zo\xeb"] * 2


def test_codes_and_doubtful_numbers_stay_text(read):
    assert read('code,n\n01,"1,234"\n10,"5,678"').frame.rows() == [("01", "1,234"), ("10", "5,678")]


def test_a_word_for_missing_can_still_be_read_as_a_state(read):
    table = read("pain,n\nnone,1\nmild,2")
    assert table.column("pain").to_list() == [None, "mild"]
    assert table.written("pain").to_list() == ["none", "mild"]


def test_lines_count_titles_gaps_and_cells_of_several_lines(read):
    assert read('Title\na,b\n1,"x\ny"\n\n2,z\n').lines.tolist() == [3, 6]
    assert read("Title\na,b\n\n1,x\n\n2,z\n").lines.tolist() == [4, 6]


@settings(max_examples=100, deadline=None)
@given(st.lists(st.text('ab ,;|\t"\n1', max_size=8), min_size=1, max_size=5), st.sampled_from(",;|\t"))
@pytest.mark.slow
def test_any_text_survives_the_standard_csv_writer(tmp_path_factory, texts, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    rows = [(number, f"<{text}>") for number, text in enumerate(texts)]
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("n", "text"), *rows])
    assert read_table(path).frame.rows() == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n3,4,5\n6,7", ":3: this row has 3 cells"),
        ('a,b\n1,"x\n2,y\n', ":2: a quotation mark"),
        ("time,a\n01/02/2024,1", ":2: time: '01/02/2024' is ambiguous.*day_first"),
        ("time,a\n45333.74375,1", "seconds or a spreadsheet"),
        ("time,a\n2024-02-01,1\n2024-02-30,1", ":3: time: '2024-02-30' is not a time"),
        ("time,a\n1,1\n,2", ":3: time: the time is missing"),
        ("patient,a\nx,1\n,2", ":3: patient: the entity is missing"),
        ("a,b\n1,é".encode("latin-1"), ":2: the text is not UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "gzip file is damaged"),
        (b"PAR1 and no more", "Parquet file is damaged"),
        (b"PK\x03\x04", "workbook"),
    ],
)
def test_a_bad_table_gets_its_line_and_cause(read, content, message):
    with pytest.raises(TrackerError, match=message):
        table = read(content)
        _ = table.times, table.entities


def test_a_table_past_the_size_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr("tracker.tables.cells.MAX_BYTES", 50)
    with pytest.raises(TrackerError, match="larger than"):
        read(gzip.compress(CLEAN.encode()))


def test_columns_are_found_loosely_and_a_typo_gets_a_suggestion(read):
    table = read("Heart Rate,b\n1,2")
    assert table.find("heart_rate") == "Heart Rate"
    assert table.find("pulse") is None
    with pytest.raises(TrackerError, match="did you mean 'Heart Rate'"):
        table.column("hart rate")


@pytest.mark.parametrize(
    ("name", "shape", "time", "entity"),
    [
        ("occupancy/datatest.txt", (2665, 7), "date", None),
        ("diagnosis/dermatology.data", (366, 35), None, None),
        ("glucose/hall.csv.gz", (53899, 3), "time", "subject"),
        ("sepsis/hospital_b.csv.gz", (76015, 42), "ICULOS", "patient"),
        ("spam/sms.csv", (3580, 2), None, None),
    ],
)
def test_public_data_sets_are_read_without_options(public_data, name, shape, time, entity):
    table = read_table(public_data / name)
    assert (table.frame.shape, table.time_column, table.entity_column) == (shape, time, entity)
    assert time is None or len(table.times) == shape[0]
