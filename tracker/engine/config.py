"""The config file: its models, and the checks that need them built."""

import hashlib
import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, PlainValidator, PrivateAttr, model_validator

from tracker.base.bundle import Unpacked, recording
from tracker.base.documents import Document, Section
from tracker.base.quantities import WantedUnit
from tracker.base.scenarios import find_config
from tracker.base.units import is_unit
from tracker.calibration.online.reviser import Reviser
from tracker.config.filters import contains
from tracker.config.home_assistant import DiscoveryConfig
from tracker.config.limits import Limits, Metrics
from tracker.config.routes.fields import UnitSource
from tracker.config.routes.route import Route
from tracker.config.topics import INBOUND, Topics
from tracker.engine.alarms.checks import alarm_warnings, watched_quantities
from tracker.engine.fingerprint import fingerprint
from tracker.engine.ingest.chains import find_chains
from tracker.engine.output.explainer import check_explanations
from tracker.engine.output.passages import passage_bytes
from tracker.engine.output.posterior import check_forecasts
from tracker.errors import Invalid, TrackerError, require_known
from tracker.estimators import Estimator, build_estimator


def _build(settings: Any) -> Estimator[Any]:
    estimator = settings if isinstance(settings, Estimator) else build_estimator(settings)
    for name in {"ts", "id"} & estimator.inputs.keys():
        raise Invalid(f"an input cannot be named {name!r}, since every reading has that key", "inputs", name)
    for position, name in enumerate(estimator.config.calibration.variables or ()):
        require_known("variable", name, estimator.variables, "calibration", "variables", position)
    if estimator.config.calibration.learn:
        Reviser(estimator)
    for name in estimator.config.units:
        require_known("number", name, [*estimator.units.inputs, *estimator.units.variables], "units", name)
    _ = estimator.units
    check_forecasts(estimator)
    passage_bytes(estimator)
    check_explanations(estimator)
    watched_quantities(estimator)
    return estimator


def _check_unit(given: UnitSource | None, wanted: WantedUnit | None, *path: str | int) -> None:
    if given and not wanted:
        raise Invalid("only a number has a unit", *path)
    if given and wanted and given.default:
        try:
            wanted.conversion(given.default)
        except ValueError as error:
            hint = (
                ""
                if is_unit(given.default)
                else f"; to read it from the message, write {{path: {given.default}}}"
            )
            raise Invalid(f"{error}{hint}", *path) from None


class Origin(NamedTuple):
    """How a config can be had again. One that was built in Python has none of these."""

    path: Path | None = None
    bundle: bytes = b""
    """Its files as they were loaded, unless they hold code."""
    unpacked: Unpacked | None = None
    """Keeps the files of a config that came from a bundle."""


