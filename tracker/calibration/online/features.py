"""What was known of an entity at a posterior, as a row of numbers and the hashed words of its texts."""

import math
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker.errors import Invalid
from tracker.estimators.protocol import Estimator, Value, digest
from tracker.estimators.stepper import FilterState
from tracker.models.words import Text, tokenise

MOST_NUMBERS = 1024
MOST_WORDS = 128
"""The first so many distinct words of each text count."""
_LONGEST_TEXT = 4096
_FAINTEST = 1e-6
_LARGEST = 1e30

Singles = NDArray[np.float32]
Words = NDArray[np.uint16]


class FeatureRow(NamedTuple):
    """`numbers` (width,) has NaN for what is missing. `words` are distinct."""

    numbers: Singles
    words: Words

    def pack(self) -> bytes:
        return self.numbers.tobytes() + self.words.tobytes()


class KnownInputs:
    """Each input's age and latest value, and the estimator's own `features`.

    Columns are in order of name, so an edit that keeps a model's `version` keeps their meaning.
    """

    def __init__(self, estimator: Estimator[Any]) -> None:
        self._estimator = estimator
        self._own = sorted(estimator.features(estimator.start()))
        self.names = list(self._own)
        self._inputs: list[tuple[str, bool, bool, Sequence[str], list[str]]] = []
        ages = [-1] * len(self.names)
        for name, source in sorted(estimator.inputs.items()):
            lasts, text = source.config.kind in ("held", "control"), source.parse.form == Text.form
            states: Sequence[str] = getattr(source.parse, "states", ())
            self._inputs.append((name, lasts, text, states, sorted(states)))
            values = [f"{name} = {state}" for state in sorted(states)] or [name]
            ages += [-1, *[len(self.names) if source.config.kind == "sample" else -1] * len(values)]
            self.names += [f"age of {name}", *values]
        if len(self.names) > MOST_NUMBERS:
            problem = f"the inputs, their ages and their states make {len(self.names):,} numbers"
            raise Invalid(f"{problem}, and at most {MOST_NUMBERS:,} are learnt from", "calibration", "learn")
        self.ages = np.array(ages, np.intp)
        """For the value of a sample, the column of its age; else -1."""
        self.layout = digest(self.names)

    def of(self, estimate: FilterState) -> FeatureRow:
        """Ages are the logarithm of 1 more than their seconds. A text's number is that of its length."""
        own, held = self._estimator.features(estimate.state), estimate.held
        numbers, words = [own[name] for name in self._own], set[int]()
        for name, lasts, text, states, ordered in self._inputs:
            ts, value = held.latest.get(name, (None, None))
            if lasts:
                value = held.in_force.get(name)
                ts = None if value is None or name in held.facts else ts
            numbers.append(math.nan if ts is None else math.log1p(max(0.0, estimate.ts - ts)))
            if states:
                numbers += _by_state(value, states, ordered)
            elif text and isinstance(value, str):
                numbers.append(math.log1p(len(value)))
                words.update(_hashed(name, value))
            else:
                numbers.append(value if isinstance(value, float | int) else math.nan)
        finite = [number if -_LARGEST < number < _LARGEST else math.nan for number in numbers]
        return FeatureRow(np.array(finite, np.float32), np.array(sorted(words), np.uint16))

    def unpack(self, packed: bytes) -> FeatureRow:
        width = len(self.names)
        return FeatureRow(
            np.frombuffer(packed, np.float32, width), np.frombuffer(packed[4 * width :], np.uint16)
        )


def _by_state(value: Value, states: Sequence[str], ordered: list[str]) -> list[float]:
    """1 for a named state and 0 for the others; or the logarithm of each state's score."""
    if isinstance(value, str):
        return [float(state == value) for state in ordered]
    if isinstance(value, list) and len(value) == len(states):
        return [math.log(max(score, _FAINTEST)) for _, score in sorted(zip(states, value, strict=True))]
    return [math.nan] * len(states)


def _hashed(name: str, text: str) -> list[int]:
    """The hashing trick (Weinberger et al. 2009), which needs no vocabulary and so admits new words."""
    seed, words = zlib.crc32(name.encode(errors="replace")), dict.fromkeys(tokenise(text[:_LONGEST_TEXT]))
    return [zlib.crc32(word.encode(errors="replace"), seed) & 0xFFFF for word in list(words)[:MOST_WORDS]]
