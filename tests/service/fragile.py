"""A third party's family, which sums its readings, and which marked values hold up or bring down."""

import os
import signal
import threading
import time
from pathlib import Path
from typing import ClassVar

from tracker.estimators import Estimator, Input, InputConfig, ModelConfig, Variable
from tracker.values import Number

EXIT, KILL, HANG, HELD, SLOW, OMEN = 901, 902, 903, 904, 905, 906
"""`HELD` waits for the `gate`. `OMEN` does no harm until its entity's belief is next refreshed."""

gate, reached = threading.Event(), threading.Event()
spared = []
"""The ids of processes that only wait for the `gate` where others would die."""


class FragileConfig(ModelConfig):
    seconds: float = 0.0
    """What a `SLOW` reading takes."""


class Fragile(Estimator):
    Config = FragileConfig
    temporal = True
    inputs: ClassVar = {"x": Input(InputConfig(), Number())}
    variables: ClassVar = {"sum": Variable()}

    def start(self, key=0, beliefs=None):
        return [0.0, 0.0]

    def step(self, state, step):
        total, last = state
        if last == OMEN and not step.fresh:
            self._suffer(EXIT)
        for _, last in step.fresh:
            self._suffer(last)
            total += last
        return [total, last], 0.0

    def summarise(self, state):
        quantiles = {"0.05": state[0] - 1.645, "0.5": state[0], "0.95": state[0] + 1.645}
        return {"beliefs": {"sum": {"mean": state[0], "sd": 1.0, "quantiles": quantiles}}}

    def _suffer(self, value):
        if value == HELD or (value in (EXIT, KILL) and os.getpid() in spared):
            reached.set()
            gate.wait()
        elif value == EXIT:
            os._exit(3)
        elif value == KILL:
            os.kill(os.getpid(), signal.SIGKILL)
        elif value in (HANG, SLOW):
            time.sleep(self.config.seconds if value == SLOW else 1e6)


def install(folder):
    """Makes the family known to processes that get the environment which this returns."""
    (package := folder / "fragile-1.dist-info").mkdir(exist_ok=True)
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: fragile\nVersion: 1\n")
    (package / "entry_points.txt").write_text(f"[tracker.families]\nfragile = {__name__}:Fragile\n")
    root = str(Path(__file__).parents[2])
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), root])}
