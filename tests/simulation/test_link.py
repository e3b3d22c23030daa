from itertools import count, takewhile
from random import Random

import pytest

from tracker.simulation.link import LinkConfig, Report, carry

SECONDS = 20_000


def arrivals(channel="sensors", **settings):
    reports = (Report(float(time), channel, "model", {}) for time in count())
    return list(takewhile(lambda item: item[0] < SECONDS, carry(reports, LinkConfig(**settings), Random(0))))


@pytest.mark.parametrize(
    ("settings", "share"),
    [
        ({}, 1),
        ({"lost": 0.2}, 0.8),
        ({"repeated": 0.3}, 1.3),
        ({"outages": {"every": 15, "lasting": 5}}, 0.75),
    ],
)
def test_readings_are_lost_and_repeated_at_the_configured_rates(settings, share):
    assert len(arrivals(**settings)) / SECONDS == pytest.approx(share, abs=0.03)


def test_late_readings_are_late_by_no_more_than_the_limit():
    delays = [at - report.time for at, report in arrivals(latency=0, late=0.1, late_by=5)]
    assert sum(delay > 0 for delay in delays) / SECONDS == pytest.approx(0.1, abs=0.01)
    assert 4.9 < max(delays) <= 5


def test_labels_all_arrive():
    assert len(arrivals("labels", lost=0.5, outages={"every": 5, "lasting": 5})) == SECONDS
