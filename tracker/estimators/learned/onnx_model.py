"""Runs a user's own classifier or regressor with ONNX Runtime."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tracker.base.files import file_errors
from tracker.config.derived import DerivedConfig, LearnedConfig
from tracker.errors import Invalid, require_known
from tracker.estimators.learned.predictors import Predictor, probabilities
from tracker.numerics.types import Floats

MAX_BYTES = 100 * 2**20
_NUMBERS: Mapping[str, type] = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(float16)": np.float16,
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
    "tensor(bool)": np.bool_,
}
_TEXT = "tensor(string)"
_SCORES = ("tensor(float", "tensor(double", "seq(map(")


class OnnxModel(Predictor):
    """The features fill its inputs in order. Raises `Invalid` if the model does not suit the settings."""

    def __init__(self, config: LearnedConfig, states: Mapping[str, Sequence[str]], amount: bool) -> None:
        """`states` has those of the sources that name any. With `amount`, one number out is a regressor's."""
        self._config, self._session = config, self._open(config)
        given = self._session.get_inputs()
        shapes = [[size if isinstance(size, int) else 1 for size in each.shape[1:]] for each in given]
        widths = [math.prod(shape) for shape in shapes]
        self.features = config.features or [DerivedConfig(latest=each.name) for each in given]
        self.waits = not config.takes_missing
        by_name = {getattr(each, "latest", None): each for each in self.features}
        if len(by_name) == len(self.features) and by_name.keys() == {each.name for each in given}:
            self.features = [by_name[each.name] for each in given]
        if len(given) == 1 and len(given[0].shape) == 2 and not isinstance(given[0].shape[1], int):
            shapes, widths = [[len(self.features)]], [len(self.features)]
        if sum(widths) != len(self.features):
            listed = f"{len(config.features)} are listed" if config.features else "none is listed"
            raise Invalid(f"the model takes {sum(widths)} numbers, and {listed}", "features")
        self._batches = not any(each.shape and isinstance(each.shape[0], int) for each in given)
        self._feeds: list[tuple[str, slice, list[int], Any]] = []
        for each, shape, end in zip(given, shapes, np.cumsum(widths).tolist(), strict=True):
            span = slice(end - math.prod(shape), end)
            names = [states.get(getattr(feature, "latest", "")) for feature in self.features[span]]
            if each.type not in _NUMBERS and not (each.type == _TEXT and all(names)):
                hint = "; list its source under this sensor's `inputs`, with its `states`" * (
                    each.type == _TEXT
                )
                raise Invalid(f"the model's input {each.name!r} takes {each.type}{hint}", "onnx")
            self._feeds.append((each.name, span, shape, _NUMBERS.get(each.type, names)))
        self._output = self._choose_output()
        try:
            first = self._run(np.zeros((1, len(self.features))))
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise Invalid(f"the model fails on a row of zeros: {error}"[:400], "onnx") from None
        keys, self._width = list(first[0]) if isinstance(first, list) else [], _numbers(first, 1).shape[1]
        if not self._width:
            raise Invalid(f"{self._output!r} holds no numbers", "output")
        count = max(self._width, 2)
        self.classes = config.classes or list(map(str, keys or range(count)))
        self.numbered = not (config.classes or any(isinstance(key, str) for key in keys))
        if amount and self._width == 1 and not (config.classes or config.logits):
            self.classes = None
        elif len(self.classes) != count:
            raise Invalid(f"the model scores {count} classes", "classes")
        elif self.numbered and not amount and any(each.type == _TEXT for each in self._session.get_outputs()):
            raise Invalid(
                "the model's classes have names, but its scores do not say which is which; list them as it "
                "orders them, which for scikit-learn is `classes_`",
                "classes",
            )

    def _open(self, config: LearnedConfig) -> Any:
        try:
            import onnxruntime
        except ImportError:
            raise Invalid("this needs the 'onnx' extra: pip install onnxruntime", "onnx") from None
        assert config.onnx is not None
        with file_errors(config.onnx):
            if (size := config.onnx.stat().st_size) > MAX_BYTES:
                raise Invalid(f"the file has {size:,} bytes, and the limit is {MAX_BYTES:,}", "onnx")
            content = config.onnx.read_bytes()
        self.digest, self.nbytes = hashlib.sha256(content).hexdigest(), size
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        except Exception as error:
            problem = f"{config.onnx.name} is no ONNX model in one file: {error}"
            raise Invalid(problem[:400], "onnx") from None

    def _choose_output(self) -> str:
        outputs = {each.name: each.type for each in self._session.get_outputs()}
        scores = [name for name, kind in outputs.items() if kind.startswith(_SCORES)]
        if (name := self._config.output) is not None:
            require_known("output of scores", name, scores, "output")
            return name
        if len(likely := [name for name in scores if "prob" in name.lower()] or scores) != 1:
            raise Invalid(f"name the output that has scores; there are {', '.join(outputs)}", "output")
        return str(likely[0])

    def _run(self, rows: Floats) -> Any:
        feeds = {}
        for name, span, shape, kind in self._feeds:
            part: Any = rows[:, span]
            if isinstance(kind, list):
                part = [
                    [own[int(x)] if x == x else "" for own, x in zip(kind, row, strict=True)] for row in part
                ]
            feeds[name] = np.asarray(part, object if isinstance(kind, list) else kind).reshape(-1, *shape)
        return self._session.run([self._output], feeds)[0]

    def predict(self, rows: Floats) -> Floats:
        ready = np.flatnonzero(self._config.takes_missing | ~np.isnan(rows).any(axis=1))
        outputs, size = np.full((len(rows), self._width), np.nan), 4096 if self._batches else 1
        for first in range(0, len(ready), size):
            part = ready[first : first + size]
            outputs[part] = _numbers(self._run(rows[part]), len(part))
        if self.classes is None:
            return outputs
        if self._config.logits:
            return probabilities(outputs)
        if self._width == 1:
            outputs = np.hstack([1 - outputs, outputs])
        if (wrong := (outputs.min(axis=1) < -1e-3) | (abs(outputs.sum(axis=1) - 1) > 0.01)).any():
            said = outputs[wrong][0, -self._width :].round(3).tolist()
            raise Invalid(
                f"the model gave {said}, which are no probabilities; set this if they are logits", "logits"
            )
        # Single precision, or a vote of trees, gives an exact 0, which would force certainty.
        return probabilities(np.log(np.maximum(outputs, 1e-6)))


def _numbers(answer: Any, rows: int) -> Floats:
    """scikit-learn's converter gives a dict of classes for each row."""
    table = [list(each.values()) for each in answer] if isinstance(answer, list) else answer
    return np.asarray(table, np.float64).reshape(rows, -1)