class Config(Section):
    """From Python, a model may be given as its settings or as an estimator."""

    models: dict[str, Annotated[Estimator[Any], PlainValidator(_build)]] = Field(min_length=1)
    """Name → model. A name has letters, digits, `_`, `.` and `-`."""
    routes: list[Route] = Field(default_factory=list)
    """How to read devices' own topics and payloads. Every route that matches a message takes it."""
    topics: Topics = Topics()
    """The topics that the tracker reads and writes."""
    limits: Limits = Limits()
    """How much a message, a query or a model may ask for."""
    metrics: Metrics = Metrics()
    """Prometheus gauges for single entities, which are off by default."""
    home_assistant: DiscoveryConfig = DiscoveryConfig(models=[])
    """Announces entities by Home Assistant's MQTT discovery. `true` announces every model's."""
    seed: int = 0
    """The root of all randomness."""
    _origin: Origin = PrivateAttr(Origin())

    @property
    def origin(self) -> Origin:
        """Where it was loaded from."""
        return self._origin

    @cached_property
    def fingerprint(self) -> str:
        """The same for configs that mean the same, wherever their files are. `metrics` is left out."""
        order = [route.model for route in self.routes]
        return fingerprint([self._model_fingerprints, order, self.limits])

    def key_of(self, entity: str) -> int:
        """What stands for an entity in a model, and seeds its randomness."""
        return int.from_bytes(hashlib.blake2b(f"{self.seed}/{entity}".encode(), digest_size=8).digest()) >> 2

    def edited_in(self, other: "Config") -> set[str]:
        """The models whose messages would mean something else under another config."""
        return {
            name for name, it in self._model_fingerprints.items() if other._model_fingerprints.get(name) != it
        }

    @cached_property
    def _model_fingerprints(self) -> dict[str, str]:
        apart = "models", "routes", "limits", "metrics"
        common = [getattr(self, name) for name in Config.model_fields if name not in apart]
        return {
            name: fingerprint([model, [route for route in self.routes if route.model == name], common])
            for name, model in self.models.items()
        }

    @property
    def own_filters(self) -> list[str]:
        """What no route reads: all that the tracker publishes, and the topics that it reads without one."""
        own = [self.topics.filter(kind, name) for kind in Topics.model_fields for name in self.models]
        return [*dict.fromkeys(own), self.topics.claims, f"{self.home_assistant.prefix}/device/+/config"]

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        find_chains(self.models)
        taken = set(self.models)
        for name, model in self.models.items():
            model.know_entities(self.key_of)
            if (former := model.config.renamed_from) in taken:
                problem = f"the state of {former!r} can go to only one model; delete this if it has moved"
                raise Invalid(problem, "models", name, "renamed_from")
            taken |= {former} if former else set()
            for key in model.config.missing:
                require_known("input", key, [*model.inputs, *model.variables], "models", name, "missing", key)
            if (work := passage_bytes(model)) > self.limits.work_bytes:
                problem = f"those with 'within' take {work:,} bytes of work for each posterior"
                raise Invalid(f"{problem}, which passes limits.work_bytes", "models", name, "events")
        for position, route in enumerate(self.routes):
            self._check_route(route, "routes", position)
        for position, name in enumerate(self.home_assistant.models or ()):
            require_known("model", name, self.models, "home_assistant", "models", position)
        for position, name in enumerate(self.metrics.entities):
            require_known("model", name, self.models, "metrics", "entities", position)
        return self

    def _check_route(self, route: Route, *path: str | int) -> None:
        require_known("model", route.model, self.models, *path, "model")
        model = self.models[route.model]
        for name in route.read:
            require_known("input", name, model.inputs, *path, "read", name)
        for name in route.label:
            require_known("variable", name, [*model.variables, "until"], *path, "label", name)
        for key, units in (("read", model.units.inputs), ("label", model.units.variables)):
            for name, source in getattr(route, key).items():
                _check_unit(source.unit, units.get(name), *path, key, name, "unit")
        samples = [name for name in route.cached if model.inputs[name].config.kind == "sample"]
        if route.device and samples:
            problem = f"repeats of {samples[0]} can only be ignored with 'entity'; set 'repeats: count'"
            raise Invalid(problem, *path, "repeats")
        inbound = {self.topics.filter(kind, name) for kind in INBOUND for name in self.models}
        for key, wanted in zip(("topic", "availability"), route.filters, strict=False):
            for taken in (each for each in self.own_filters if contains(each, wanted)):
                use = "already reads" if taken in inbound else "itself publishes on"
                raise Invalid(f"the tracker {use} {taken}; move that with 'topics'", *path, key)

    @model_validator(mode="after")
    def _check_topics(self) -> Self:
        for name in self.models:
            if not re.fullmatch(r"[\w.-]{1,100}", name):
                raise Invalid("a model's name holds only letters, digits, '_', '.' and '-'", "models", name)
        inbound = [(kind, self.topics.pattern(kind, name)) for kind in INBOUND for name in self.models]
        for name in self.models:
            for kind in Topics.model_fields:
                example = self.topics.of(kind, name, "entity")
                for other, pattern in inbound:
                    if other != kind and pattern.fullmatch(example):
                        raise Invalid(f"{example} would also be read as a {other} topic", "topics", kind)
        return self


def load_config(source: str | Path) -> Config:
    """Loads a YAML file, a folder that holds `tracker.yaml`, or a shipped scenario by its name."""
    return _load(find_config(source))[0]


def unbundle_config(bundle: bytes) -> Config:
    """The config whose `origin` had this bundle."""
    unpacked = Unpacked(bundle)
    config = _open(unpacked.root).validate(Config)
    config._origin = Origin(None, bundle, unpacked)
    return config


def check_config(source: str | Path) -> tuple[Config, list[str]]:
    """Loads a config as `load_config` does, with warnings about what is valid but probably not meant."""
    config, document = _load(find_config(source))
    return config, [
        document.describe(str(warning), ("models", name, *warning.path))
        for name, estimator in config.models.items()
        for warning in (*estimator.warnings(), *alarm_warnings(estimator))
    ]


def _load(path: Path) -> tuple[Config, Document]:
    with recording(path) as recorded:
        config = (document := _open(path)).validate(Config)
    _ = config.fingerprint  # It and the versions read files, which may have been edited when they are needed.
    config._origin = Origin(path.absolute(), recorded.bundle())
    return config, document


def _open(path: Path) -> Document:
    document = Document(path)
    if not isinstance(document.data, dict):
        raise TrackerError(f"{path}:1: a config holds keys and values, starting with 'models:'")
    return document
