import math

import pytest

from tracker.values import Choice, Number


@pytest.mark.parametrize(("raw", "expected"), [(0, 0), (False, 0), ("21.5", 21.5), (" NaN ", None)])
def test_zero_and_false_are_numbers_and_nan_is_missing(raw, expected):
    assert Number()(raw) == expected


@pytest.mark.parametrize("raw", [math.inf, 11, "1,5", [1]])
def test_a_bad_number_is_refused(raw):
    with pytest.raises(ValueError, match=r"not a number|valid range"):
        Number(0, 10)(raw)


@pytest.mark.parametrize("raw", [True, 1, 1.0, "ON", " yes"])
def test_spellings_of_true_name_one_state(raw):
    assert Choice(["off", "on"])(raw) == "on"


def test_a_state_may_be_named_like_a_missing_value():
    parse = Choice(["none", "mild"])
    assert (parse("none"), parse(None), parse("unknown")) == ("none", None, None)
