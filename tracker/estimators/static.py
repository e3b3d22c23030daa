"""Hindsight for the families in which nothing changes with time."""

from collections.abc import Iterator, Mapping, Sequence

from tracker.estimators.protocol import Estimator, State, Step, Value


def stretches(
    model: Estimator[State], steps: Sequence[Step], start: State | None
) -> Iterator[tuple[int, State, Mapping[str, Value]]]:
    """Cuts the steps wherever a finding is replaced or withdrawn, since the case may then be another.

    Within a stretch evidence only grows. Gives each one's length, and the state and findings at its end.
    """
    state, first = model.start() if start is None else start, 0
    for end, step in enumerate(steps, 1):
        state = model.step(state, step)[0]
        if end == len(steps) or not step.after.items() <= steps[end].after.items():
            yield end - first, state, step.after
            first = end
