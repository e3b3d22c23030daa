import pytest

from tracker.models.censoring import CensoredNumber, NumericInput

MONITOR = CensoredNumber(NumericInput(censored={"below": 40, "above": 400}, missing_below=39, max=1000))


@pytest.mark.parametrize(
    ("spellings", "value", "side"),
    [
        (["Low", " LOW ", "lo", "<40", "< 40", "<=39", "≤40", 39, "39"], 40, -1),
        (["High", "HI", ">400", "≥ 400", 401, 999.0], 400, 1),
        ([40, "40.0"], 40, 0),
        ([400], 400, 0),
    ],
)
def test_every_spelling_of_a_reading_gives_one_value(spellings, value, side):
    (parsed,) = {MONITOR(raw) for raw in spellings}
    assert (parsed, MONITOR.side(parsed)) == (pytest.approx(value), side)


@pytest.mark.parametrize("raw", [5, 38, -1, None, "", "n/a"])
def test_error_codes_are_missing(raw):
    assert MONITOR(raw) is None


@pytest.mark.parametrize(
    ("raw", "cause"),
    [("<70", "does not match"), (">", "does not match"), ("<x", "not a number"), (1001, "valid range")],
)
def test_a_bad_reading_names_its_cause(raw, cause):
    with pytest.raises(ValueError, match=cause):
        MONITOR(raw)


def test_a_word_without_a_limit_says_what_to_set():
    with pytest.raises(ValueError, match=r"set 'censored\.below'"):
        CensoredNumber(NumericInput())("Low")


@pytest.mark.parametrize("censored", [{}, {"below": 5, "above": 5}])
def test_an_empty_range_is_refused(censored):
    with pytest.raises(ValueError, match="'below'"):
        NumericInput(censored=censored)
