import pytest

from tracker.service.mqtt.bursts import LONGEST, SHARE, Bursts


@pytest.mark.parametrize(("batch", "expected"), [(2, 0.0), (20, LONGEST + 100 * SHARE)])
def test_a_lasting_load_takes_little_of_the_engines_time(batch, expected):
    bursts, waited = Bursts(), 0.0
    for now in (1 + n / 500 for n in range(50_000)):
        bursts.note(batch, now)
        waited += min(1 / 500, max(0.0, bursts.until - now))
    assert waited == pytest.approx(expected, abs=0.05)
