"""A room with a door and a motion sensor: plain quantities, translated into an `hmm`."""

import math
from itertools import pairwise
from statistics import NormalDist
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from tracker.base.documents import Duration, PositiveDuration
from tracker.base.times import DAY, HOUR, MINUTE
from tracker.config.model import EventConfig, ModelConfig
from tracker.estimators import health
from tracker.estimators.capabilities import Capability
from tracker.estimators.fitting import Fitter
from tracker.estimators.hmm.config import Aliased, HiddenMarkovConfig
from tracker.estimators.hmm.model import HiddenMarkov
from tracker.estimators.hmm.sampling import HeldInput
from tracker.estimators.protocol import Beliefs, Input, Step, Variable
from tracker.numerics.types import Floats

_MOTION = {"motion": "yes", "detected": "yes", "active": "yes"}
_MOTION |= {"no motion": "no", "no_motion": "no", "clear": "no", "inactive": "no"}

_LINGERING = ("lingering 1", "lingering 2", "lingering 3")
"""Stages that time how long the sensor stays on after the door has closed. The afterglow of someone who left
seldom outlasts them all, and unbroken motion does."""

STUCK_ON = 60.0
"""The surprise, in nats, at which unbroken motion is put down to the sensor. Unbroken quiet never is."""
_AJAR = 0.2
"""How long a simulated door stays open, as a share of how long it stays closed."""
_SURPRISE, _MOVING = -2, -1
_QUANTILE = NormalDist().inv_cdf


class RoomConfig(ModelConfig):
    """Whether a room is occupied, from its doors and motion sensors."""

    stale_after: PositiveDuration | None = DAY
    """The silence that makes a room stale; `null` is never."""
    typical_stay: Duration = Field(default=30 * MINUTE, ge=1)
    """How long the room typically stays occupied."""
    typical_absence: Duration = Field(default=3 * HOUR, ge=1)
    """How long it typically stays empty."""
    motion_every: Duration = Field(default=5 * MINUTE, ge=1)
    """How often someone in the room sets off the motion sensor."""
    motion_stays_on: Duration = Field(default=MINUTE, ge=1)
    """How long the sensor stays on after the last motion."""
    false_triggers_a_day: float = Field(default=0.5, ge=1e-6, le=10_000)
    """How often the sensor fires in an empty room."""
    unnoticed_entries_a_day: float = Field(default=2.0, ge=0, le=10_000)
    """How often someone comes in while the door is reported closed."""
    door_true_means: Literal["open", "closed"] = "open"
    """What `true`, `ON` and `1` from the door mean. Zigbee's `contact` needs `closed`."""


def as_hmm(room: RoomConfig) -> dict[str, Any]:
    """`settled` is someone who was seen behind the closed door, and who may now keep still for any time."""
    false, unnoticed = room.false_triggers_a_day / DAY, room.unnoticed_entries_a_day / DAY
    hold, leaving = room.motion_stays_on, 1 / room.typical_stay
    other = "closed" if room.door_true_means == "open" else "open"
    aliases = {"true": room.door_true_means, "false": other, "opened": "open", "close": "closed"}
    switch = {
        "empty": {"on": hold, "off": 1 / false},
        "active": {"on": 3 * hold, "off": 1 / (false + 1 / room.motion_every)},
        # Silence is as likely as in an empty room that nobody enters, so it favours neither.
        "settled": {"on": hold, "off": 1 / (false + unnoticed)},
    }
    switch |= dict.fromkeys(_LINGERING, switch["active"])
    restart = {stage: {"active": 1} for stage in _LINGERING}
    stages = {a: {b: 1 / hold} for a, b in pairwise(("active", *_LINGERING, "settled"))}
    share = room.typical_stay / (room.typical_stay + room.typical_absence)
    seen = {"active": {"settled": 0.9}, "settled": {"active": 0.1}}
    return {
        "variable": "occupied",
        "states": list(switch),
        "prior": dict.fromkeys(switch, 0) | {"empty": 1 - share, "active": share},
        "rates": {
            "empty": {"active": 1 / room.typical_absence},
            "active": {"empty": leaving},
            "settled": {"active": 1 / hold},
        },
        "controls": {"door": {"values": ["open", "closed"], "aliases": aliases}},
        "inputs": {"motion": {"kind": "held", "switch": switch}},
        "when": {
            "door=closed": {"empty": {"active": unnoticed}, "active": {}, "settled": {}},
            "door=closed, motion=yes": stages,
        },
        "jumps": [
            {
                "on": "door=open",
                "transition": {"empty": {"active": 0.5}, "settled": {"active": 1}, **restart},
            },
            {"on": "motion=no", "transition": restart},
            {"on": "door=closed", "transition": {"active": {"empty": 0.5}}},
            {"on": "motion=yes", "when": "door=closed", "transition": seen},
        ],
    }


