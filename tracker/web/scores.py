"""The calibration view: each model's scores against labels and later readings."""

from typing import Any

from tracker.calibration.events import by_source
from tracker.calibration.online.learner import leading
from tracker.web.pacing import Work
from tracker.web.source import Source

MOST_CARDS = 24


def calibration(source: Source, model: str) -> Work[dict[str, Any]]:
    """One partition has a model's scores for the whole fleet. `elsewhere` names it, if it is not here."""
    engines, models = list(source.engines), []
    for name in engines[0].runtimes if engines else ():
        if model not in ("", name):
            continue
        runtime = max((engine.runtimes[name] for engine in engines), key=lambda runtime: runtime.keeps_scores)
        scored = _cards(runtime.scorer.report()) if runtime.keeps_scores else []
        models.append(
            {
                "model": name,
                "elsewhere": None if runtime.keeps_scores else runtime.channel.aggregator,
                "topic": runtime.config.topics.of("calibration", name),
                "label_topic": runtime.config.topics.of("labels", name, "ID"),
                "cards": scored[:MOST_CARDS],
                "more": max(0, len(scored) - MOST_CARDS),
            }
        )
        yield None
    return {"models": models, "partitioned": any(engine.partition for engine in engines)}


def _cards(report: dict[str, Any]) -> list[dict[str, Any]]:
    cards = [{"variable": variable, **scores} for variable, scores in report["variables"].items()]
    for card in cards:
        if "learning" in card:
            card["challenger"] = leading(card["learning"])
    cards += [
        {"input": name, "ahead": float(ahead), **scores}
        for ahead, inputs in report["forecasts"].items()
        for name, scores in inputs.items()
    ]
    for event, own in report.get("events", {}).items():
        for title, name, scores in by_source(event, own):
            cards.append({"event": title, "input": name, **scores})
    return [card for card in cards if card["count"]]
