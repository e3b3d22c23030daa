import math

from tests.report.test_report import Page
from tests.rig import tracker
from tracker.report.alarms import Tally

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
