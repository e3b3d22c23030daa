"""The crash trial's configs, and how its output is judged.

The two configs differ only in ways whose effect does not depend on the time of the edit. So after n readings,
an entity's posterior must be that of an engine which has had the same n under one config all along.
"""

import json
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from math import isclose

from tracker.engine import Engine, load_config

# A coin's belief moves one step up or down, so its posteriors show which readings it had, in any order.
_MODELS = """
models:
  ward:
    family: hmm
    variable: sepsis
    states: [no, yes]
    rates: {no: {yes: 0.02}, yes: {no: 0.05}}
    refresh: null
    inputs:
      hr: {gaussian: {no: {mean: 80, sd: 30}, yes: {mean: 84, sd: 30}}, every: irregular, max: HIGHEST}
  coin:
    family: bayes
    variable: bias
    states: [fair, heavy]
    prior: {fair: FAIR, heavy: HEAVY}
    refresh: null
    inputs:
      toss:
        categorical: {fair: {heads: 0.5, tails: 0.5}, heavy: {heads: 0.501, tails: 0.499}}
        every: irregular
"""
_SPARE = """\
  spare:
    family: bayes
    variable: bias
    states: [fair, heavy]
    inputs: {toss: {categorical: {fair: {heads: 0.5, tails: 0.5}, heavy: {heads: 0.9, tails: 0.1}}}}
"""
PRIORS = 0.5, 0.25
CONFIGS = [
    _MODELS.replace("HIGHEST", str(highest)).replace("FAIR", str(1 - heavy)).replace("HEAVY", str(heavy))
    + more
    for heavy, highest, more in zip(PRIORS, (300, 250), ("", _SPARE), strict=True)
]
"""An edit gives both models another `version`, moves every coin's belief, and changes the subscriptions."""
BROKEN = [
    CONFIGS[0].replace("[no, yes]", "[no, yes"),
    CONFIGS[1].replace("sd: 30", "sd: -30"),
    CONFIGS[1].replace("fair", "light"),
]
"""No YAML, no model, and one that the stored state does not fit."""


@dataclass
class Outcome:
    """What became of a trial's readings."""

    faults: Counter = field(default_factory=Counter)
    kills: int = 0
    edits: int = 0
    sent: int = 0
    lost: int = 0
    doubled: int = 0
    too_late: int = 0
    """Of those lost: the readings that came so far out of order that the service refused them."""
    unlike_replay: int = 0
    """Entities whose posteriors are not those of a replay in the order of sending."""
    misedited: int = 0
    """Entities that missed an edit, or had one too many."""
    stale: int = 0
    """Entities whose retained posterior is not their last."""
    repeats: int = 0
    """Posteriors that were published again, as is allowed."""
    conflicts: int = 0
    """Posteriors that were published again with other content."""
    difference: str = ""
    """The first posterior that was not as it should be."""
    notices: Counter = field(default_factory=Counter)

    @property
    def exact(self):
        wrong = self.unlike_replay, self.misedited, self.stale, self.conflicts
        return not (self.lost or self.doubled or any(wrong))


class Verdict:
    """Takes what is sent and what is published. An edit's posterior is the first with another `version`."""

    def __init__(self, folder):
        self.outcome, self.answers = Outcome(), 0
        self.sent, self._published = defaultdict(list), defaultdict(dict)
        self._edits_before = defaultdict(list)
        """For each entity: the edits that were made before its first reading, and its first posterior."""
        self._edited, self._versions = Counter(), {}
        self._engines = []
        for text in CONFIGS:
            (path := folder / "oracle.yaml").write_text(text)
            self._engines.append(Engine(load_config(path)))

    def note_reading(self, key, reading):
        if key not in self.sent:
            self._edits_before[key].append(self.outcome.edits)
        self.sent[key].append(reading)
        self.outcome.sent += 1

    def note_posterior(self, payload):
        posterior = json.loads(payload)
        by_seq = self._published[key := (posterior["model"], posterior["entity"])]
        if first := by_seq.get(posterior["seq"]):
            self.outcome.repeats += 1
            if json.loads(first) != posterior:
                self.outcome.conflicts += 1
                self._note_difference(f"published {first.decode()}, and then {payload.decode()}")
            return
        if not by_seq:
            self._edits_before[key].append(self.outcome.edits)
        self._edited[key] += self._versions.get(key, posterior["version"]) != posterior["version"]
        by_seq[posterior["seq"]], self._versions[key] = payload, posterior["version"]
        self.answers += 1

    @property
    def awaited(self):
        """How many posteriors are still to come, of readings and of edits."""
        readings = (len(it) + self._edited[key] - len(self._published[key]) for key, it in self.sent.items())
        edits = (self.outcome.edits - it[-1] - self._edited[key] for key, it in self._edits_before.items())
        return sum(max(0, each) for each in (*readings, *edits)) - self.outcome.too_late

    def latest(self):
        return {key: json.loads(it[max(it)]) for key, it in self._published.items() if it}

    def judge(self):
        outcome = self.outcome
        for key, readings in self.sent.items():
            by_seq = self._published[key]
            posteriors = [json.loads(by_seq[seq]) for seq in sorted(by_seq)]
            configs = [self._config_of(each) for each in posteriors]
            by_edit = [before != after for before, after in pairwise(configs[:1] + configs)]
            had = Counter({None: by_edit.count(False)})
            if key[0] == "coin" and posteriors:
                heavy = [PRIORS[configs[0]], *(it["beliefs"]["bias"]["probs"]["heavy"] for it in posteriors)]
                steps = zip(pairwise(heavy), by_edit, strict=True)
                had = Counter("heads" if new > old else "tails" for (old, new), edit in steps if not edit)
            sent = Counter(each.get("toss") for each in readings)
            outcome.lost += (sent - had).total()
            outcome.doubled += (had - sent).total()
            most, least = (outcome.edits - self._edits_before[key][end] for end in (0, -1))
            outcome.misedited += bool(posteriors) and not (
                least <= sum(by_edit) <= most and configs[-1] == outcome.edits % 2
            )
            if sent == had:
                outcome.unlike_replay += not self._replays(
                    key, zip(posteriors, configs, by_edit, strict=True)
                )
        return outcome

    def _note_difference(self, text):
        self.outcome.difference = self.outcome.difference or text

    def _config_of(self, posterior):
        versions = [each.runtimes[posterior["model"]].events.version for each in self._engines]
        return versions.index(posterior["version"])

    def _replays(self, key, posteriors):
        # Clocks are judged by other rules where there is no arrival time, so the replay gets one.
        readings, now, edited = iter(self.sent[key]), time.time(), False
        for seq, (posterior, config, by_edit) in enumerate(posteriors, 1):
            if not by_edit:
                # An unstamped reading's posterior shows its arrival time.
                reading = {"ts": posterior["ts"], **next(readings)}
                replayed = [each.read(*key, reading, now)[0].payload for each in self._engines]
            expected, edited = replayed[config] | {"seq": seq}, edited or by_edit
            if by_edit:
                expected["evidence"] = {"log_likelihood": 0.0}
            # A prior is corrected by a division, which rounds.
            if not (posterior == expected or (edited and _close(posterior, expected))):
                self._note_difference(f"published {posterior}, but the replay has {expected}")
                return False
        return True


def _close(one, other):
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_close(one[key], other[key]) for key in one)
    return one == other or (isinstance(one, float) and abs(one) < 1e3 and isclose(one, other, rel_tol=1e-9))
