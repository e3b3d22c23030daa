import json
from html.parser import HTMLParser

import numpy as np
import pytest
from sklearn.metrics import brier_score_loss

from tests.rig import tracker

MODEL = """
models:
  m:
    family: bayes
    variable: ill
    states: [no, yes]
    inputs:
      x: {kind: held, gaussian: {no: {mean: 0, sd: SD}, yes: {mean: 1, sd: SD}}}
"""
HOSTILE = "</script><img src=x onerror='alert(1)'>"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.figures, self.tags, self.rows, self._cell = [], [], [], False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self._cell = tag in ("td", "th")
        if tag == "tr":
            self.rows.append([])
        if tag == "figure":
            self.figures.append(dict(json.loads(dict(attributes)["data-figures"])))

    def handle_data(self, data):
        if self._cell and data.strip():
            self.rows[-1].append(data)

    def row(self, title):
        return next(row[1:] for row in self.rows if row[0] == title)


@pytest.fixture
def files(tmp_path):
    chance = np.random.default_rng(0)
    ill = chance.integers(2, size=2000)
    x = chance.normal(ill)
    rows = (f"{1.7e9 + i},{HOSTILE if i % 2 else 'b'},{x[i]},{ill[i]}" for i in range(2000))
    (tmp_path / "rows.csv").write_text("\n".join(["time,entity,x,ill", *rows]))
    for name, sd in (("right", "1"), ("sure", "0.5")):
        (tmp_path / f"{name}.yaml").write_text(MODEL.replace("SD", sd))
    return ill, x


def test_two_configs_are_scored_side_by_side_in_one_file(files, tmp_path):
    ill, x = files
    result = tracker("report", "right.yaml", "rows.csv", "--compare", "sure.yaml", cwd=tmp_path)
    page = Page(result.stdout)
    expected = [brier_score_loss(ill, 1 / (1 + np.exp((0.5 - x) / variance))) for variance in (1, 0.25)]
    assert [float(cell.split()[0]) for cell in page.row("Brier score")] == pytest.approx(expected, abs=1e-3)
    right, sure = (np.abs(np.subtract(t["x"], t["y"])).mean() for t in page.figures[0][""]["data"])
    assert right < 0.04 < 0.1 < sure
    assert set(page.figures[-1]) == {HOSTILE, "b"}
    assert not [tag for tag, attributes in page.tags if tag == "img" or {"src", "href"} & attributes.keys()]


def test_continuous_beliefs_and_forecasts_are_reported(tmp_path):
    tracker("simulate", "ward", "--duration", 120, "--out", "ward.jsonl", cwd=tmp_path)
    assert tracker("report", "ward", "ward.jsonl", "--out", "r.html", cwd=tmp_path).returncode == 0
    assert (tmp_path / "r.html").stat().st_mode & 0o777 == 0o600
    page = Page((tmp_path / "r.html").read_text())
    assert 0.8 < float(page.row("Inside the 90% interval")[0].split()[0]) < 0.97
    assert "coverage" in page.row("Forecast of hr, 10 s ahead")[0]
    assert "--force" in tracker("report", "ward", "ward.jsonl", "--out", "r.html", cwd=tmp_path).stderr


def test_a_file_that_the_config_does_not_read_is_an_error(coin_config, tmp_path):
    (tmp_path / "other.jsonl").write_text('{"topic": "sensors/dice/a", "payload": {}}')
    result = tracker("report", coin_config, tmp_path / "other.jsonl")
    assert result.returncode == 1 and "sensors/coin/#" in result.stderr
