from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tracker.errors import TrackerError
from tracker.tables import read_tables

STAMPS = [datetime(2026, 3, 13, 9, 15, tzinfo=UTC), datetime(2026, 3, 13, 18, tzinfo=UTC)]
STAMPS += [datetime(2026, 3, 14, 0, 5, tzinfo=UTC)]
TIMES = [stamp.timestamp() for stamp in STAMPS]


def spelt(header, form, stamps=STAMPS):
    return header + "\n" + "".join(f"{stamp:{form}}\n" for stamp in stamps)


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("Datum;Uhrzeit;x", "%d.%m.%Y;%H:%M:%S;1,5"),
        ("Date;Time;x", "%d/%m/%Y;%H.%M.%S;1"),
        ("Date;Time;x", "%d/%m/%Y;%H.%M;1"),
        ("Päivä,x,Kello", "%Y-%m-%d,1,%H:%M"),
        ("date,time,x", "%Y-%m-%d,%H%M,1"),
        ("date,time,x", "%Y%m%d,%-H%M,1"),
        ("a,b,x", "%Y%m%d,%H%M%S,1"),
        ("date,time,x", "%Y%m%d,%H%M%S000,1"),
        ("date,time,x", "%Y-%m-%d,%H%M%S.00,1"),
        ("Datum;Zeit;x", "%d.%m.%y;%H:%M;1"),
        ("Date,Time,AM/PM,x", "%m/%d/%Y,%I:%M,%p,1"),
        ("Day,Time,x", "%m/%d/%Y,%I:%M %p,1"),
        ("Date,Time,x", "%Y-%m-%d 00:00:00,1899-12-31 %H:%M:%S,1"),
        ("year,month,day,hour,minute,x", "%Y,%-m,%-d,%-H,%-M,1"),
        ("YY,MM,DD,hh,mm,x", "%Y,%m,%d,%H,%M,1"),
        ("Year,Month,Day,Time,x", "%Y,%b,%d,%H:%M,1"),
        ("_start,_stop,_time,x", "2026-01-01T00:00:00Z,2026-04-01T00:00:00Z,%Y-%m-%dT%H:%M:%SZ,1"),
        ("Index,Timestamp (YYYY-MM-DDThh:mm:ss),x", "1,%Y-%m-%dT%H:%M:%S,1"),
        ("Device,Device Timestamp,x", "Libre,%m-%d-%Y %I:%M %p,1"),
        ("born,Messzeitpunkt,x", "1970-05-01,%d. März %Y %H:%M,1"),
        ("exported,when,x", "2026-04-01 10:00,%a %b %d %H:%M:%S UTC %Y,1"),
        ("when,x", "%H:%M %d/%m/%Y,1"),
        ("local,observed,x", "2026-03-13 %H:%M,%Y-%m-%dT%H:%M:%SZ,1"),
    ],
)
def test_times_are_found_by_what_their_columns_hold(read, header, form):
    table = read(spelt(header, form))
    assert table.times.tolist() == TIMES
    assert "x" not in table.time_columns
    assert read(spelt(header, form), **table.settings).times.tolist() == TIMES


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("date,time,x\n2026-03-12,24:00,1", {}),
        ("day,clock,x\n46094,00:00,1", {}),
        ("date,hour,x\n2026-03-12,24,1", {}),
        ("when,x\n1773360000000,1", {"time": "when"}),
        ("a,b,x\n2026-03-13,0,1", {"time": "a,b"}),
        ('"Date Time, GMT-05:00",x\n03/12/26 07:00:00 PM,1', {"day_first": False}),
        ("time,x\n2026-03-13 01:00 CET,1", {}),
        ("time,tz_cd,x\n2026-03-12 20:00,EDT,1", {}),
        ("time (Europe/Berlin),x\n2026-03-13 01:00,1", {}),
        ("time (yy-mm-dd),x\n26-03-13 00:00,1", {}),
        ("time,x\n2026-03-12 20:00:00 EDT,1", {}),
        ("time,x\n2026-03-13 05:30 IST,1", {"zone": "Asia/Kolkata"}),
        ("time,x\n2026-03-13 00:00Z,1", {"zone": "Asia/Kolkata"}),
        ("ts,x\n1773360000,1", {"zone": "Asia/Kolkata"}),
        ("time,x\nFri Mar 13 2026 01:00:00 GMT+0100 (Central European Standard Time),1", {}),
    ],
)
def test_each_of_these_is_midnight_in_greenwich(read, content, options):
    assert read(content, **options).times.tolist() == [datetime(2026, 3, 13, tzinfo=UTC).timestamp()]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("time,x\n2026-03-13 05:30 IST,1", {}, ":2: time: IST is not the name of one time zone"),
        ("time,x\n2026-03-29 02:30,1", {"zone": "Europe/Berlin"}, ":2: .*clocks went forward"),
        ("time,x\n1,1", {"zone": "Berlin"}, "unknown time zone"),
        ("time,x\n01/02/2026,1\n02/02/2026,1\n03/02/2026,1", {}, "ambiguous"),
        ("time,x\n2026-03-13 09:15,1\nsoon,2\n2026-03-13 09:17,1", {}, ":3: time: 'soon' is not a time"),
        ("time,x\n2026-03-13 09:15,1\n2026-03-13 09:1,2\nTotal,3", {}, ":3: .* is not a time"),
        ("time,x,k\n,1,EGV\n2026-03-13 09:15,1,EGV", {}, ":2: time: the time is missing"),
    ],
)
def test_a_doubtful_time_is_refused(read, content, options, message):
    with pytest.raises(TrackerError, match=message):
        _ = read(content, **options).times


