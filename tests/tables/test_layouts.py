"""From bytes to named cells, on files in the forms that programs and loggers save."""

import json
import logging
import zipfile
from datetime import date, datetime, time

import pytest
import xlsxwriter

from tracker.errors import TrackerError
from tracker.tables import read_table
from tracker.tables.cells import read_cells

T1, T2 = "2026-03-02 09:15:00", "2026-03-02 09:16:00"
ROWS = f"{T1},21.5\n{T2},23\n"
PLAIN = {"time": [T1, T2], "temp": ["21.5", "23"]}


@pytest.fixture
def cells(tmp_path):
    def cells(content):
        path = tmp_path / "export"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_cells(path).frame.to_dict(as_series=False)

    return cells


SAME = {
    "settings as wide as the table": "Meter,12345\nOwner,Ann\ntime,temp\n" + ROWS,
    "more settings than rows": "".join(f"Setting {name},{name}1\n" for name in "abcdefg")
    + "\ntime,temp\n"
    + ROWS,
    "a wider table of metadata": "lat,lon,height,zone\n52.5,13.4,38,GMT\n\ntime,temp\n" + ROWS,
    "padded metadata": "id,from,to,unit\n123,01/03/2026,02/03/2026,W\ntime,temp,,\n"
    + ROWS.replace("\n", ",,\n"),
    "a title with a comma": "Flat 2, kitchen\n" + ("time,temp\n" + ROWS).replace(",", ";"),
    "a header in a comment": "# Station 7, by the lake\n#\n# time,temp\n#\n" + ROWS,
    "annotations": "#group,false\n#datatype,double\ntime,temp\n" + ROWS,
    "comments among rows": f"time,temp\n{T1},21.5\n# restarted, at last, by hand\n{T2},23\n",
    "a separator by name": "sep=^\n" + ("time,temp\n" + ROWS).replace(",", "^"),
    "a wide footer": "time,temp\n" + ROWS + "Total,44.5,kWh,estimated\n",
    "a legend": "time,temp\n" + ROWS + "\ntemp: at 2 m\nAll rights reserved, 2026\n",
    "a logger that starts again": f"Logger 7\ntime,temp\n{T1},21.5\nLogger 7\ntime,temp\n{T2},23\n",
    "dashes for units": "time,temp\n,-\n" + ROWS,
    "a title in brackets": "[Data]\ntime,temp\n" + ROWS,
    "drawn lines": f"| time | temp |\n|---|---|\n| {T1} | 21.5 |\n| {T2} | 23 |\n",
    "UTF-16": ("\ufefftime,temp\r\n" + ROWS).replace(",", "\t").encode("utf-16-le"),
    "UTF-16, high byte first": ("\ufefftime,temp\n" + ROWS).encode("utf-16-be"),
    "spaces": ("time,temp\n" + ROWS).replace(",", " "),
    "spaces after #": ("# A logger, by the lake\n# time,temp\n" + ROWS).replace(",", " "),
    "aligned": f"Room 3\n time                temp\n -----------------  ----\n {T1} 21.5\n {T2}   23\n",
    "spaces and quotes": f'"time" "temp"\n"{T1}" 21.5\n"{T2}" 23\n',
    "spaces and row names": f'"time" "temp"\n"1" "{T1}" 21.5\n"2" "{T2}" 23\n',
    "JSON rows": json.dumps([["time", "temp"], [T1, 21.5], [T2, 23]]),
}


@pytest.mark.parametrize("form", SAME)
def test_the_table_is_found_in_what_surrounds_it(cells, form):
    assert cells(SAME[form]) == PLAIN


