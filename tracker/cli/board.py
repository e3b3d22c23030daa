"""Live beliefs in the terminal."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from tracker.config.topics import Topics
from tracker.values import positive_state

MAX_ROWS = 100_000


class Board:
    """A table that redraws itself on a terminal. Into a pipe it writes a line for each row that changed."""

    def __init__(self, topics: Topics) -> None:
        kinds: dict[str, Callable[[str, Any], None]] = {
            "posterior": self._note_posterior,
            "calibration": self._note_calibration,
            "alarm": lambda _, notice: self._notices.append(
                f"{notice['model']} {notice['entity']}: {notice['kind']}: {notice['message']}"
            ),
            "rejected": lambda _, refusal: self._notices.append(
                f"rejected {refusal['topic']}: {refusal['reason']}"
            ),
        }
        self.filters = [topics.filter(kind) for kind in kinds]
        self._patterns = [(topics.pattern(kind, "+"), note) for kind, note in kinds.items()]
        self._rows: dict[str, tuple[str, ...]] = {}
        self._scores: dict[str, str] = {}
        self._notices: deque[str] = deque(maxlen=5)

    def note(self, topic: str, payload: Any) -> None:
        if payload is None:
            self._rows.pop(topic, None)
            return
        for pattern, note in self._patterns:
            if pattern.fullmatch(topic):
                try:
                    note(topic, payload)
                except (KeyError, TypeError, ValueError, AttributeError):
                    self._notices.append(f"{topic} does not hold one of the tracker's events")

    async def show(self) -> None:
        """Runs until cancelled."""
        console = Console(highlight=False)
        if console.is_terminal:
            with Live(console=console, auto_refresh=False) as live:
                while True:
                    live.update(self._render(console.height), refresh=True)
                    await asyncio.sleep(0.25)
        try:
            while True:
                await asyncio.sleep(0.1 if not self._rows else 0)
                if self._print():
                    await asyncio.sleep(1)
        finally:
            self._print()

    def _print(self) -> bool:
        rows = ["  ".join(row) for row in sorted(self._rows.values())]
        lines = [*rows, *self._scores.values(), *self._notices]
        for shown in (self._rows, self._scores, self._notices):
            shown.clear()
        if lines:
            print("\n".join(map(_printable, lines)), flush=True)
        return bool(lines)

    def _render(self, height: int) -> Group:
        footer = [*self._scores.values(), *self._notices]
        room = max(3, height - len(footer) - 4)
        table = Table("model", "entity", "status", "belief", box=None)
        for row in sorted(self._rows.values())[:room]:
            cells = (Text(_printable(cell), no_wrap=True) for cell in row)
            table.add_row(*cells, style="" if row[2] == "ok" else "yellow")
        if len(self._rows) > room:
            table.add_row("", f"and {len(self._rows) - room:,} more")
        return Group(table, *(Text(_printable(line), style="dim", no_wrap=True) for line in footer))

    def _note_posterior(self, topic: str, posterior: Any) -> None:
        if topic in self._rows or len(self._rows) < MAX_ROWS:
            beliefs = list(posterior["beliefs"].items())[:6]
            units = posterior.get("units", {})
            described = "  ".join(_describe(name, belief, units.get(name)) for name, belief in beliefs)
            self._rows[topic] = (*(str(posterior[key]) for key in ("model", "entity", "status")), described)

    def _note_calibration(self, topic: str, calibration: Any) -> None:
        parts = [
            f"{name} Brier {scores['brier']:.3f}"
            if "brier" in scores
            else f"{name} {scores['coverage']:.0%} covered"
            for name, scores in calibration["variables"].items()
            if scores["count"]
        ]
        if parts:
            count = max(scores["count"] for scores in calibration["variables"].values())
            self._scores[topic] = (
                f"{calibration['model']} calibration, {count:,} labels: {', '.join(parts[:6])}"
            )


def _describe(name: str, belief: dict[str, Any], unit: str | None = None) -> str:
    if "probs" not in belief:
        mean, sd = belief["mean"], belief["sd"]
        # A latitude, or a northing in UTM, is known to many more than four digits.
        digits = math.log10(abs(mean) / sd) + 2 if mean and sd > 0 else 0
        return f"{name} {mean:.{int(min(12, max(4, digits)))}g} ± {sd:.2g}" + (f" {unit}" if unit else "")
    probs = belief["probs"]
    state = positive_state(list(probs)) or max(probs, key=probs.get)
    return f"P({name} = {state}) {probs[state]:.3g}"


def _printable(text: str) -> str:
    """Ids come from devices, and must not drive the terminal."""
    return "".join(
        character if character.isprintable() else "\N{REPLACEMENT CHARACTER}" for character in text
    )
