"""A robot's health: how well readings have fitted lately, and whether it is probably lost."""

from typing import Any

RECENT = 20
"""Readings over which `fit` is averaged."""
CALM = 8
"""Readings that must give no cause for doubt before a filter stops being suspect."""

NO_SUSPICION = {"fit": 1.0, "wary": 0, "reason": ""}


def note_fit(memory: dict[str, Any], surprise: float, lost: str | None = None) -> None:
    """Records a reading's misses over the expected number, and any reason to think the robot lost."""
    memory["fit"] += (float(surprise) - memory["fit"]) / RECENT
    memory["wary"] = CALM if lost else max(memory["wary"] - 1, 0)
    memory["reason"] = lost or memory["reason"]


def report(memory: dict[str, Any]) -> dict[str, Any]:
    """The `health` of a posterior: `fit`, and `suspect` while the robot is probably lost."""
    suspect = {"suspect": {"filter": f"probably lost: {memory['reason']}"}} if memory["wary"] else {}
    return {"fit": memory["fit"], **suspect}
