"""The result of a fit: a model's config, its held-out scores, and the file that holds them."""

import io
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from tracker.estimators.emissions import Floats
from tracker.learning.labelled import Labelled


@dataclass(frozen=True)
class Scores:
    count: int
    brier: float
    """With two states, the squared error of one probability; with more, the sum over them."""
    log_loss: float
    accuracy: float
    blind_brier: float
    """This and the next are what always answering with these rows' own base rate would score."""
    blind_log_loss: float

    @classmethod
    def of(cls, log_beliefs: Floats, truth: NDArray[np.intp]) -> Self:
        """From (rows, states) log-probabilities and each row's true state."""
        rows, size = log_beliefs.shape
        squared = ((np.exp(log_beliefs) - np.eye(size)[truth]) ** 2).sum(axis=1).mean()
        shares = np.unique(truth, return_counts=True)[1] / rows
        scale = 0.5 if size == 2 else 1.0
        return cls(
            count=rows,
            brier=scale * float(squared),
            log_loss=-float(log_beliefs[np.arange(rows), truth].mean()),
            accuracy=float((log_beliefs.argmax(axis=1) == truth).mean()),
            blind_brier=scale * float(1 - shares @ shares),
            blind_log_loss=-float(shares @ np.log(shares)),
        )


@dataclass(frozen=True)
class Fitted:
    data: Labelled
    parameters: dict[str, Any]
    scores: Scores
    """On rows that the parameters were not fitted to. They chose the settings, so they flatter a little."""
    notes: tuple[str, ...] = ()

    @property
    def config(self) -> dict[str, Any]:
        """One model's section of a config, as `build_estimator` takes it."""
        table = self.data.table
        columns = {"time": table.time_column, "entity": table.entity_column}
        named = {role: column for role, column in columns.items() if column is not None}
        return self.parameters | {"table": named | {"labels": {self.data.variable: self.data.label}}}

    def summary(self) -> list[str]:
        data, scores = self.data, self.scores
        return [
            f"Fitted to {(data.labels >= 0).sum():,} labelled rows of {data.table.path.name!r}.",
            f"Settings were chosen and scored on {scores.count:,} rows of left-out {data.unit}.",
            f"This model: Brier {scores.brier:.4f}, log loss {scores.log_loss:.4f}, "
            f"accuracy {scores.accuracy:.1%}.",
            f"The base rate alone: Brier {scores.blind_brier:.4f}, log loss {scores.blind_log_loss:.4f}.",
            *self.notes,
        ]

    def to_yaml(self, name: str, **table: object) -> str:
        """A whole config file with this model in it. `table` adds to that section, as `time_unit` does."""
        config = self.config
        config["table"] |= {key: value for key, value in table.items() if value is not None}
        writer, text = YAML(), io.StringIO()
        writer.width = 110
        writer.indent(mapping=2, sequence=4, offset=2)
        writer.dump({"models": {name: _styled(config)}}, text)
        return "".join(f"# {line}\n" for line in self.summary()) + text.getvalue()


def _styled(value: Any) -> Any:
    """The same data, marked so that each innermost list or mapping takes one line."""
    styled: CommentedMap | CommentedSeq
    if isinstance(value, dict):
        styled, items = (
            CommentedMap({key: _styled(item) for key, item in value.items()}),
            list(value.values()),
        )
    elif isinstance(value, list):
        styled, items = CommentedSeq(map(_styled, value)), value
    else:
        return value
    if not any(isinstance(item, dict | list) for item in items):
        styled.fa.set_flow_style()
    return styled
