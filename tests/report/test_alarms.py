import math
import random

import pytest

from tests.report.test_report import Page
from tests.rig import tracker
from tracker.report.alarms import Tally, time_outside_episodes

CONFIG = """
models:
  m:
    family: bayes
    variable: ill
    states: [no, yes]
    inputs: {risk: {evidence: classifier}}
    alarms: {call: {of: ill.yes, raise: LEVEL}}
"""


def test_alarms_are_matched_to_episodes():
    labels = [(float(t), 10 <= t < 20 or 40 <= t < 45 or 70 <= t < 80) for t in range(100)]
    alarms = [(5, 7), (12, 25), (30, 33), (45, 47), (73, 74), (76, 78), (200, math.inf)]
    strict, lenient = Tally(), Tally()
    strict.add(alarms, labels, lead=0)
    lenient.add(alarms, labels, lead=10)
    assert strict == Tally(alarms=7, judged=6, false=3, episodes=3, delays=[2, 3])
    assert lenient == Tally(alarms=7, judged=6, false=1, episodes=3, delays=[-5, -10, 3])


@pytest.mark.slow
def test_two_rule_sets_are_compared_on_one_file(tmp_path):
    hours = {3: (0.6, 0), 10: (0.6, 1), 11: (0.95, 1), 20: (0.6, 1)}
    rows = [f"{1.7e9 + 3600 * h},{','.join(map(str, hours.get(h, (0.1, 0))))}" for h in range(25)]
    (tmp_path / "day.csv").write_text("\n".join(["time,risk,ill", *rows]))
    for name, level in (("keen", "0.55"), ("calm", "0.9")):
        (tmp_path / f"{name}.yaml").write_text(CONFIG.replace("LEVEL", level))
    page = Page(tracker("report", "keen.yaml", "day.csv", "--compare", "calm.yaml", cwd=tmp_path).stdout)
    assert page.row("Alarms per entity-day") == ["3", "1"]
    assert page.row("False alarms") == ["33% (1 of 3)", "0% (0 of 1)"]
    assert page.row("Missed episodes") == ["0% (0 of 2)", "50% (1 of 2)"]
    assert page.row("Median delay") == ["0 s after the start", "60 min after the start"]


def test_time_outside_episodes_agrees_with_counting_seconds():
    chance = random.Random(0)
    for _ in range(200):
        holds, lead = [chance.random() < 0.2 for _ in range(20) for _ in range(3)], chance.choice([0, 2, 9])
        edges = [*sorted(chance.sample(range(-5, 70), 7)), math.inf]
        alarms = list(zip(edges[::2], edges[1::2], strict=True))
        calm = [t for t in range(59) if not any(holds[t : t + lead + 1])]
        raised = [t for t in calm if any(start <= t < end for start, end in alarms)]
        assert time_outside_episodes(alarms, list(enumerate(holds)), lead) == (len(raised), len(calm))


@pytest.mark.slow
def test_a_rule_that_is_always_on_shows_it_and_one_episode_brings_a_caution(tmp_path):
    rows = [f"{1.7e9 + 3600 * h},{0.95 if 9 <= h < 14 else 0.4},{int(10 <= h < 14)}" for h in range(25)]
    (tmp_path / "day.csv").write_text("\n".join(["time,risk,ill", *rows]))
    for name, level in (("always", "0.1"), ("sound", "0.9")):
        (tmp_path / f"{name}.yaml").write_text(CONFIG.replace("LEVEL", level))
    result = tracker("report", "always.yaml", "day.csv", "--compare", "sound.yaml", cwd=tmp_path)
    page = Page(result.stdout)
    assert page.row("False alarms") == page.row("Missed episodes") == ["0% (0 of 1)"] * 2
    assert page.row("Time raised outside episodes") == ["100.0% (20 h of 20 h)", "5.0% (60 min of 20 h)"]
    assert page.row("AUROC") == [f"{1 - 0.5 / 21:.4}"] * 2
    assert result.stdout.count("<th>Caution</th><td>too few independent cases") == 2
    assert "too few independent cases of 'yes'" in result.stderr
