import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from playwright.async_api import expect
from sklearn.metrics import brier_score_loss

from tests.rig import tracker
from tests.web.rig import browsing
from tracker.calibration import score_categorical
from tracker.report.scores import score_rows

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


@pytest.mark.slow
def test_two_configs_are_scored_side_by_side_in_one_file(files, tmp_path):
    ill, x = files
    result = tracker("report", "right.yaml", "rows.csv", "--compare", "sure.yaml", cwd=tmp_path)
    page = Page(result.stdout)
    expected = [brier_score_loss(ill, 1 / (1 + np.exp((0.5 - x) / variance))) for variance in (1, 0.25)]
    assert [float(cell.split()[0]) for cell in page.row("Brier score")] == pytest.approx(expected, abs=1e-3)
    right, sure = (np.abs(np.diff(trace["points"])).mean() for trace in page.figures[0][""]["traces"])
    assert right < 0.04 < 0.1 < sure
    assert set(page.figures[-1]) == {HOSTILE, "b"}
    assert not [tag for tag, attributes in page.tags if tag == "img" or {"src", "href"} & attributes.keys()]


@pytest.mark.slow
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


async def test_a_browser_draws_reads_and_zooms_the_report_with_no_network(files, tmp_path, chromium):
    tracker("report", "right.yaml", "rows.csv", "--compare", "sure.yaml", "--out", "r.html", cwd=tmp_path)
    async with browsing(chromium) as tab:
        await tab.goto((tmp_path / "r.html").as_uri())
        await expect(tab.get_by_role("img", name="Reliability").locator("circle")).to_have_count(20)
        timeline = tab.locator("figure").last
        await timeline.get_by_label("Entity").select_option(label=HOSTILE)
        await expect(tab.locator("img")).to_have_count(0)

        async def points():
            return (await timeline.locator("path.line.series-0").get_attribute("d")).count("L") + 1

        assert await points() == 1000
        await timeline.get_by_role("img").hover(position={"x": 400, "y": 100})
        await expect(timeline.get_by_role("button", name="truth")).to_contain_text("2023 22:2")
        await tab.mouse.down()
        await timeline.get_by_role("img").hover(position={"x": 500, "y": 100})
        await tab.mouse.up()
        assert 70 < await points() < 110
        await timeline.get_by_role("button", name="Show all").click()
        assert await points() == 1000
        await timeline.get_by_role("button", name="sure.yaml").click()
        await expect(timeline.locator("path.series-1")).to_have_count(0)

        await tab.set_viewport_size({"width": 360, "height": 740})
        await expect(timeline.get_by_role("img")).to_have_attribute("viewBox", re.compile(r"^0 0 3\d\d "))
        assert await tab.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize("states", ["ab", "abc"])
def test_the_parts_of_the_brier_score_are_shown_only_where_they_add_up_to_it(states):
    beliefs = np.random.default_rng(0).dirichlet(np.ones(len(states)), len(states))
    scores = score_categorical(beliefs, list(states), list(states)) | {"drift": None}
    titles = [title for title, _ in score_rows([{"variables": {"v": scores}, "forecasts": {}}], "v")]
    assert "Brier score" in titles
    assert ("– reliability" in titles) == (len(states) == 2)
