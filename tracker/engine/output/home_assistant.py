"""Home Assistant's MQTT discovery: each entity is a device, with a sensor for each belief and alarm."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tracker.config.topics import Topics
from tracker.engine.messages import Event, encode_json
from tracker.engine.state.entity import Entity
from tracker.estimators import Estimator
from tracker.models.zones.positions import is_coordinate

MAX_VARIABLES = 50


class Discovery:
    """Announces one model's entities. Config and state are both retained, so Home Assistant may restart."""

    def __init__(self, model: str, estimator: Estimator[Any], topics: Topics, prefix: str) -> None:
        self._model, self._topics, self._prefix = model, topics, prefix
        self._components = dict(_components(estimator))
        self._digest = _hash(encode_json([self._components, prefix, topics.posterior, topics.status]))

    @property
    def platforms(self) -> dict[str, str]:
        """Each component's, by its key."""
        return {key: component["platform"] for key, component in self._components.items()}

    def announce(self, entity: Entity, out: list[Event], former: Mapping[str, str] | None = None) -> None:
        """Publishes the device when it is new, and again when an edit of the config has changed it.

        `former` are the `platforms` before that edit. Home Assistant keeps a component that is merely left
        out, so one that has gone is first given with nothing but its platform.
        """
        if entity.announced == self._digest:
            return
        entity.announced, name = self._digest, entity.name
        device = _device(self._model, name)
        service = {"topic": self._topics.status}
        fresh = {
            "topic": entity.topic,
            "value_template": "{{ 'offline' if value_json.status in ('stale', 'error') else 'online' }}",
        }
        components = {
            key: {
                **component,
                "unique_id": f"{device}_{key}",
                # A lack of readings makes a belief unavailable, but must not hide an alarm.
                "availability": [service, fresh] if component["platform"] == "sensor" else [service],
                "availability_mode": "all",
            }
            for key, component in self._components.items()
        }
        payload = {
            "device": {"identifiers": [device], "name": f"{self._model} {name}", "model": self._model},
            "origin": {"name": "belief-tracker"},
            "state_topic": entity.topic,
            "components": components,
        }
        topic = self.topic(name)
        if gone := {key: {"platform": it} for key, it in (former or {}).items() if key not in components}:
            out.append(Event(topic, payload | {"components": components | gone}, True))
        out.append(Event(topic, payload, True))

    def topic(self, name: str) -> str:
        return device_topic(self._prefix, self._model, name)


def device_topic(prefix: str, model: str, name: str) -> str:
    """Where an entity is announced."""
    return f"{prefix}/device/{_device(model, name)}/config"


def _device(model: str, name: str) -> str:
    return _identifier("belief", model, name)


def _components(estimator: Estimator[Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    def sensor(name: str, expression: str, **extras: str) -> dict[str, Any]:
        return {"platform": "sensor", "name": name, "value_template": f"{{{{ {expression} }}}}", **extras}

    def amount(name: str, expression: str, **extras: str) -> dict[str, Any]:
        return sensor(name, expression, **extras, state_class="measurement")

    def chance(name: str, probability: str) -> dict[str, Any]:
        return amount(name, f"({probability} * 100) | round(1)", unit_of_measurement="%")

    for name, variable in list(estimator.variables.items())[:MAX_VARIABLES]:
        belief = f"value_json.beliefs[{_literal(name)}]"
        if not variable.states:
            unit = {"unit_of_measurement": own} if (own := estimator.units.shown.get(name)) else {}
            digits = 8 if is_coordinate(name) else 3
            yield _identifier("mean", name), amount(name, f"{belief}.mean | round({digits})", **unit)
            yield (
                _identifier("sd", name),
                amount(f"{name} uncertainty", f"{belief}.sd | round({digits})", **unit),
            )
            continue
        yield _identifier("state", name), sensor(name, f"({belief}.probs | dictsort(by='value') | last)[0]")
        for state in variable.states[:10]:
            probability = f"{belief}.probs[{_literal(state)}]"
            yield _identifier("chance", name, state), chance(f"{name}: {state}", probability)
    for name, event in estimator.config.events.items():
        yield _identifier("event", name), chance(f"{name} chance", f"value_json.events[{_literal(name)}]")
        if event.time_until:
            median = f"value_json.time_until[{_literal(name)}].quantiles['0.5']"
            seconds = {"device_class": "duration", "unit_of_measurement": "s"}
            yield _identifier("until", name), amount(f"time until {name}", median, **seconds)
    for name in estimator.config.alarms:
        template = f"{{{{ 'ON' if {_literal(name)} in value_json.alarms else 'OFF' }}}}"
        component = {"platform": "binary_sensor", "device_class": "problem", "value_template": template}
        yield _identifier("alarm", name), {**component, "name": f"{name} alarm"}


def _identifier(*parts: str) -> str:
    """Only letters, digits, `_` and `-` are allowed. The hash keeps `a/b` and `a b` apart."""
    return re.sub(r"[^A-Za-z0-9-]+", "_", "_".join(parts))[:80] + "_" + _hash(encode_json(parts))


def _literal(text: str) -> str:
    """A Jinja string that holds any text as text."""
    return "'" + re.sub(r"[^A-Za-z0-9_ ]", lambda match: f"\\U{ord(match[0]):08x}", text) + "'"


def _hash(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=6).hexdigest()