def test_two_columns_that_could_be_the_time_are_named_and_neither_taken(read):
    table = read("sent,received,x\n2026-03-13 09:15,2026-03-13 09:17,1\n2026-03-13 09:25,2026-03-13 09:26,1")
    assert table.times is None and "'sent' and 'received'" in table.notes[0]


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M,1", "%m/%d/%Y %H:%M,1"])
def test_a_steady_series_settles_the_order_of_day_and_month(read, form):
    stamps = [datetime(2026, 3, 4, tzinfo=UTC) + timedelta(hours=hours) for hours in range(40)]
    table = read(spelt("time,x", form, stamps))
    assert table.times.tolist() == [stamp.timestamp() for stamp in stamps]
    assert "steady series" in table.notes[0]


def night(zone, start, minutes):
    begin = datetime.fromisoformat(start + "Z")
    return [(begin + timedelta(minutes=each)).astimezone(ZoneInfo(zone)) for each in range(0, 480, minutes)]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("minutes", [7, 60])
@pytest.mark.parametrize(
    ("zone", "start"),
    [
        ("Europe/Berlin", "2026-10-24T21:00"),
        ("Europe/Berlin", "2026-03-28T21:00"),
        ("Europe/Dublin", "2026-10-24T21:00"),
        ("Australia/Sydney", "2026-04-04T12:00"),
    ],
)
def test_wall_times_survive_a_change_of_the_clocks_for_each_entity(read, zone, start, minutes, step):
    stamps = night(zone, start, minutes)[::step]
    rows = [f"{stamp:%F %R},{bed},1\n" for stamp in stamps for bed in "ab"]
    table = read("time,bed,x\n" + "".join(rows), zone=zone)
    assert table.times.tolist() == [stamp.timestamp() for stamp in stamps for _ in "ab"]
    assert not table.notes and table.settings["zone"] == zone


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize(("minutes", "step"), [(15, 1), (15, -1), (60, 1)])
def test_a_repeated_hour_that_no_known_zone_explains_is_refused(read, minutes, step, zone):
    text = spelt("time,x", "%F %R,1", night("America/New_York", "2026-11-01T02:00", minutes)[::step])
    with pytest.raises(TrackerError, match=r"comes twice.*table\.zone"):
        read(text, zone=zone)
    assert not read(text, zone="UTC").notes


@pytest.mark.parametrize("order", [list, reversed, lambda stamps: sorted(stamps, key="{:%F %R}".format)])
@pytest.mark.parametrize("zone", ["Europe/Lisbon", "Europe/Paris", "Europe/Athens"])
def test_a_repeated_hour_in_europe_shows_the_zone(read, zone, order):
    stamps = list(order(night(zone, "2026-10-24T21:00", 15)))
    table = read(spelt("time,x", "%F %R,1", stamps))
    assert table.times.tolist() == [stamp.timestamp() for stamp in stamps]
    assert table.settings["zone"] in table.notes[0]


@pytest.mark.parametrize("evening", ["2026-10-24T21:00", "2026-10-31T20:00"])
def test_a_late_row_on_a_night_of_change_moves_no_other(read, evening):
    start = datetime.fromisoformat(evening).replace(tzinfo=UTC)
    stamps = [start + timedelta(minutes=10 * n) for n in range(60)]
    stamps[32:34] = stamps[33], stamps[32]
    table = read(spelt("time,x", "%F %R,1", stamps))
    assert table.times.tolist() == [stamp.timestamp() for stamp in stamps]
    assert "goes back" in table.notes[0]
    assert not read(spelt("time,x", "%F %R,1", stamps), zone="Asia/Tokyo").notes


def test_the_zone_that_one_file_shows_holds_for_the_others(tmp_path):
    stamps = night("Europe/Berlin", "2026-10-24T21:00", 15)
    (tmp_path / "y.csv").write_text(spelt("time,y", "%F %R,1", stamps[:2]))
    (tmp_path / "x.csv").write_text(spelt("time,x", "%F %R,1", stamps))
    table = read_tables([tmp_path / "y.csv", tmp_path / "x.csv"])
    assert table.times.tolist() == [stamp.timestamp() for stamp in stamps]
    assert table.settings["zone"] == "Europe/Berlin"


def test_a_row_that_is_late_or_doubled_on_such_a_night_shows_no_zone(read):
    stamps = night("UTC", "2026-10-24T21:00", 1)
    stamps[310:312] = stamps[311], stamps[310], stamps[310]
    assert read(spelt("time,x", "%F %R,1", stamps)).times.tolist() == [it.timestamp() for it in stamps]


