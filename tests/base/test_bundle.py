import gc
import shutil
import zlib

import pytest

from tracker.base.bundle import recording
from tracker.base.packing import pack
from tracker.base.scenarios import SCENARIOS
from tracker.engine.config import load_config, unbundle_config
from tracker.errors import TrackerError

MODEL = """
family: bayes
variable: wet
states: [no, yes]
prior: {no: 0.7, yes: 0.3}
inputs: {drop: {gaussian: {no: {mean: 0, sd: 1}, yes: {mean: %s, sd: 1}}}}
"""


def test_a_config_loads_from_its_bundle_when_its_files_have_gone(tmp_path):
    for folder, mean in (("site", 1), ("shared", 2), ("elsewhere", 3)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "model.yaml").write_text(MODEL % mean)
    (tmp_path / "shared/outer.yaml").write_text("include: model.yaml")
    (tmp_path / "site/tracker.yaml").write_text(f"""
    models:
      a: {{include: model.yaml}}
      b: {{include: ../shared/outer.yaml}}
      c: {{include: {tmp_path}/elsewhere/model.yaml}}
    """)
    config = load_config(tmp_path / "site")
    shutil.rmtree(tmp_path)
    again = unbundle_config(config.origin.bundle)
    versions = [model.version for model in again.models.values()]
    assert versions == [model.version for model in config.models.values()] and len(set(versions)) == 3
    assert again.fingerprint == config.fingerprint
    root = again.origin.unpacked.root
    del again
    gc.collect()
    assert not root.exists()


@pytest.mark.parametrize("scenario", ["laser", "spam", "landmarks", "textbook"])
def test_maps_tables_and_networks_are_bundled(scenario, tmp_path):
    config = load_config(shutil.copytree(SCENARIOS / scenario, tmp_path / scenario))
    shutil.rmtree(tmp_path)
    assert unbundle_config(config.origin.bundle).fingerprint == config.fingerprint


def bundle(files, links=None):
    return zlib.compress(pack([{place: text.encode() for place, text in files.items()}, links or {}]))


def test_a_bundle_neither_holds_nor_runs_code(tmp_path):
    text = "models: {m: {family: particle, custom: {file: model.py}, inputs: {x: {}}}}"
    ran = f"open({str(tmp_path / 'ran')!r}, 'w').close()"
    (tmp_path / "model.py").write_text(ran)
    with pytest.raises(TrackerError, match="cannot bring code"):
        unbundle_config(bundle({"0/tracker.yaml": text, "0/model.py": ran}, {"0/model.py": "0/model.py"}))
    with pytest.raises(TrackerError, match="there is no file"):
        unbundle_config(bundle({"0/tracker.yaml": text.replace("model.py", str(tmp_path / "model.py"))}))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("damaged", [b"nonsense", bundle({"0/../../x": ""}), bundle({"/x/y": ""})])
def test_a_damaged_bundle_is_refused(damaged):
    with pytest.raises(TrackerError, match="stored config is damaged"):
        unbundle_config(damaged)


def test_a_file_that_is_saved_during_the_loading_is_noticed(tmp_path):
    (path := tmp_path / "tracker.yaml").write_text("seed: 1")
    with recording(path) as recorded:
        path.write_text("seed: 2")
    with pytest.raises(TrackerError, match="changed while it was being read"):
        recorded.bundle()
