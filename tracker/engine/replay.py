"""Runs a recording or a table through an engine, in the file's order."""

from collections.abc import Callable, Iterator
from pathlib import Path

from tracker.engine.core import Engine
from tracker.engine.ingest.recordings import is_recording, read_recording
from tracker.engine.ingest.table_messages import table_rows
from tracker.engine.messages import Event
from tracker.errors import TrackerError


def replay(
    engine: Engine,
    path: Path,
    *,
    model: str | None = None,
    on_bad_line: Callable[[TrackerError], None] | None = None,
    by_time: bool = False,
) -> Iterator[Event]:
    """Every event, and at the end each model's calibration.

    `model` says which one a table is for, and `by_time` sorts a table's rows first.
    """
    if is_recording(path):
        for message in read_recording(path, engine.config):
            if isinstance(message, TrackerError):
                if on_bad_line is None:
                    raise message
                on_bad_line(message)
                continue
            if message.at is not None and message.at >= engine.next_due:
                yield from engine.wait_until(message.at)
            yield from engine.handle(message)
    else:
        models = engine.config.models
        if model is None and len(models) > 1:
            raise TrackerError(f"a table feeds one model; choose it with --model: {', '.join(models)}")
        model = next(iter(models)) if model is None else model
        for entity, reading, label in table_rows(path, engine.runtime(model).estimator, by_time=by_time):
            yield from engine.read(model, entity, reading)
            if label is not None:
                yield from engine.label(model, entity, label)
    yield from engine.flush()
    yield from engine.calibration_events()