OTHERS = {
    "a title line as full as the sparse rows": (
        f"Data,Made on,02-03-2026 10:00 UTC,Made by,Ann\n"
        f"Device,Serial,Time,Type,Past,Scan,Notes\nA,x1,{T1},0,101,,\n",
        {
            "Device": ["A"],
            "Serial": ["x1"],
            "Time": [T1],
            "Type": ["0"],
            "Past": ["101"],
            "Scan": [None],
            "Notes": [None],
        },
    ),
    "a logger's four lines": (
        f'"LOG5","Mast","1234"\n"STAMP","Batt","Air"\n"TS","Volts","Deg C"\n"","Min","Avg"\n"{T1}",12.5,3\n',
        {"STAMP": [T1], "Batt (Volts)": ["12.5"], "Air (Deg C)": ["3"]},
    ),
    "units in brackets": (
        f"Date,Energy\n[dd.MM.yyyy],[Wh]\n{T1},3\n",
        {"Date": [T1], "Energy (Wh)": ["3"]},
    ),
    "units of two columns": ("time,temp\ns,°C\n1,3\n", {"time (s)": ["1"], "temp (°C)": ["3"]}),
    "names and units in comments": (
        "#day  WSPD GST\n#dy   m/s  m/s\n1     4.0  5.5\n",
        {"day (dy)": ["1"], "WSPD (m/s)": ["4.0"], "GST (m/s)": ["5.5"]},
    ),
    "names under their groups": (
        f",Hall,,Loft,\ntime,temp,rh,temp,rh\n{T1},1,2,3,4\n",
        {"time": [T1], "Hall temp": ["1"], "Hall rh": ["2"], "Loft temp": ["3"], "Loft rh": ["4"]},
    ),
    "a first reading that is a word": (
        "bed,glucose\n\nbed-1,Low\nbed-1,70\nbed-2,80\nbed-2,High\n",
        {"bed": ["bed-1", "bed-1", "bed-2", "bed-2"], "glucose": ["Low", "70", "80", "High"]},
    ),
    "ids that begin with #": ("id,n\n#1,5\n#2,6\n", {"id": ["#1", "#2"], "n": ["5", "6"]}),
    "notes that begin with #": ("note,n\n,1\n#2 fan,2\n", {"note": [None, "#2 fan"], "n": ["1", "2"]}),
    "a word that comes again is no unit": (
        "n,g\n,Low\n1,70\n2,Low\n3,80\n",
        {"n": [None, "1", "2", "3"], "g": ["Low", "70", "Low", "80"]},
    ),
    "a last reading that is a word": ("g,x\n99,2\nLow,\n", {"g": ["99", "Low"], "x": ["2", None]}),
    "a first reading without a time": ("n,g\n,Low\n1,70\n", {"n": [None, "1"], "g": ["Low", "70"]}),
    "a setting like the rows": ("Ward,12\nbed,g\nb1,70\nb2,80\n", {"bed": ["b1", "b2"], "g": ["70", "80"]}),
    "settings like a table": ("Owner,Ann\nWard,12\n\nbed,g\nb1,70\n", {"bed": ["b1"], "g": ["70"]}),
    "texts of which one is a number": (
        "text,spam\nhello,no\nwin now,yes\n645,no\nsee you,no\nbye,no\n",
        {"text": ["hello", "win now", "645", "see you", "bye"], "spam": ["no", "yes", "no", "no", "no"]},
    ),
    "one column of sentences": (
        "notes\ndoor left open\nate 2 apples\nslept\nwent out\n",
        {"notes": ["door left open", "ate 2 apples", "slept", "went out"]},
    ),
    "columns of one name": (
        "a,a,a_1,b (W),b (W)\n1,2,3,4,5\n",
        {"a_2": ["1"], "a_3": ["2"], "a_1": ["3"], "b_1 (W)": ["4"], "b_2 (W)": ["5"]},
    ),
    "a unit under brackets, and a group that tells nothing apart": (
        f",S7,S7,S7\n,P (Avg),P (Avg),E\n,Analog,Analog,Analog\nhh:mm,[kW],[kW],\n{T1},1,2,3\n",
        {"column_1": [T1], "P_1 (Avg) (kW)": ["1"], "P_2 (Avg) (kW)": ["2"], "E": ["3"]},
    ),
    "first readings that are words": (
        "bed,x,y\nAnn,Low,High\nBo,1,2\n",
        {"bed": ["Ann", "Bo"], "x": ["Low", "1"], "y": ["High", "2"]},
    ),
    "a word among rows without a header": (
        "p1,70\np2,Low\np3,80\n",
        {"column_1": ["p1", "p2", "p3"], "column_2": ["70", "Low", "80"]},
    ),
    "two unknown units": (f"Time,wind\nlocal,Beaufort\n{T1},3\n", {"Time": [T1], "wind (Beaufort)": ["3"]}),
    "a spare name that is taken": (
        "column_2,,b\n1,2,3\n",
        {"column_2": ["1"], "column_2_": ["2"], "b": ["3"]},
    ),
    "a column named #": ("#,n\n1,5\n2,6\n", {"#": ["1", "2"], "n": ["5", "6"]}),
    "names that are clocks": (
        "date,00:30,01:00\n2026-03-02,1,2\n",
        {"date": ["2026-03-02"], "00:30": ["1"], "01:00": ["2"]},
    ),
    "tables with different columns": (
        f"#datatype,string,dateTime,double\n,result,_time,_value\n,,{T1},1\n\n"
        f"#datatype,string,string,dateTime,double\n,result,room,_time,_value\n,,hall,{T2},2\n,,loft,{T2},3\n\n"
        f"#datatype,string,dateTime,double\n,result,_time,_value\n,,{T2},4\n",
        {
            "result": [None] * 4,
            "_time": [T1, T2, T2, T2],
            "_value": list("1234"),
            "room": [None, "hall", "loft", None],
        },
    ),
    "columns that change places": (
        f"time,a,b\n{T1},1,2\ntime,b,a\n{T2},4,3\n",
        {"time": [T1, T2], "a": ["1", "3"], "b": ["2", "4"]},
    ),
    "a date and a clock with their own names": (
        f"date time temp\n{T1} 21,5\n",
        {"date": ["2026-03-02"], "time": ["09:15:00"], "temp": ["21,5"]},
    ),
    "spaces without a header": (
        "1 0.5 7  \n2 0.6 8  \n",
        {"column_1": ["1", "2"], "column_2": ["0.5", "0.6"], "column_3": ["7", "8"]},
    ),
    "aligned gaps": (
        "n    temp   rh\n1    21.5   40\n2           41\n3    22.5\n4    23.5   43\n",
        {"n": list("1234"), "temp": ["21.5", None, "22.5", "23.5"], "rh": ["40", "41", None, "43"]},
    ),
    "gaps between single spaces": (
        "n temp rh\n1 21.5 40\n2  41\n3 22.5 42\n",
        {"n": list("123"), "temp": ["21.5", None, "22.5"], "rh": ["40", "41", "42"]},
    ),
    "aligned names with spaces": (
        "Bed name   Heart rate\nbed one    81\n",
        {"Bed name": ["bed one"], "Heart rate": ["81"]},
    ),
    "units under some names": (
        "year  mm  tmax\n          degC\n1853   1   8.4\n",
        {"year": ["1853"], "mm": ["1"], "tmax (degC)": ["8.4"]},
    ),
    "spaces and quantities": (f"time temp\n{T1} 21.5 °C\n", {"time": [T1], "temp": ["21.5 °C"]}),
    "spaces and decimal commas": (f"{T1} 21,5\n", {"column_1": [T1], "column_2": ["21,5"]}),
    "a title of two words": (
        f"Logger 4\n{T1};21,5\n{T2};2,5\n",
        {"column_1": [T1, T2], "column_2": ["21,5", "2,5"]},
    ),
    "words after an empty line": (
        "bed,x,y\nb1,1,2\n\nb1,Low,High\nb1,3,4\n",
        {"bed": ["b1"] * 3, "x": ["1", "Low", "3"], "y": ["2", "High", "4"]},
    ),
    "spaces before units": ("t [s] temp (°C)\n1 2\n", {"t [s]": ["1"], "temp (°C)": ["2"]}),
    "one column with spaces": ("room temp\n21.5 °C\n22 °C\n", {"room temp": ["21.5 °C", "22 °C"]}),
    "one column of times": (f"time\n{T1}\n{T2}\n", {"time": [T1, T2]}),
    "nested records": (
        json.dumps([{"t": 1, "air": {"temp": 1.234}}, {"t": 2, "on": True, "tags": [1]}], indent=2),
        {"t": [1, 2], "air.temp": [1.234, None], "on": [None, "true"], "tags": [None, "[1]"]},
    ),
    "records under a key": (
        json.dumps({"channel": {"id": 9}, "feeds": [{"t": 1, "field1": "2\r\n"}]}),
        {"t": [1], "field1": ["2"]},
    ),
    "a record a line": ('{"t": 1}\n\n{"t": 2.5}\n', {"t": [1, 2.5]}),
    "lists of records": ('[[{"t": 1}], [{"t": 2}]]', {"t": [1, 2]}),
    "JSON columns": ('{"lat": 1, "hourly": {"t": [1, 2], "x": [3, null]}}', {"t": [1, 2], "x": [3, None]}),
    "lists that are alike": (
        '{"hall": [{"t": 1}], "loft": [{"t": 2}]}',
        {"t": [1, 2], "list": ["hall", "loft"]},
    ),
}


