"""An inventory in words, for the terminal."""

from collections.abc import Iterator

import numpy as np

from tracker.base.times import format_duration
from tracker.discovery.inventory import Field, Inventory
from tracker.discovery.vocabulary import printable, some


def account(inventory: Inventory) -> Iterator[str]:
    """Lines about each type of device, and then what was left out."""
    yield f"Found in {inventory.source}:" if inventory.types else f"No measurements in {inventory.source}."
    for each in inventory.types:
        devices = sorted({entity for field in each.fields for entity in field.series})
        yield from ("", f"{each.name}: {each.description}")
        yield printable(f"  devices: {some(devices)}")
        yield f"  clock: {each.clock}"
        rows = [[printable(cell) for cell in _row(field)] for field in each.fields]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
    if inventory.left_out:
        yield from ("", "Left out:", *(f"  {line}" for line in inventory.left_out))


def _row(field: Field) -> tuple[str, ...]:
    values = np.concatenate([it.values for it in field.series.values()])
    gaps = np.concatenate([np.diff(it.times) for it in field.series.values()])
    what = some(field.states, 4)
    if field.type == "number":
        ends = dict.fromkeys(f"{end:.6g}" for end in (values.min(), values.max()))
        what = f"{' to '.join(ends)} {field.unit or ''}"
    rate = f"about every {format_duration(float(np.median(gaps)))}" if len(gaps) else ""
    return field.name, field.type, what.strip(), f"{len(values):,} reading{'s' * (len(values) != 1)}", rate
