"""What one message means to one route. Nothing here changes an entity."""

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from tracker.base.quantities import WantedUnit, unit_named
from tracker.config.routes.fields import spelling, unmet
from tracker.config.routes.paths import ABSENT, Path, Scope
from tracker.config.routes.route import Route, Sources
from tracker.engine.ingest.readings import NOTES, Notes, parse_json, require_short
from tracker.engine.ingest.routing import senml
from tracker.engine.ingest.routing.misses import Misses
from tracker.engine.messages import Message, Rejected, about
from tracker.errors import excerpt
from tracker.estimators.units import ModelUnits

Kind = Literal["entities", "devices", "labels", "availability"]

MOST_REPEATED = 2**25
"""The characters that a message's items may take from outside themselves, in all."""

_NO_UNITS = ModelUnits({}, {})
_NOT_A_ZIGBEE_STATE = re.compile(r"/(?:set|get)(?:/[^/]*)?$|/availability$")
_ONLINE: dict[str, bool | None] = {
    **dict.fromkeys(("online", "true", "1", "on", "connected"), True),
    **dict.fromkeys(("offline", "false", "0", "off", "disconnected"), False),
    **dict.fromkeys(("connectionbroken", "connection_broken"), False),
    **dict.fromkeys(("hibernating", "null"), None),
}


@dataclass
class Translation:
    """What a message becomes, over all routes."""

    message: Message
    payloads: dict[tuple[str, Kind, str], list[dict[Any, Any]]] = field(default_factory=dict)
    """Model, kind and entity or device → payloads in the tracker's own form."""
    cached: set[tuple[str, str]] = field(default_factory=set)
    """The models and inputs whose unchanged values are no news."""
    ignored: list[str] = field(default_factory=list)
    rejections: list[Rejected] = field(default_factory=list)
    mentions_unit: bool = field(init=False)
    """Whether the payload may have a unit's key. It is searched once, however many items it has."""
    _json: Any = ABSENT

    def __post_init__(self) -> None:
        self.mentions_unit = self.message.payload.find(b'"unit') >= 0

    def refuse(self, where: str, error: Rejected | ValueError, *inputs: str) -> None:
        cause = error.cause if isinstance(error, Rejected) else "bad_value"
        self.rejections.append(Rejected(cause, f"{where}: {error}", inputs))

    def decoded(self, needs_json: bool) -> Any:
        payload = self.message.payload
        try:
            if self._json is ABSENT:
                self._json = parse_json(payload)
        except Rejected:
            if needs_json or payload.lstrip().startswith((b"{", b"[")):
                raise
            try:
                return payload.decode().strip()
            except UnicodeDecodeError:
                raise Rejected("not_json", "the payload is neither JSON nor UTF-8 text") from None
        if needs_json and not isinstance(self._json, dict | list):
            raise Rejected("bad_shape", f"expected an object or a list, not {excerpt(self._json)}")
        return self._json


