"""Runs a recording or a table through an engine."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from tracker.engine.core import Engine
from tracker.engine.ingest.recordings import is_recording, read_recording
from tracker.engine.ingest.table_messages import table_stream
from tracker.engine.messages import Event
from tracker.errors import TrackerError

log = logging.getLogger(__name__)


def replay(
    engine: Engine,
    path: Path,
    *,
    model: str | None = None,
    on_bad_line: Callable[[TrackerError], None] | None = None,
    by_time: bool = False,
    notify: Callable[[str], None] = log.warning,
) -> Iterator[Event]:
    """Every event, and at the end each model's calibration.

    A recording keeps its order. `model`, `by_time` and `notify` are for a table, as in `table_stream`.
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
        for row in table_stream(path, engine.config.models, model, by_time=by_time, notify=notify):
            yield from engine.read(row.model, row.entity, row.reading)
            if row.label is not None:
                yield from engine.label(row.model, row.entity, row.label)
    yield from engine.flush()
    yield from engine.calibration_events()