def test_the_instant_of_the_change_may_have_its_old_name(read):
    clocks = ["02:00", "02:30", "03:00", "02:30", "03:00", "03:30"]
    table = read("time,x\n" + "".join(f"2026-10-25 {it},1\n" for it in clocks), zone="Europe/Berlin")
    assert (table.times - table.times[0]).tolist() == [1800 * step for step in range(6)]


@pytest.mark.parametrize("form", ["%y.%m.%d %R,1", "%y/%m/%d %R,1", "%d.%m.%y %R,1", "%m.%d.%Y %R,1"])
def test_a_series_is_not_torn_apart_by_the_usual_order_of_a_date(read, form):
    stamps = [datetime(2021, 4, 8, tzinfo=UTC) + timedelta(hours=hours) for hours in range(60)]
    assert read(spelt("time,x", form, stamps)).times.tolist() == [stamp.timestamp() for stamp in stamps]


def test_a_yearly_series_keeps_its_short_years_last(read):
    stamps = [datetime(year, 1, 1, tzinfo=UTC) for year in range(2015, 2020)]
    assert read(spelt("date,x", "%d.%m.%y,1", stamps)).times.tolist() == [it.timestamp() for it in stamps]


@pytest.mark.parametrize(
    "rows", ["2026-03-13,555,1\n2026-03-13,1080,1\n2026-03-14,1075,1\n2026-03-14,1090,1", "130326,091500,1"]
)
def test_numbers_beside_a_date_are_not_taken_for_seconds_since_1970(read, rows):
    table = read("date,time,x\n" + rows)
    assert table.times is None and "'date'" in table.notes[0]


def test_a_count_stands_in_for_a_date_that_cannot_be_read(read):
    text = "date,time,millis\n" + "".join(f"130326,{it:%H%M%S}000,{it.timestamp() * 1000}\n" for it in STAMPS)
    assert read(text).times.tolist() == TIMES


def test_a_count_within_each_day_is_read_in_its_unit(read):
    text = "date,time,x\n2026-03-13,555,1\n2026-03-13,1080,1\n2026-03-14,5,1"
    assert read(text, time=["date", "time"], time_unit=60).times.tolist() == TIMES


@pytest.mark.parametrize(
    ("content", "end"),
    [
        ("Datum;von;bis;x\n12.03.2026;23:30;00:00;1\n13.03.2026;00:00;00:30;2", "bis"),
        ("from date,from time,to date,to time\n2026-03-12,23:30,2026-03-13,00:00", "to time"),
    ],
)
def test_an_interval_that_counts_at_its_end_may_end_on_the_next_day(read, content, end):
    for options in ({"time": end}, read(content, time=end).settings):
        assert read(content, **options).times[0] == datetime(2026, 3, 13, tzinfo=UTC).timestamp()


def test_settings_above_and_totals_below_are_left_out_and_said_so(read):
    rows = "1,,Name,Ann,\n2,,Alert,,70\n3,2026-03-13 09:15,EGV,,101\n4,2026-03-13 18:00,EGV,,108.5\n"
    table = read("n,time,kind,info,x\n" + rows + ",Total,,,209.5\n,Made on 2026-03-14 by an app,,,\n")
    assert table.times.tolist() == TIMES[:2] and table.column("x").to_list() == [101, 108.5]
    assert table.notes[0].endswith("lines 2 to 3, 6 to 7")


@pytest.mark.parametrize(
    "content",
    [
        "x,Start,End\n1,2026-03-13T23:00Z,2026-03-13T23:30Z\n2,2026-03-13T23:30Z,2026-03-14T00:00Z",
        "Datum;von;bis;x\n13.03.2026;23:00;23:30;1\n13.03.2026;23:30;00:00;2",
        "DATE,START TIME,END TIME,x\n2026-03-13,23:00,23:30,1\n2026-03-13,23:30,24:00,2",
        "date,period,x\n2026-03-13,23:00 - 23:30,1\n2026-03-13,23:30 - 00:00,2",
        "date,period,x\n2026-03-13,23:00-23:30,1\n2026-03-13,23:30-00:00,2",
        "period,x\n13.03.2026 23:00 - 13.03.2026 23:30,1\n13.03.2026 23:30 - 14.03.2026 00:00,2",
    ],
)
def test_a_row_of_an_interval_has_its_start_and_its_end(read, content):
    table, start = read(content), datetime(2026, 3, 13, 23, tzinfo=UTC).timestamp()
    assert table.times.tolist() == [start, start + 1800]
    assert table.ends.tolist() == [start + 1800, start + 3600]
    assert {*table.frame.columns} - {*table.role_columns} == {"x"}


def test_content_settles_which_of_two_columns_named_time_is_the_clock(read):
    table = read(
        "Date,Time (Fract. Sec),Time (HH:MM:SS),t\n2026-03-02,0,09:15:00,1\n2026-03-02,0,09:16:00,2\n"
    )
    assert table.times.tolist() == [1772442900, 1772442960]
    with pytest.raises(TrackerError, match="could be 'time'"):
        read("Date,Time (in),Time (out),t\n2026-03-02,08:00,09:15,1\n2026-03-02,08:30,09:16,2\n")
