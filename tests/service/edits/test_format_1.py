"""Edits of the kept store of format 1, which has a model of every family of its time."""

import gzip

import pytest

from tests.engine.rig import on
from tests.service.edits.rig import BAYES, cleared
from tests.service.test_formats import FIRST_MODELS, STORES, readings
from tracker.engine import load_config
from tracker.service.storage.sqlite import FILE_NAME


@pytest.fixture
def models(tmp_path):
    (tmp_path / FILE_NAME).write_bytes(gzip.decompress((STORES / "1.sqlite3.gz").read_bytes()))
    return {name: model for name, model in load_config(STORES).models.items() if name in FIRST_MODELS}


def test_an_upgrade_alone_publishes_nothing_and_takes_no_entity_for_reset(folder, models):
    assert folder.start(models=models) == []
    entities = [runtime.entities["patient"] for runtime in folder.engine.runtimes.values()]
    assert [entity.started_from for entity in entities] == [None] * len(models)


def test_its_removed_models_are_cleared_from_the_present_topics(folder, models):
    events = folder.start(BAYES)
    assert folder.restored.left == dict.fromkeys(models, 1)
    topics = [f"beliefs/{model}/{end}" for model in models for end in ("patient/posterior", "calibration")]
    assert sorted(cleared(events)) == sorted(topics)
    assert len(on("posterior", folder.start(models=models))) == len(models)


def test_every_family_is_renamed_and_runs_its_window_again_to_the_same_belief(folder, models):
    def beliefs(prefix):
        events = [folder.engine.handle(next(readings(prefix + model, [3.5, 20]))) for model in models]
        return [on("posterior", each)[0]["beliefs"] for each in events]

    folder.start(models=models)
    folder.start(models=models)
    expected = beliefs("")
    folder.crash()
    renamed = load_config(STORES).models
    for name, model in renamed.items():
        model.config, model.fingerprint = model.config.model_copy(update={"renamed_from": name}), "other"
    events = folder.start(models={f"new_{name}": model for name, model in renamed.items()})
    assert "error" not in {each["status"] for each in on("posterior", events) if each}
    for model, seen, old in zip(models, beliefs("new_"), expected, strict=True):
        # The kept particles were drawn on another processor.
        assert seen == old or model in ("robot", "vitals")