class Translator:
    """Applies one route to the messages that match it."""

    def __init__(
        self,
        position: int,
        route: Route,
        list_length: int,
        misses: Misses | None = None,
        units: ModelUnits = _NO_UNITS,
    ) -> None:
        self.route = route
        self.name = f"routes.{position}"
        self.watch = misses.watch(self.name, route) if misses else None
        self._most, self._units = list_length, units
        self._actions = route.actions
        self._keys = {source.path.text.rpartition(".")[2] for source in route.read.values()}
        self._cached = [(route.model, name) for name in route.cached]
        self._needs_json = any(path.needs_json for path in route.paths())
        self._outer = [path for path in route.paths() if path.from_payload and path is not route.each]
        # Two kinds of device that feed one entity may well use the same ids.
        self._id_prefix = f"{zlib.crc32(repr((route.topic.text, sorted(route.read))).encode()):08x}:"
        self._bridge = re.split("[+#]", route.topic.filter)[0] + "bridge/"

    def skips(self, topic: str) -> bool:
        zigbee = self.route.format == "zigbee2mqtt"
        if zigbee and (topic.startswith(self._bridge) or _NOT_A_ZIGBEE_STATE.search(topic)):
            return True
        return any(pattern.match(topic) for pattern in self.route.skip)

    def kind_on(self, topic: str) -> Kind:
        """What a message on one of the route's topics is, above all."""
        if self.route.availability and self.route.availability.topic.match(topic):
            return "availability"
        return "entities" if self.route.read else "labels"

    def readings(self, levels: Mapping[str, str], result: Translation) -> None:
        """A fault in one item or value leaves the others standing."""
        zigbee = self.route.format == "zigbee2mqtt"
        payload = result.decoded(self._needs_json and not zigbee)
        if zigbee and self._needs_json and not isinstance(payload, dict | list):
            result.ignored.append(f"{self.name}: a bare value only repeats an attribute, such as an action")
            return
        items = self._items(whole := Scope(payload, payload, levels), result.message)
        shared = self._share(whole, len(items)) if len(items) > 1 else {}
        if not items:
            result.ignored.append(f"{self.name}: the message has no items")
        for item in items:
            try:
                self._translate(Scope(item, payload, levels, shared), result)
            except (Rejected, ValueError) as error:
                result.refuse(self.name, error)
        result.cached.update(self._cached)

    def availability(self, levels: Mapping[str, str], result: Translation) -> None:
        route, settings = self.route, self.route.availability
        assert settings
        state = payload = result.decoded(needs_json=False)
        scope = Scope(payload, payload, levels)
        if settings.path:
            state = settings.path.find(scope)
        elif isinstance(payload, dict):
            state = payload.get("state", payload.get("connectionState", payload))
        word = spelling(settings.map.get(spelling(state), state))
        if word not in _ONLINE:
            raise ValueError(f"{excerpt(state)} is neither online nor offline; set availability.map or .path")
        if (online := _ONLINE[word]) is None:
            result.ignored.append(f"{self.name}: {word} says neither online nor offline")
            return
        notice = {"online": online, "inputs": list(route.read), "device": route.device is not None}
        notice |= {"shared": True} if settings.shared else {}
        result.payloads.setdefault((route.model, "availability", route.owner.fill(scope)), []).append(notice)

    def _items(self, scope: Scope, message: Message) -> list[Any]:
        route = self.route
        if not route.each and route.format != "senml":
            return [scope.payload]
        if (watch := self.watch) and watch.each:
            watch.look(watch.each, scope, message)
        items = route.each.find(scope) if route.each else scope.payload
        if items is ABSENT or items is None:
            return []
        items = items if isinstance(items, list) else [items]
        require_short(items, self._most)
        return senml.resolve(items, message.at, message.retain) if route.format == "senml" else list(items)

    def _share(self, scope: Scope, items: int) -> dict[Path, Any]:
        """Looks up once what every item takes from outside itself. Each still has to read it."""
        shared: dict[Path, Any] = {}
        for path in self._outer:
            try:
                shared[path] = path.find(scope)
            except ValueError as error:
                shared[path] = error
        size = sum(len(str(each)) for each in (*shared.values(), *scope.levels.values()))
        if size * items > MOST_REPEATED:
            raise Rejected(
                "limit",
                f"{items:,} items would each read {size:,} characters from the topic and the rest of the "
                f"message, and the limit is {MOST_REPEATED:,} in all",
            )
        return shared

    def _translate(self, scope: Scope, result: Translation) -> None:
        route, watch = self.route, self.watch
        if watch and watch.when:
            watch.look(watch.when, scope, result.message)
        if reason := unmet(route.when, scope):
            result.ignored.append(f"{self.name}: {reason}, so 'when' fails")
            return
        retracted = bool(route.retract) and not unmet(route.retract, scope)
        if watch and watch.values and not retracted:
            watch.look(watch.values, scope, result.message)
        values, refused = ({}, {}) if retracted else self._values(route.read, scope, result)
        labels = {} if retracted else self._values(route.label, scope, result)[0]
        # Under an id, a reading with no values withdraws what an earlier version said.
        withdraws = bool(route.id and route.read) and not refused
        if not (values or refused or labels or withdraws):
            wanted = ", ".join(source.path.text for source in (route.read | route.label).values())
            hint = "; a list needs 'each: $'" if isinstance(scope.item, list) and not route.each else ""
            result.ignored.append(f"{self.name}: no value at {wanted}{hint}")
            return
        name = route.owner.fill(scope)
        if watch and watch.time:
            watch.look(watch.time, scope, result.message)
        try:
            ts = route.time.take(scope, result.message.at) if route.time else None
        except (ValueError, OverflowError) as error:
            raise Rejected("bad_time", f"time: {str(error)[:200]}") from None
        stamp = {} if ts is None else {"ts": ts}
        if values or refused or withdraws:
            identity: dict[Any, Any] = {}
            if refused or self._actions:
                identity[NOTES] = Notes(refused, rejected=list(refused), sporadic=self._actions)
            if route.id and (values or withdraws):
                identity["id"] = self._id_prefix + route.id.fill(scope)
            kind: Kind = "devices" if route.device else "entities"
            result.payloads.setdefault((route.model, kind, name), []).append(stamp | identity | values)
        if labels:
            result.payloads.setdefault((route.model, "labels", name), []).append(stamp | labels)

    def _values(
        self, sources: Sources, scope: Scope, result: Translation
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """Those that were found, and why the others were refused."""
        values, refused = {}, {}
        units = self._units.variables if sources is self.route.label else self._units.inputs
        has_units = self.route.format == "senml" or result.mentions_unit
        for name, source in sources.items():
            try:
                wanted = units.get(name)
                implied = self._implied(source.path, scope, wanted) if has_units and wanted else None
                if (value := source.take(scope, wanted, implied)) is not ABSENT:
                    values[name] = value
            except ValueError as error:
                result.refuse(f"{self.name}: {name}", error, name)
                if sources is self.route.label:
                    about(self.route.model, "labels", result.rejections[-1:])
                refused[name] = str(error)[:200]
        return values, refused

    def _implied(self, path: Path, scope: Scope, wanted: WantedUnit) -> str | None:
        """The unit of the value at a path: a SenML record's `u`, or a `unit` key beside it."""
        holder, key = path.place(scope) or ({}, "")
        if self.route.format == "senml":
            return unit_named(holder["u"]) if holder is scope.item and key in ("v", holder["n"]) else None
        return wanted.unit_beside(holder, key, self._keys)
