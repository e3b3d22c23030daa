import weakref

import pytest

from tracker.estimators import lazy

ALIVE = weakref.WeakSet()


class Counted:
    def __init__(self, steps):
        self.steps = steps
        ALIVE.add(self)


@pytest.mark.parametrize("length", [0, 1, 10, 11, 997])
def test_the_way_back_keeps_few_states(length, monkeypatch):
    monkeypatch.setattr(lazy, "pack", lambda state: range(lazy.KEPT_BYTES // 10))

    def advance(state, step):
        assert step == state.steps and len(ALIVE) <= 35
        return Counted(step + 1)

    found = lazy.backwards(advance, Counted(0), range(length))
    assert [(place, state.steps - 1) for place, state in found] == [(i, i) for i in reversed(range(length))]


def test_states_that_grow_stay_within_the_budget(monkeypatch):
    monkeypatch.setattr(lazy, "pack", lambda state: range(lazy.KEPT_BYTES // 10 if state.steps > 3 else 1))
    found = lazy.backwards(lambda state, step: Counted(step + 1), Counted(0), range(200))
    assert max(len(ALIVE) for _ in found) <= 35
