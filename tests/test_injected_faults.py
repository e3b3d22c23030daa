"""A short run of the benchmark that injects faults into real streams."""

import pytest

from benchmarks.faults import FAULTS, inject, untouched


@pytest.mark.parametrize("source", ["glucose, Hall", "sepsis, B"])
def test_each_fault_is_flagged_or_harmless_and_sound_streams_stay_ok(source, public_data):
    outcomes = inject(source, public_data, count=2, seed=0)
    assert sum(outcomes[name, word] for name in FAULTS for word in ("flagged", "right")) == 2 * len(FAULTS)
    statuses = untouched(source, public_data, most=3000)
    assert statuses["ok"] > 0.95 * statuses.total()
