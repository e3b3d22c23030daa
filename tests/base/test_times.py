import math

import pytest

from tracker.base.times import parse_duration, parse_time
from tracker.config.routes.paths import Scope
from tracker.config.routes.time_field import TimeField
from tracker.tables import read_table


@pytest.mark.parametrize(
    "raw", [1772442900, 1772442900000, "1772442900", "2026-03-02 09:15", "2026-03-02T10:15:00+01:00"]
)
def test_spellings_of_one_time_agree(raw):
    assert parse_time(raw) == 1772442900


@pytest.mark.parametrize(
    "raw",
    [1772442900.25, 1772442900250, 1772442900250000, 1772442900250000000, "2026-03-02T10:15:00.25+01:00"],
)
def test_a_stamp_means_the_same_in_a_payload_a_route_and_a_table(raw, tmp_path):
    (path := tmp_path / "rows.csv").write_text(f"ts,a\n{raw},1\n")
    routed = TimeField(path="t").take(Scope({"t": raw}, None, {}), None)
    for ts in (parse_time(raw), parse_time(str(raw)), routed, read_table(path).times[0]):
        assert ts == pytest.approx(1772442900.25, abs=1e-6)


@pytest.mark.parametrize(
    "raw", [True, "noon", math.inf, 1e20, 10**400, []], ids=lambda raw: type(raw).__name__
)
def test_other_things_are_not_times(raw):
    with pytest.raises(ValueError, match="not a time"):
        parse_time(raw)


@pytest.mark.parametrize("raw", [5400, "90min", "1.5 H", "5.4e3s"])
def test_spellings_of_one_duration_agree(raw):
    assert parse_duration(raw) == 5400


@pytest.mark.parametrize(
    "raw", [3 * 86_400 * 10**9, 90 * 86_400 * 10**9, "20260302091500250", 2**63 - 1, -(2**63)]
)
def test_an_uptime_in_nanoseconds_a_date_in_digits_and_a_marker_of_no_value_are_not_times(raw):
    with pytest.raises(ValueError, match="not a time"):
        parse_time(raw)
