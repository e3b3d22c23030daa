"""The scores of one version of a model."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from tracker.calibration.categorical import CategoricalScores
from tracker.calibration.continuous import ContinuousScores
from tracker.calibration.scores import Scores
from tracker.config.model import CalibrationConfig
from tracker.estimators.protocol import Variable


class Scorecard:
    """Scores by variable against labels, and by horizon and input against later readings.

    Those of `events` are kept only for the present version.
    """

    def __init__(
        self,
        variables: Mapping[str, Variable],
        forecasts: Mapping[str, Scores],
        settings: CalibrationConfig,
        events: Mapping[str, Scores] | None = None,
    ) -> None:
        self.variables: dict[str, Scores] = {
            name: CategoricalScores(variable.states, settings.bins, settings.recent)
            if variable.states
            else ContinuousScores(variable.axis.turn, settings.recent)
            for name, variable in variables.items()
        }
        self.forecasts = forecasts
        self._kinds = {"variables": self.variables, "forecasts": forecasts} | (
            {"events": events} if events else {}
        )

    @property
    def empty(self) -> bool:
        return not any(each.report()["count"] for kind in self._kinds.values() for each in kind.values())

    def summary(self) -> dict[str, dict[str, Any]]:
        """The scores against labels that are single numbers, for the variables that have any."""
        reports = {name: scores.report() for name, scores in self.variables.items()}
        return {
            name: {
                key: report[key]
                for key in ("count", "cases", "warning", *report["errors"], "errors", "errors_by")
            }
            for name, report in reports.items()
            if report["count"]
        }

    def dump(self) -> dict[str, Any]:
        stored: dict[str, Any] = {"diaries": {}}
        for kind, scores in self._kinds.items():
            stored[kind] = {name: each.dump() for name, each in scores.items()}
            stored["diaries"][kind] = {name: list(each.daily.items()) for name, each in scores.items()}
        return stored

    def load(self, stored: dict[str, Any]) -> None:
        for kind, scores in self._kinds.items():
            for name in stored.get(kind, {}).keys() & scores.keys():
                scores[name].load(stored[kind][name])
                if "diaries" in stored:
                    cells = stored["diaries"][kind][name]
                    scores[name].daily = Counter({tuple(cell): count for cell, count in cells})