class Room(HiddenMarkov):
    """A state ends with −log P(the motion sensor keeps its value this long), and whether it is on.

    At each change that chance is uniform if the model is right (time rescaling), which gives `fit`.
    """

    Config: ClassVar[type[ModelConfig]] = RoomConfig
    fitter = Fitter("tracker.learning.refit.command:refit_room", ("label", "start", "fixed"))

    def __init__(self, config: RoomConfig) -> None:
        super().__init__(HiddenMarkovConfig.model_validate({"family": "hmm", **as_hmm(config)}))
        self.config = config
        self._watch_inputs(["motion"])
        self.variables = {"occupied": Variable(("no", "yes"))}
        motion = Input(self.inputs["motion"].config, Aliased(("no", "yes"), _MOTION))
        self.inputs = {**self.inputs, "motion": motion}

    def start(self, key: int = 0, beliefs: Beliefs | None = None) -> Floats:
        if beliefs:
            probs = beliefs["occupied"]["probs"]
            hidden = dict.fromkeys(self.states, 0.0) | {"empty": probs["no"], "active": probs["yes"]}
            beliefs = {"occupied": {"probs": hidden}}
        return np.append(super().start(key, beliefs), [0.0, 0.0])

    def step(self, state: Floats, step: Step) -> tuple[Floats, float]:
        moved, log_likelihood = super().step(state, step)
        before, now = step.during.get("motion"), step.after.get("motion")
        if before == now:
            moved[_SURPRISE] -= log_likelihood
            return moved, log_likelihood
        if before and now:
            unchanged = Step(step.elapsed, during=step.during, after=step.during, ts=step.ts)
            chance = math.exp(self._cross(state.copy(), unchanged) - state.item(_SURPRISE))
            z = _QUANTILE(min(max(chance, 1e-9), 1 - 1e-9))
            health.observe(moved[self._health].reshape(self._healthy.shape), 0, z, 1.0, False)
        moved[_SURPRISE], moved[_MOVING] = 0.0, now == "yes"
        return moved, log_likelihood

    def lacks(self) -> dict[Capability, str]:
        """It publishes fewer states than its chain has, and a ranking speaks of the chain's."""
        return super().lacks() | {"rank": ""}

    def _published(self, state: int) -> str:
        return "no" if self.states[state] == "empty" else "yes"

    def _held_inputs(self) -> dict[str, HeldInput]:
        """A door that is not given opens about once a stay. It is a control, so it ignores the state."""
        assert isinstance(self.config, RoomConfig)
        stay = self.config.typical_stay
        leaving = {"closed": np.full(self._size, 1 / stay), "open": np.full(self._size, 1 / (_AJAR * stay))}
        door = HeldInput(lambda _, random: "open" if random.random() < _AJAR else "closed", leaving=leaving)
        return {"door": door} | super()._held_inputs()

    def summarise(self, state: Floats) -> dict[str, Any]:
        summary = super().summarise(state)
        if state[_MOVING] and state[_SURPRISE] > STUCK_ON:
            summary["health"]["suspect"] = {"motion": "stuck: it has been on for implausibly long"}
        return summary

    def _inside(self, event: EventConfig) -> tuple[int, ...]:
        published = ["no" if state == "empty" else "yes" for state in self.states]
        return tuple(place for place, state in enumerate(published) if state in event.states)

    def _beliefs(self, logs: list[float]) -> Beliefs:
        hidden = super()._beliefs(logs)["occupied"]["probs"]
        return {"occupied": {"probs": {"no": hidden.pop("empty"), "yes": min(1.0, sum(hidden.values()))}}}
