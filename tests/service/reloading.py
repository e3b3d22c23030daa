"""Configs that count their readings, and a user who edits and reloads them."""

import json

from tests.rig import eventually, message

T = 1_700_000_000


def counter(prior=0.5, **more):
    """Each unstamped reading adds one to the log odds' count, so a lost or doubled one shows."""
    return {
        "family": "bayes",
        "variable": "ill",
        "states": ["no", "yes"],
        "prior": {"no": 1 - prior, "yes": prior},
        "inputs": {
            "s": {
                "kind": "sample",
                "categorical": {"no": {"a": 0.5, "b": 0.5}, "yes": {"a": 0.501, "b": 0.499}},
            }
        },
        **more,
    }


def chance(readings, prior=0.5):
    odds = prior / (1 - prior) * 1.002**readings
    return odds / (1 + odds)


def write(path, models=None, **sections):
    path.write_text(json.dumps({"models": models or {"m": counter()}, **sections}))
    return path


def route(topic, model="m"):
    return {"topic": topic, "model": model, "entity": "{id}", "read": {"s": "s"}, "repeats": "count"}


def readings(count, topic="sensors/m/e", first=0):
    return [message(topic, {"ts": T + first + step, "s": "a"}) for step in range(count)]


def latest(received, model="m", entity="e"):
    """The chance in the last posterior."""
    topic = f"beliefs/{model}/{entity}/posterior"
    last = next((each.payload for each in reversed(received) if each.topic == topic), None)
    return json.loads(last)["beliefs"]["ill"]["probs"]["yes"] if last else None


async def reload(process):
    """Returns whether the config was accepted."""
    counts = process.notices.counts
    before = counts.copy()
    process.reloader.ask()
    await eventually(lambda: (counts - before).keys() & {"reloaded", "reload_refused"})
    return "reloaded" in counts - before
