import asyncio
import os
import re
import time

import pytest
from playwright.async_api import expect

from tests.calibration.online.test_in_the_engine import LEARN, SENSOR, teach
from tests.engine.partitioned import Cluster
from tests.engine.rig import make
from tests.rig import TRACKER
from tests.web.rig import TOKEN, WARD, Held, browsing, engine_of, served, ward

MARKUP = "<img src=x onerror=alert(1)>&amp;\"'#?/%41"
COLOURED_PIXELS = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return data.filter((value, i) => i % 4 === 0 && Math.abs(value - data[i + 2]) > 60
    || i % 4 === 1 && Math.abs(value - data[i - 1]) > 60).length;
}"""


@pytest.fixture
async def demo():
    """The address that `tracker demo` points to."""
    process = await asyncio.create_subprocess_exec(
        *TRACKER,
        *("demo", "--http", "127.0.0.1:0", "--broker-port", "0", "--duration", "2min"),
        stdout=asyncio.subprocess.PIPE,
        env=os.environ | {"TRACKER_HTTP_TOKEN": TOKEN},
    )
    try:
        await asyncio.wait_for(process.stdout.readuntil(b"Page "), 120)
        url = (await process.stdout.readline()).decode().strip()
        await asyncio.wait_for(process.stdout.readuntil(b"bed-"), 300)
        yield url
    finally:
        process.terminate()
        await process.communicate()


async def fits_a_phone(tab):
    await tab.set_viewport_size({"width": 360, "height": 740})
    await tab.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    width = await tab.evaluate("document.documentElement.scrollWidth")
    await tab.set_viewport_size({"width": 1280, "height": 800})
    return width <= 360


async def test_a_tour_of_the_demo(chromium, demo):
    async with browsing(chromium) as tab:
        await tab.goto(demo + "#/fleet?model=vitals")
        await tab.get_by_label("Access token").fill("not it")
        await tab.keyboard.press("Enter")
        await expect(tab.get_by_role("alert")).to_contain_text("not the token")
        await tab.get_by_label("Access token").fill(TOKEN)
        await tab.keyboard.press("Enter")
        await expect(tab.locator("tbody tr")).to_have_count(6)
        await tab.get_by_label("Model").select_option("All models")
        await expect(tab.locator("tbody tr")).to_have_count(15)
        assert await tab.evaluate("document.cookie") == ""
        assert await fits_a_phone(tab)

        await tab.locator("main").press("/")
        await tab.keyboard.type("bed-2")
        await expect(tab.locator("tbody tr")).to_have_count(2)
        await tab.get_by_role("link", name="bed-2 vitals").press("Enter")
        pulse = tab.locator(".belief-chart", has_text="heart rate")
        await expect(pulse).to_contain_text(re.compile(r"\d\sbpm 90% sure: \d+.* to \d+.*in 10 s: \d+"))
        for mark in ("band:not(.forecast)", "band.forecast", "dots"):
            await expect(pulse.locator(f"path.{mark}")).to_have_attribute("d", re.compile(r"^M[-\d.,MLhZ]+$"))
        line = pulse.locator("path.line:not(.forecast)")
        await expect(line).not_to_have_attribute("d", await line.get_attribute("d"))
        await expect(tab.locator(".why")).to_contain_text("heart rate is estimated at")
        await tab.locator("#charts").press("Home")
        await expect(pulse.locator(".reading")).to_contain_text(re.compile(r"at .*\d\d:\d\d:\d\d"))
        assert await fits_a_phone(tab)

        await tab.get_by_role("link", name="See ward").click()
        await expect(tab.get_by_text("alarm at 70%")).to_be_visible()
        await expect(tab.locator(".why")).to_contain_text("The chance of sepsis is")

        await tab.get_by_role("link", name="Map").click()
        await expect(tab.get_by_text("90% sure within")).to_have_count(3)
        await expect(tab.get_by_text("landmark", exact=True)).to_be_visible()
        for canvas in await tab.locator("canvas").all():
            assert await canvas.evaluate(COLOURED_PIXELS) > 100
        await tab.locator("#map").press("+")
        assert await fits_a_phone(tab)
        await tab.get_by_role("link", name="robot-1").click()
        await expect(tab.get_by_role("heading", name="Where it is")).to_be_visible()

        await tab.get_by_role("link", name="Calibration").click()
        for name in ("sepsis", "heart rate"):
            diagram = tab.get_by_role("img", name=f"Reliability of {name}.")
            await expect(diagram.locator("circle").first).to_be_visible()
        assert await fits_a_phone(tab)
        await tab.get_by_role("button", name="Sign out").click()
        await expect(tab.get_by_label("Access token")).to_be_visible()


async def test_markup_stays_text_in_ids_states_and_readings(chromium):
    states = [MARKUP, "<b>on</b>", "constructor"]
    table = {state: {other: 0.8 if other == state else 0.1 for other in states} for state in states}
    model = {
        "family": "bayes",
        "variable": "<i>v</i>",
        "states": states,
        "inputs": {"<u>s</u>": {"categorical": table}},
    }
    engine = engine_of(m=model | {"alarms": {"<s>rule</s>": {"of": f"<i>v</i>.{MARKUP}", "raise": 0.7}}})
    engine.read("m", MARKUP, {"<u>s</u>": MARKUP}, time.time())
    engine.label("m", MARKUP, {"<i>v</i>": MARKUP}, time.time())
    async with served(Held([engine], MARKUP, MARKUP)) as url, browsing(chromium) as tab:
        injected = tab.locator("img[src=x], u, s, b:text-is('on'), i:text-is('v')")
        await tab.goto(url)
        await tab.get_by_label("Search by id").fill(MARKUP)
        await expect(tab).to_have_url(re.compile("q="))
        await expect(tab.locator("tbody tr")).to_contain_text("Warning: <s>rule</s>")
        await expect(injected).to_have_count(0)
        await tab.locator("tbody a").click()
        await expect(tab.locator("h1 bdi")).to_have_text(MARKUP)
        for part in (".why", ".belief-chart", ".readings", "#notice", ".scope"):
            await expect(tab.locator(part)).to_contain_text(MARKUP)
        await expect(injected).to_have_count(0)
        await tab.get_by_role("link", name="Calibration").click()
        await expect(tab.locator(".diagram")).to_contain_text(MARKUP)
        await expect(tab.locator(".diagram")).to_contain_text("Too few independent cases")
        await expect(injected).to_have_count(0)


async def test_an_anomaly_says_since_when_why_and_what_is_still_learnt(chromium):
    engine = engine_of(m={"family": "anomaly", "learning": 100, "inputs": {"flow": {}, "heat": {}}})
    for row, ts in enumerate(range(int(time.time()) - 230, int(time.time()))):
        engine.read("m", "p1", {"ts": ts, "flow": row**2 % 17 - 90 * (row > 200)}, ts)
    engine.read("m", "p2", {"flow": 1}, time.time())
    async with served(Held([engine])) as url, browsing(chromium) as tab:
        await tab.goto(url)
        await expect(tab.locator("tbody .badges")).to_have_text([re.compile("Learning"), "Tracking"])
        await expect(tab.locator(".tile", has_text="Learning")).to_have_text("1Learning")
        await tab.locator("tbody a").last.click()
        await expect(tab.locator(".troubles")).to_contain_text(re.compile("Abnormal since .*: flow is low"))
        await expect(tab.locator(".troubles")).to_contain_text("Still learning what is normal for heat (0%)")


async def test_an_event_shows_the_time_until_it_and_its_scores(chromium):
    event = {"variable": "sepsis", "is": "yes", "within": "2d", "time_until": True}
    engine, now = engine_of(ward=WARD | {"events": {"onset": event}}), time.time()
    for ts, truth in ((now - 120, "no"), (now - 60, "yes"), (now, "no")):
        engine.read("ward", "bed", {"ts": ts, "hr": 70}, ts)
        engine.label("ward", "bed", {"ts": ts, "sepsis": truth}, ts)
    async with served(Held([engine])) as url, browsing(chromium) as tab:
        await tab.goto(url)
        await tab.locator("tbody a").click()
        card = tab.locator("[data-key=Chances]")
        await expect(card).to_contain_text("sepsis is yes at any time within 2 d")
        await expect(card).to_contain_text("Time until: 35 h (90% range: 3 h to over 2 d).")
        assert await fits_a_phone(tab)
        await tab.get_by_role("link", name="Calibration").click()
        await expect(tab.locator(".diagram", has_text="onset")).to_contain_text(
            ["1 chance, by", "2 chances, by"]
        )


async def test_a_node_says_where_the_scores_that_it_lacks_are(chromium):
    engines = Cluster(engine_of().config, 2).engines
    keeper, other = sorted(engines, key=lambda engine: not engine.runtimes["ward"].keeps_scores)
    async with browsing(chromium) as tab, served(source := Held([other])) as url:
        await tab.goto(url)
        await tab.get_by_role("link", name="Calibration").click()
        card = tab.locator(".diagrams .card")
        await expect(card).to_contain_text(f"on the node that holds partition {keeper.partition.index}")
        source.engines = engines
        await expect(card).to_contain_text("ward, whole fleetNothing has been scored yet")


async def test_a_large_fleet_keeps_the_focus_as_it_reorders_and_says_when_it_is_cut_off(chromium):
    engine = ward(10_000)
    async with browsing(chromium) as tab:
        async with served(Held([engine])) as url:
            await tab.goto(url)
            rows = tab.locator("tbody bdi")
            await expect(rows).to_have_count(50)
            assert (await rows.all_inner_texts())[:4] == ["bed-7", "bed-5", "bed-9", "bed-1"]
            await expect(tab).to_have_title(re.compile(r"^\(2 alarms\)"))
            await tab.get_by_role("link", name="bed-3 ward").focus()
            for name in ("bed-3", "bed-9876"):
                engine.read("ward", name, {"hr": 190}, time.time())
            await expect(rows.nth(2)).to_have_text("bed-9876")
            await expect(tab.get_by_role("link", name="bed-3 ward")).to_be_focused()
            await tab.get_by_role("link", name="Next").click()
            await expect(rows.first).to_have_text("bed-50")
            light = await tab.evaluate("getComputedStyle(document.body).backgroundColor")
            await tab.emulate_media(color_scheme="dark")
            await expect(tab.locator("body")).not_to_have_css("background-color", light)
        await expect(tab.get_by_role("status")).to_contain_text("The tracker is not answering.")


async def test_a_north_wind_is_drawn_as_one_line_among_its_readings(chromium):
    wind = {"type": "level", "angle": "degrees", "sd": 180, "wander": 5, "per": 60}
    engine = engine_of(air={"family": "kalman", "components": {"wind": wind}, "inputs": {"wind": {"sd": 2}}})
    for minutes, value in enumerate([350, 355, 5, 10, 2, 352, 358], -7):
        engine.read("air", "roof", {"wind": value}, time.time() + 60 * minutes)
    async with served(Held([engine])) as url, browsing(chromium) as tab:
        await tab.goto(url + "#/fleet")
        await tab.get_by_role("link", name="roof").click()
        line = tab.locator(".belief-chart path.line:not(.forecast)")
        await expect(line).to_have_attribute("d", re.compile(r"^M[^M]+$"))
        await expect(tab.locator(".belief-chart")).not_to_contain_text("off the scale")


async def test_a_learnt_revision_is_shown_beside_the_base_model_and_its_challenger(chromium):
    engine = make(**LEARN, **SENSOR)
    teach(engine, range(230))
    async with served(Held([engine])) as url, browsing(chromium) as tab:
        await tab.goto(url)
        await tab.get_by_role("link", name="Calibration").click()
        for words in (
            r"revision \w{6} is live: loss 0\.\d+ against [\d.]+ for the base",
            r"\w{6} is on trial",
        ):
            await expect(tab.locator(".diagram")).to_contain_text(re.compile(words))
        assert await fits_a_phone(tab)