@pytest.mark.parametrize("form", OTHERS)
def test_cells_get_their_names(cells, form):
    content, expected = OTHERS[form]
    assert cells(content) == expected


def test_what_is_left_out_is_said(cells, caplog):
    with caplog.at_level(logging.INFO):
        cells(f"Meter,12345\ntime,temp\n{ROWS}#{T2},99\nTotal,44.5,kWh\n")
    assert [message.partition("export:")[2] for message in caplog.messages] == [
        "1: leaving out a line above the table, 'Meter 12345'",
        f"5: leaving out a line marked as a comment, '#{T2} 99'",
        "6: leaving out a line below the table, 'Total 44.5 kWh'",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\ufeff \r\n", "the file is empty"),
        (",,\n,,\n", "no rows"),
        ("a b c\n1 2 3\n4 5\n6 7 8\n", ":3: this row has 2 of 3 cells"),
        ("a b\n1 2\n3 4 5\n6 7\n", ":3: this row has 3 cells"),
        (f"time,temp\n{T1},1\n{T2},2,5\n", ":3: this row has 3 cells"),
        ("n heart rate\n1 81\n2 82\n", ":1: the header has 3 names, but the rows have 2"),
        ('[{"a": 1},\n{"a":', ":2: the JSON is damaged or cut short"),
        ('{"feeds": []}', "no rows"),
        ('[{"a": 1}, 2]', "item 2 of the list is no record"),
        ("<html><table>", "web page"),
        ("a,b\n1,2".encode("utf-16")[:-1], "not UTF-16"),
        ("a,b\n1,2".encode("utf-16-le"), "not text in UTF-8"),
        (b"\xd0\xcf\x11\xe0 and no more", "damaged"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(cells, content, message):
    with pytest.raises(TrackerError, match=message):
        cells(content)


def workbook(path, **sheets):
    formats = {date: "dd/mm/yy", time: "hh:mm", datetime: "dd/mm/yy hh:mm"}
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for line, row in enumerate(rows):
                for at, cell in enumerate(row, 1):
                    sheet.write(line, at, cell, book.add_format({"num_format": formats.get(type(cell), "")}))
    return path


def test_a_sheet_keeps_its_times_digits_and_row_numbers(tmp_path):
    rows = [[], ["Flat 2"], [], ["date", "time", "patient", "leak"], [None, None, None, "A"]]
    rows += [[date(2026, 3, 2), time(0, minute), "007", 1.23456789e-12] for minute in (0, 15)]
    table = read_table(workbook(tmp_path / "a", Cover=[["Made for Ann"]], Data=rows, Empty=[]))
    assert table.times.tolist() == [1772409600, 1772410500]
    assert table.entities == ["007", "007"]
    assert table.column("leak").to_list() == [1.23456789e-12] * 2
    assert table.lines.tolist() == [6, 7]


def test_an_open_document_keeps_its_times_of_day(tmp_path):
    names = "".join(
        f'<table:table-cell office:value-type="string" office:string-value="{it}"/>' for it in "ab"
    )
    values = (
        '<table:table-cell office:value-type="date" office:date-value="2026-03-02"/>'
        '<table:table-cell office:value-type="time" office:time-value="PT09H15M00S"/>'
    )
    rows = "".join(f"<table:table-row>{row}</table:table-row>" for row in (names, values))
    with zipfile.ZipFile(path := tmp_path / "a", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f'<r><table:table table:name="s">{rows}</table:table></r>')
    assert read_cells(path).frame.rows() == [("2026-03-02", "09:15:00")]


def test_sheets_with_the_same_columns_are_joined_and_others_are_named(tmp_path, caplog):
    hall, loft = ([["time", "temp"], [datetime(2026, 3, 2, 9, 15), temp]] for temp in (20, 15))
    path = workbook(tmp_path / "a", hall=hall, loft=loft, sums=[["mean"], [17.5]])
    assert read_cells(path).frame.rows() == [(T1, "20", "hall"), (T1, "15", "loft")]
    assert "other columns: 'sums'" in caplog.text and "entity column is `sheet`" in caplog.text


def test_a_workbook_past_the_limits_is_refused_before_it_is_read(tmp_path, monkeypatch):
    with xlsxwriter.Workbook(path := tmp_path / "a") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "time")
        sheet.write("XFD1048576", "stray")
    with pytest.raises(TrackerError, match="1,048,576 rows and 16,384 columns"):
        read_cells(path)
    monkeypatch.setattr("tracker.tables.cells.MAX_BYTES", path.stat().st_size)
    with pytest.raises(TrackerError, match="unpacks to more than"):
        read_cells(path)


def test_turbofans_are_read_as_published(public_data):
    frame = read_table(public_data / "engines/train_FD001.txt.gz").frame
    assert frame.shape == (20631, 26) and frame.row(0)[:3] == (1, 1, -0.0007)


def test_an_empty_column_of_entities_is_refused_by_its_line(read):
    with pytest.raises(TrackerError, match=":2: bed: the entity is missing"):
        read(f"time,bed,temp\n{T1},,1\n{T2},,2\n").entities  # noqa: B018
