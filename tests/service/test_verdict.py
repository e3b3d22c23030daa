"""The crash trial's judge can fail."""

import json

import pytest

from tests.service.verdict import CONFIGS, Verdict
from tracker.engine import Engine, load_config

T = 1_700_000_000
SENT = {
    "coin": [{"toss": each} for each in ("heads", "tails", "tails")],
    "ward": [{"hr": each} for each in (70, 95, 95)],
}


@pytest.mark.parametrize("model", SENT)
@pytest.mark.parametrize(
    ("worked", "fault"),
    [([0, 1, 2], None), ([0, 2], "lost"), ([0, 1, 1, 2], "doubled"), ([1, 0, 2], "unlike_replay")],
)
def test_each_way_to_miscount_is_found(tmp_path, model, worked, fault):
    (path := tmp_path / "tracker.yaml").write_text(CONFIGS[0])
    verdict, engine, sent = Verdict(tmp_path), Engine(load_config(path)), SENT[model]
    for reading in sent:
        verdict.note_reading((model, "e"), reading)
    for step, place in enumerate(worked):
        (event,) = engine.read(model, "e", {"ts": T + step, **sent[place]}, T + step)
        verdict.note_posterior(json.dumps(event.payload).encode())
    outcome = verdict.judge()
    assert [each for each in ("lost", "doubled", "unlike_replay") if getattr(outcome, each)] == [
        fault
    ] * bool(fault)
    assert outcome.exact == (not fault)
