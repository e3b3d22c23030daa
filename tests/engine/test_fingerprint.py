import pytest

from tracker.engine import load_config

CONFIG = """
routes:
  - topic: plant/{entity}
    model: pump
    when: {ok: true}
    time: {path: at, zone: Europe/Berlin}
    read: {x: {path: value, scale: 2}}
models:
  pump:
    family: ensemble
    members:
      slow: &member
        family: kalman
        components: {x: {type: reverting, sd: 1, timescale: 1h}}
        inputs: {x: {sd: 1}}
      other: *member
  valve:
    family: hmm
    variable: stuck
    states: [no, yes]
    rates: {no: {yes: 0.02}, yes: {no: 0.05}}
    inputs:
      y: {gaussian: {no: {mean: 0, sd: 1}, yes: {mean: 1, sd: 1}}}
"""


def fingerprint(folder, text):
    (folder / "tracker.yaml").write_text(text)
    return load_config(folder).fingerprint


def test_comments_and_metrics_leave_it_the_same(tmp_path):
    same = CONFIG, CONFIG + "# A note", CONFIG + "metrics: {entities: [valve]}"
    assert len({fingerprint(tmp_path, text) for text in same}) == 1


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("plant/", "works/"),
        ("ok: true", "fine: true"),
        ("Berlin", "London"),
        ("path: value", "path: reading"),
        ("scale: 2", "scale: 3"),
        ("x: {sd: 1}", "x: {sd: 1, lateness: 1h}"),
        ("y: {", "y: {every: irregular, "),
        ("y: {", "y: {min: -5, "),
    ],
)
def test_every_edit_changes_it(before, after, tmp_path):
    assert fingerprint(tmp_path, CONFIG) != fingerprint(tmp_path, CONFIG.replace(before, after))
