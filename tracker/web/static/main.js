// Polls for the view that the address names. The next request waits for the last, so nothing ever queues.

import { ask } from "./api.js";
import * as calibration from "./calibration.js";
import { h, patch } from "./dom.js";
import * as entity from "./entity.js";
import * as fleet from "./fleet.js";
import { changed, empty, href, route } from "./parts.js";
import * as robots from "./robots.js";
import { moment, plural } from "./words.js";

// A view has `every` (ms), `title` and `render`, and may have `answered` and `paint`.
const VIEWS = { fleet, entity, robots, calibration };
const OVERDUE = 5000;
const WHILE_HIDDEN = 10000;
const [top, notice, main] = ["top", "notice", "view"].map((id) => document.getElementById(id));

let status = { models: [], alarms: 0 };
let shown = null;
let answeredAt = null;
let trouble = false;
let paused = false;
let polling = new AbortController();

function where() {
  const { view, options } = route();
  return { view: Object.hasOwn(VIEWS, view) ? view : "fleet", options };
}

async function poll() {
  polling.abort();
  const { signal } = (polling = new AbortController());
  do {
    const { view, options } = where();
    const overdue = setTimeout(() => ((trouble = true), drawFrame()), OVERDUE);
    try {
      const answer = await ask(view, options, signal);
      if (signal.aborted) return;
      const arrived = shown && (shown.view !== view || shown.options.id !== options.id);
      status = answer.status ?? status;
      [shown, answeredAt, trouble] = [
        { view, options, data: answer.view, missing: answer.missing },
        Date.now(),
        false,
      ];
      if (answer.view) VIEWS[view].answered?.(answer.view, options);
      draw();
      if (arrived) {
        scrollTo(0, 0);
        main.focus({ preventScroll: true });
      }
    } catch (error) {
      if (signal.aborted) return;
      console.warn(error);
      trouble = true;
      drawFrame();
    } finally {
      clearTimeout(overdue);
    }
    await new Promise((wake) => setTimeout(wake, document.hidden ? WHILE_HIDDEN : VIEWS[view].every));
  } while (!signal.aborted && !paused);
}

function draw() {
  drawFrame();
  if (!shown) return;
  const { view, options, data, missing } = shown;
  if (!status.models.length) patch(main, empty("Starting", "The tracker is getting its models ready."));
  else if (missing)
    patch(main, empty("Not found", missing, " ", h("a", { href: href("fleet") }, "Back to the fleet")));
  else {
    patch(main, h("div", { "data-key": view }, VIEWS[view].render(data, options, status)));
    VIEWS[view].paint?.(data, main);
  }
}

function drawFrame() {
  const { view, options } = where();
  const maps = status.models.filter((model) => model.robots);
  const tab = (text, target, current) => h("a", { href: target, "aria-current": current && "page" }, text);
  const { playback } = status;
  const running = !playback ? "Live" : playback.finished ? "Played" : "Playing";
  const state = trouble ? "Offline" : paused ? "Paused" : status.problem ? "Not ready" : running;
  patch(
    top,
    h(
      "a.brand",
      { href: href("fleet") },
      h("img", { src: "static/icon.svg", alt: "" }),
      h("span", "Belief tracker"),
    ),
    h(
      "nav.tabs",
      { "aria-label": "Views" },
      tab("Fleet", href("fleet"), view === "fleet"),
      maps.map(({ name }) =>
        tab(
          maps.length > 1 ? `Map: ${name}` : "Map",
          href("robots", { model: name }),
          view === "robots" && options.model === name,
        ),
      ),
      tab("Calibration", href("calibration"), view === "calibration"),
    ),
    h(
      "div.tools",
      status.alarms > 0 &&
        h(
          "a.badge.urgent",
          { href: href("fleet", { show: "alarm" }), "data-key": "alarms" },
          plural(status.alarms, "alarm"),
        ),
      h("span.pulse", { class: state === "Live" && "live" }, state),
      h("button", { id: "pause" }, paused ? "Resume" : "Pause"),
      status.signed_in && h("form", { method: "post", action: "sign-out" }, h("button", "Sign out")),
    ),
    status.scope && h("p.scope", `This page shows only the entities of ${status.scope}.`),
    playback?.ts != null &&
      h(
        "p.scope",
        `This page shows ${playback.file} as of ${playback.finished ? "its end, " : ""}${moment(playback.ts)}.`,
      ),
  );
  const since = answeredAt ? ` What you see is from ${moment(answeredAt / 1000)}.` : "";
  patch(
    notice,
    trouble && h("p.banner.urgent", h("b", "The tracker is not answering."), since),
    paused && !trouble && h("p.banner.stale", h("b", "Paused."), since, " New alarms will not show."),
    status.problem &&
      !trouble &&
      h("p.banner.warning", h("b", "Beliefs may be out of date: "), status.problem),
  );
  main.classList.toggle("outdated", trouble);
  const alarms = trouble ? "(offline) " : status.alarms ? `(${plural(status.alarms, "alarm")}) ` : "";
  document.title = `${alarms}${VIEWS[view].title} · Belief tracker`;
}

let typing, frame;
function drawSoon() {
  frame ??= requestAnimationFrame(() => ((frame = null), draw()));
}

main.addEventListener("input", ({ target }) => {
  const { view } = where();
  const go = () =>
    view === where().view && location.replace(changed({ [target.name]: target.value, page: 0 }));
  clearTimeout(typing);
  if (target.matches("select")) go();
  else typing = setTimeout(go, 150);
});
top.addEventListener("click", ({ target }) => {
  if (target.id !== "pause") return;
  paused = !paused;
  if (paused) polling.abort();
  else poll();
  drawFrame();
});
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key === "/" && search && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});
addEventListener("hashchange", poll);
addEventListener("redraw", drawSoon);
addEventListener("resize", drawSoon);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawSoon);
document.addEventListener("visibilitychange", () => document.hidden || paused || poll());
drawFrame();
poll();
