"""Zones and latitudes on the page's maps, read from what is written on the canvas."""

import math
import time

import pytest
from playwright.async_api import expect

from tests.models.test_zones import box, collection, feature
from tests.web.rig import Held, browsing, engine_of, finish, served
from tests.web.test_browser import MARKUP, fits_a_phone
from tracker.cli.board import _describe
from tracker.web.fleet_view import FleetView
from tracker.web.maps import robots

NOTE_WRITING = """{
  const { fillText } = CanvasRenderingContext2D.prototype;
  window.written = {};
  CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
    if (this.canvas.id === "map") written[text] = [x, y];
    fillText.call(this, text, x, y);
  };
}"""


def vans(east):
    """The yard lies across the antimeridian, at a latitude where a degree east is half a degree north."""
    yard = collection(feature(MARKUP[:28], box(179.999, 60, east, 60.001)))
    level = {"type": "level", "sd": 200, "wander": 1e-6, "per": 1}
    model = {
        "family": "kalman",
        "components": {"lon": level, "lat": level},
        "inputs": {"lon": {"sd": 2e-5}, "lat": {"sd": 1e-5}},
        "events": {"in_yard": {"inside": yard}},
    }
    engine = engine_of(vans=model)
    for name, lon, lat in (("west", 179.999, 60.0005), ("east", -179.999, 60.0015)):
        engine.read("vans", name, {"lon": lon, "lat": lat}, time.time())
    return engine


async def writing(tab, text):
    for _ in range(400):
        if text in (written := await tab.evaluate("written")):
            return written
        await tab.wait_for_timeout(50)
    raise AssertionError(f"{text} is not among {list(written)}")


@pytest.mark.slow
async def test_a_map_across_the_antimeridian_is_true_to_scale_and_follows_an_edit(chromium):
    async with served(source := Held([vans(-179.9995)])) as url, browsing(chromium) as tab:
        await tab.add_init_script(NOTE_WRITING)
        await tab.goto(url + "#/robots?model=vans")
        written = await writing(tab, MARKUP[:28])
        (left, low), (right, high) = written["west"], written["east"]
        assert right - left == pytest.approx(low - high, rel=0.01)
        assert left < written[MARKUP[:28]][0] < right
        bar = [text for text in written if text.endswith(" m")][-1]
        metres = (right - left) * float(bar[:-2]) / (written[bar][0] - 16)
        assert metres == pytest.approx(6_371_000 * math.radians(0.001), rel=0.01)
        await expect(tab.locator(".robot-card", has_text="east")).to_contain_text(
            "60.001500° N, 179.999000° W"
        )
        await expect(tab.locator(".robot-card", has_text="west")).to_contain_text("in yard50%")
        assert await fits_a_phone(tab)

        await tab.get_by_role("link", name="west").click()
        await expect(tab.locator(".belief-chart", has_text="lat")).to_contain_text("60.000500")
        before = (await writing(tab, "in yard 50%"))["in yard 50%"]
        source.engines = [vans(-179.99)]
        for _ in range(400):
            if (await tab.evaluate("written"))["in yard 50%"] != before:
                return
            await tab.wait_for_timeout(50)
        pytest.fail("the old zone is still drawn")


def test_a_vehicles_cloud_is_in_metres_and_its_heading_is_from_east():
    engine = engine_of(m={"family": "particle", "robot": {}, "inputs": {"gps": {}}})
    spreads = {"lat": (60, 1e-4), "lon": (180, 2e-4), "heading": (30, 1)}
    beliefs = {name: {"mean": mean, "sd": sd} for name, (mean, sd) in spreads.items()}
    engine.command("m", "car", {"command": "reset", "beliefs": beliefs}, time.time())
    (car,) = finish(robots(source := Held([engine]), FleetView(source), "m", ""))["robots"]
    assert car["particles"].std(axis=0) == pytest.approx([11_120] * 2, rel=0.15)
    assert car["pose"][1:] == pytest.approx([60, math.radians(60)])


def test_the_board_gives_a_mean_to_the_digits_of_its_spread():
    assert _describe("lat", {"mean": 52.5200081, "sd": 2.1e-5}) == "lat 52.520008 ± 2.1e-05"
    assert _describe("pulse", {"mean": 81.2345, "sd": 3}) == "pulse 81.23 ± 3"
