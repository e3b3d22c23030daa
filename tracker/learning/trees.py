"""Grows a learned sensor: boosted trees over window features, scored on groups of rows that were left out."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from tracker.config.derived import DerivedConfig
from tracker.errors import TrackerError
from tracker.estimators.learned.predictors import TreesFile, probabilities
from tracker.learning.changes import reports_changes
from tracker.learning.forests import FOLDS, Training
from tracker.learning.labelled import Feature, Labelled
from tracker.learning.rounding import rounded
from tracker.learning.stacking import Member
from tracker.learning.window_features import FeatureRows
from tracker.models.scale import TAIL
from tracker.models.trees import CompleteTree, Line
from tracker.numerics.types import Floats, Indices, Mask

_RARE = 0.001
_MOST_SCORED = 500_000
_LEANS = 0.1
"""The share of what the sensors tell, from which a value beyond all in training makes the belief a guess."""
_MARGIN = 0.25
"""How far beyond, as a share of the usual range."""


@dataclass(frozen=True)
class Grown:
    """A learned sensor, and what it says of rows that it was not fitted to."""

    trees: str
    inputs: dict[str, dict[str, Any]]
    """The settings of its sources."""
    answers: Floats
    """For each row, as `Predictor.predict` gives them; NaN where it was not scored, or had no reading yet."""
    read: Mask
    """The rows on which a source was read."""
    held: bool
    """Whether any source reports changes."""
    notes: list[str]


def grow_sensor(
    data: Labelled,
    truth: Floats,
    seed: int,
    progress: Callable[[str], None],
    kinds: Mapping[str, str] | None = None,
    derived: Iterable[DerivedConfig] = (),
) -> Grown:
    """`truth` has positions among `data.states`, or numbers if there are none; and NaN where it is unknown.

    `kinds` are those of the inputs that a config has settled, and what it has `derived` is offered too.
    """
    sources = [each for each in data.features if not each.texts]
    if not sources:
        raise TrackerError(f"{data.table.path}: trees need a column of numbers or of states")
    timed, kinds = data.table.times is not None, kinds or {}

    def is_held(source: Feature) -> bool:
        if source.name in kinds:
            return kinds[source.name] != "sample"
        return timed and reports_changes(source, data.times, data.entities)

    held = {source.name for source in sources if is_held(source)}
    rows = FeatureRows(data, sources, held, derived)
    known = np.flatnonzero(~np.isnan(truth) & rows.begun)
    folds = _folds(data)
    if len(np.unique(folds[known])) < 2 or len(known) < 4 * FOLDS:
        raise TrackerError(f"{data.table.path}: too few labelled rows follow a reading to grow trees")
    training = Training(data, rows, truth, known, folds, np.random.default_rng(seed))
    design = training.choose(progress)
    progress("Trees: growing the best design on all the rows")
    members = [training.member(design, fold) for fold in (*design.members, None)]
    if not data.states:
        members = training.with_spreads(design, members)
    answers = np.full((len(truth), max(2, len(data.states))), np.nan)
    scored = rows.begun & (
        data.groups // FOLDS % -(-len(truth) // _MOST_SCORED) == 0 if data.unit != "stretches" else True
    )
    for fold, member in zip(design.members, members, strict=False):
        for part in np.array_split(own := np.flatnonzero(scored & (folds == fold)), 1 + len(own) // 100_000):
            outputs = member.predict(rows.features(part))
            answers[part] = (
                probabilities(outputs) if data.states else np.c_[outputs[:, 0], np.exp(outputs[:, 1])]
            )
    file, effects = _file(data, rows, members[-1]), _effects(data, rows, members[-1], training.real)
    for source in sources:
        if not source.choices and effects[source.name] > _LEANS * sum(effects.values()):
            low, high, least, most = np.nanquantile(source.values, (TAIL, 1 - TAIL, 0, 1)).tolist()
            margin = _MARGIN * ((high - low) or (most - least))
            file.familiar[source.name] = least - margin, most + margin
    telling = [name for name in sorted(effects, key=lambda name: -effects[name])[:8] if effects[name]]
    size = f"{len(file.trees):,} trees over {len(file.features)} features"
    notes = [f"The learned sensor has {size}. Most telling: {', '.join(telling)}."]
    if data.table.zoneless and any("clock" in each for each in file.features):
        notes.append(
            "It reads the time of day, and times with no offset were taken as UTC. "
            "If they are local, fit again with --zone, or live readings will be hours off."
        )
    inputs = {each.name: _settings(each, rows) for each in sources}
    return Grown(msgspec.json.encode(file).decode(), inputs, answers, rows.read, bool(held), notes)


def _folds(data: Labelled) -> Indices:
    """A number's relation to its sensors often drifts, which only whole stretches of time show."""
    in_blocks = not data.states and data.unit == "days"
    return data.groups * FOLDS // (data.groups.max() + 1) if in_blocks else data.groups % FOLDS


def _file(data: Labelled, rows: FeatureRows, member: Member) -> TreesFile:
    """With rounded numbers, and only the features that are used. Each source keeps its present value."""
    width = len(rows.candidates)
    used = {f % width for tree in member.trees for f in tree.features} | {
        line.feature for line in member.lines
    }
    kept = [place for place, each in enumerate(rows.candidates) if place in used or each.rank == 0]
    places = {old: new for new, old in enumerate([*kept, *(width + place for place in kept)])}
    trees = [
        CompleteTree(
            tree.output, [places[f] for f in tree.features], tree.thresholds, list(map(rounded, tree.leaves))
        )
        for tree in member.trees
    ]
    lines = [
        Line(places[s.feature], s.low, s.high, s.centre, list(map(rounded, s.slopes))) for s in member.lines
    ]
    roots = Counter(f % len(kept) for tree in trees for f in tree.features[:1])
    specs, telling = [rows.candidates[place].spec for place in kept], [f for f, _ in roots.most_common(8)]
    states = {name: list(own) for name, own in rows.states.items()}
    return TreesFile(1, specs, list(data.states), member.base.tolist(), lines, trees, {}, telling, states)


def _effects(data: Labelled, rows: FeatureRows, member: Member, features: Floats) -> dict[str, float]:
    """For each source, the mean square change in the answer when its features are another row's."""
    some, forest = features[:: 1 + len(features) // 2000], member.forest(features.shape[1])

    def answer(rows: Floats) -> Floats:
        return probabilities(forest.predict(rows)) if data.states else forest.predict(rows)[:, 0]

    usual, others, effects = answer(some), np.random.default_rng(0).permutation(some), {}
    for source in rows.sources:
        changed, columns = some.copy(), rows.columns(source.name)
        changed[:, columns] = others[:, columns]
        effects[source.name] = float(np.square(answer(changed) - usual).mean())
    return effects


def _settings(source: Feature, rows: FeatureRows) -> dict[str, Any]:
    settings: dict[str, Any] = {"kind": "held"} if source.name in rows.held else {}
    if rows.states[source.name]:
        return settings | {"states": list(source.choices)}
    low, high = (float(f"{end:.6g}") for end in np.nanquantile(source.values, (_RARE, 1 - _RARE)))
    return (
        settings
        | ({"every": "irregular"} if settings else {})
        | ({"usual": [low, high]} if low < high else {})
    )
