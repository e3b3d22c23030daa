"""The result of a fit: a model's config, its held-out scores, and the files that hold them."""

import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from tracker.errors import TrackerError
from tracker.tables import Table


@dataclass(frozen=True)
class Fitted:
    config: dict[str, Any]
    """One model's section of a config."""
    summary: Sequence[str] = ()
    """Lines for people, which also head the config file."""
    scores: Mapping[str, Any] = field(default_factory=dict)
    """On rows that the parameters were not fitted to."""
    files: Mapping[str, str] = field(default_factory=dict)
    """Name → text of each file that `config` refers to. They are written beside it."""
    name: str = "model"
    """The model's name, unless the user gives one."""

    def to_yaml(self, name: str | None = None, **table: object) -> str:
        """A whole config file with this model in it. `table` adds to that section, as `time_unit` does."""
        config = dict(self.config)
        if given := {key: value for key, value in table.items() if value is not None}:
            config["table"] = config.get("table", {}) | given
        if not config.get("table"):
            config.pop("table", None)
        writer, text = YAML(), io.StringIO()
        writer.width = 110
        writer.indent(mapping=2, sequence=4, offset=2)
        writer.dump({"models": {name or self.name: _styled(config)}}, text)
        return "".join(f"# {line}\n" for line in "\n".join(self.summary).splitlines()) + text.getvalue()

    def write(
        self, path: Path | str, name: str | None = None, *, force: bool = False, **table: object
    ) -> None:
        """Writes the config and, beside it, its other files. Only `force` replaces any."""
        path = Path(path)
        texts = {path.parent / file: text for file, text in self.files.items()}
        texts[path] = self.to_yaml(name, **table)
        for target in texts:
            if target.is_file() and not force:
                raise TrackerError(f"{target} exists; add --force to replace it")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            for target, text in texts.items():
                target.write_text(text, encoding="utf-8")
        except OSError as error:
            raise TrackerError(f"{error.filename}: {error.strerror}") from None


def table_section(table: Table, labels: Mapping[str, str] | None = None) -> dict[str, Any]:
    """A model's `table` key, by which `replay` reads such a table as the fit did."""
    section = {"time": table.time_column, "entity": table.entity_column, "labels": dict(labels or {})}
    return {key: value for key, value in section.items() if value}


def _styled(value: Any) -> Any:
    """The same data, marked so that each innermost list or mapping takes one line."""
    styled: CommentedMap | CommentedSeq
    if isinstance(value, dict):
        styled, items = (
            CommentedMap({str(key): _styled(item) for key, item in value.items()}),
            list(value.values()),
        )
    elif isinstance(value, list):
        styled, items = CommentedSeq(map(_styled, value)), value
    elif isinstance(value, str) and type(value) is not str:
        # Text from a config file, which is read back as it was written whether or not it is quoted.
        is_plain = re.fullmatch(r"true|false|-?(0|[1-9]\d{0,8})(\.\d{0,3}[1-9])?", value)
        return json.loads(value) if is_plain else str(value)
    else:
        return value
    if not any(isinstance(item, dict | list) for item in items):
        styled.fa.set_flow_style()
    return styled
