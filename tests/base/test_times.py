import math

import pytest

from tracker.base.times import parse_duration, parse_time


@pytest.mark.parametrize(
    "raw", [1772442900, 1772442900000, "1772442900", "2026-03-02 09:15", "2026-03-02T10:15:00+01:00"]
)
def test_spellings_of_one_time_agree(raw):
    assert parse_time(raw) == 1772442900


@pytest.mark.parametrize("raw", [True, "noon", math.inf, 10**400, []], ids=lambda raw: type(raw).__name__)
def test_other_things_are_not_times(raw):
    with pytest.raises(ValueError, match="not a time"):
        parse_time(raw)


@pytest.mark.parametrize("raw", [5400, "90min", "1.5 H", "5.4e3s"])
def test_spellings_of_one_duration_agree(raw):
    assert parse_duration(raw) == 5400
