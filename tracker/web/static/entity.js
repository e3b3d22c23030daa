// One entity: its alarms, its beliefs and readings over time, what is expected next, and why.

import { redraw } from "./api.js";
import { h } from "./dom.js";
import { explanation, refreshExplanation } from "./explanation.js";
import { closeUp, mapCanvas, paintMaps, poseWords } from "./map.js";
import {
  badges,
  capital,
  chanceRow,
  chooser,
  entityHref,
  entityName,
  href,
  segments,
  tone,
} from "./parts.js";
import { pointedAt } from "./plot.js";
import { beliefChart, readingChart, timeFrame } from "./timecharts.js";
import { ago, count, duration, label, moment, number, percent, withUnit } from "./words.js";

export const every = 1000;
export const title = "Entity";

const SPANS = [
  ["", "Recent"],
  [900, "15 min"],
  [3600, "1 h"],
  [28800, "8 h"],
  [86400, "24 h"],
  [604800, "7 d"],
];

let width = 600;
let cursor = null;
let frame = null;
let times = [];

export const answered = refreshExplanation;

export function render(data, options, status) {
  const spans = status.playback ? [["", "Whole file"], ...SPANS.slice(1)] : SPANS;
  times = data.past.times;
  frame = timeFrame(data, width, cursor);
  const measured = new Set(data.variables.map(({ name }) => name));
  const others = data.inputs.filter((input) => !measured.has(input.measures));
  return [
    h(
      "div.heading",
      h("h1", entityName(data.entity), " ", h("small", data.model)),
      h(
        "p.muted",
        data.silent_for == null ? "No reading yet" : `Last reading ${ago(data.silent_for, status.playback)}`,
      ),
      h(
        "div.also",
        data.also_in.map((other) => [
          h("a", { href: entityHref(other) }, `See ${other.model}`),
          tone(other) !== "ok" && badges(other),
        ]),
      ),
    ),
    h("div.troubles", troubles(data)),
    h(
      "div.columns",
      h(
        "div.stack",
        data.robot && h("section.card", { "data-key": "map" }, mapCanvas(`Map with ${data.entity}`)),
        h(
          "div.toolbar",
          { "data-key": "toolbar" },
          h("h2", "Beliefs"),
          parts(data, options),
          data.stores_past && segments("span", "How far back", spans, options.span),
        ),
        h(
          "div.stack",
          {
            id: "charts",
            tabindex: 0,
            role: "group",
            "aria-label": "Charts. The left and right arrow keys step through time.",
          },
          data.variables.map((_, position) => beliefChart(data, position, frame)),
          others.length > 0 &&
            h(
              "section.card.readings",
              { "data-key": "readings" },
              h("h2", "Readings"),
              others.map((input) => readingChart(input, frame)),
            ),
        ),
      ),
      h("aside.stack", place(data), events(data), decision(data), explanation(data, options), details(data)),
    ),
  ];
}

export function paint(data, main) {
  const measured = Math.round(main.querySelector(".plot")?.getBoundingClientRect().width ?? width);
  if (measured !== width) {
    width = measured;
    redraw();
  }
  if (!data.robot) return;
  const [xs, ys] = data.frame.pair.map(
    (name) => data.past.beliefs[data.variables.findIndex((each) => each.name === name)] ?? [],
  );
  // A belief that is a degree wide had no fix yet.
  const known = (x) => x && !(data.frame.geographic && x[2] - x[1] > 1);
  const path = xs.map(
    (x, index) => known(x) && ys[index] && [x[0], ys[index][0], data.past.gaps.includes(index)],
  );
  const robot = { ...data, ...data.robot, path: path.filter(Boolean) };
  paintMaps(main, robot, [robot], true);
}

const UNUSUAL = {
  level: ["is low", "is high"],
  change: ["fell suddenly", "rose suddenly"],
  noise: ["is too steady", "is too noisy"],
  relation: ["is low for the other inputs", "is high for the other inputs"],
};

function abnormal({ since, inputs, learning }) {
  const some = (words) =>
    words.slice(0, 5).join(", ") + (words.length > 5 ? ` and ${count(words.length - 5)} more.` : ".");
  const learnt = Object.entries(learning).map(([name, done]) => `${label(name)} (${Math.floor(100 * done)}%)`);
  return [
    since != null &&
      h(
        "p.banner.warning",
        h("b", `Abnormal since ${moment(since)}: `),
        some(inputs.map(({ input, what, sds }) => `${label(input)} ${UNUSUAL[what][+(sds > 0)]}`)),
      ),
    learnt.length > 0 && h("p.banner.stale", h("b", "Still learning what is normal for "), some(learnt)),
  ];
}

function troubles(data) {
  const silence =
    data.silent_for == null
      ? "Nothing has been heard."
      : `Nothing has been heard for ${duration(data.silent_for)}.`;
  return [
    data.alarms.map(({ severity, rule, chance, snoozed }) =>
      h(
        `p.banner.${severity}`,
        h("b", `${capital(severity)}: ${label(rule)}.`),
        ` The chance is ${percent(chance)}.`,
        snoozed && " This alarm is snoozed.",
      ),
    ),
    data.anomaly && abnormal(data.anomaly),
    data.stale &&
      h(
        "p.banner.stale",
        h("b", "Stale. "),
        silence,
        data.predicted > 0 ? " The beliefs below are predictions." : " The beliefs below are as old.",
      ),
    Object.values(data.health.suspect ?? {}).map((reason) =>
      h("p.banner.suspect", h("b", "Suspect: "), reason),
    ),
    data.error && h("p.banner.suspect", h("b", "The model failed: "), data.error),
    data.conflict &&
      h(
        "p.banner.suspect",
        h("b", "The last reading was impossible"),
        " under the model, so it was left out.",
      ),
  ];
}

function parts({ variable_count: total, at_once: size }, options) {
  const choices = Array.from({ length: Math.ceil(total / size) }, (_, part) => [
    part || "",
    `${count(part * size + 1)}–${count(Math.min(total, (part + 1) * size))} of ${count(total)}`,
  ]);
  return total > size && chooser("part", "Which variables", choices, options.part);
}

const panel = (name, ...body) => h("section.card", { "data-key": name }, h("h2", name), body);

const place = (data) =>
  data.robot && panel("Where it is", closeUp(0, data.entity), poseWords(data.robot, data.frame));

function condition({ variable, unit, states, above, below, ahead, within, inside, outside, feature }) {
  const bounds = [
    above != null && `above ${withUnit(number(above, 0, 10), unit)}`,
    below != null && `below ${withUnit(number(below, 0, 10), unit)}`,
  ];
  const what = states.length ? `is ${states.join(" or ")}` : bounds.filter(Boolean).join(" and ");
  const when = within ? `at any time within ${duration(within)}` : ahead ? `in ${duration(ahead)}` : "now";
  if (inside || outside)
    return `${inside ? "inside" : "outside"} ${feature?.join(" or ") ?? "its zone"} ${when}`;
  return `${label(variable)} ${what} ${when}`;
}

function arrival({ until, within }) {
  const [early, median, late] = ["0.05", "0.5", "0.95"].map((level) => until.quantiles[level]);
  const rounded = (seconds) => duration(seconds < 1 ? Number(seconds.toPrecision(2)) : seconds);
  const say = (seconds) =>
    seconds == null ? `over ${duration(within)}` : seconds ? rounded(seconds) : "now";
  if (late === 0) return "It holds now.";
  if (early == null) return `Time until: ${say(null)}.`;
  return `Time until: ${say(median)} (90% range: ${say(early)} to ${say(late)}).`;
}

const events = (data) =>
  data.events.length > 0 &&
  panel(
    "Chances",
    data.events.map((event) => [
      chanceRow([label(event.name), h("small.muted", condition(event))], event.chance),
      event.until && h("p.note", arrival(event)),
    ]),
  );

const facts = (pairs) =>
  h(
    "dl",
    pairs.filter(Boolean).map(([name, value]) => [h("dt", name), h("dd", value)]),
  );

const decision = ({ decision }) =>
  decision &&
  panel(
    "Best action",
    h("p.large", label(decision.best)),
    h("p.muted", "Expected utility of each action:"),
    facts(
      Object.entries(decision.expected_utility)
        .sort((a, b) => b[1] - a[1])
        .map(([action, utility]) => [label(action), number(utility)]),
    ),
  );

const details = (data) =>
  panel(
    "Details",
    facts([
      ["Model", `${data.model} (${label(data.family)})`],
      data.ts != null && [data.predicted > 0 ? "Predicted for" : "Belief as of", moment(data.ts)],
      data.health.fit != null && ["Surprise (1 is usual)", number(data.health.fit, 0.1)],
      data.health.ess != null && ["Effective sample size", count(Math.round(data.health.ess))],
      ...Object.entries(data.facts).map(([name, value]) => [`Fact: ${label(name)}`, value]),
    ]),
    h("p", h("a", { href: href("calibration", { model: data.model }) }, "How reliable is this model?")),
  );

function point(ts) {
  if (ts === cursor) return;
  cursor = ts;
  redraw();
}

addEventListener("pointermove", (event) => {
  const plot = event.target.closest?.("#charts .plot");
  if (!plot) return document.activeElement.id === "charts" || point(null);
  const ts = pointedAt(frame, plot, event);
  point(
    ts > frame.now || !times.length
      ? null
      : times.reduce((a, b) => (Math.abs(b - ts) < Math.abs(a - ts) ? b : a)),
  );
});
addEventListener("keydown", (event) => {
  if (event.target.id !== "charts") return;
  const index = cursor == null ? times.length : times.findLastIndex((ts) => ts <= cursor);
  const to = {
    ArrowLeft: Math.max(0, index - 1),
    ArrowRight: index + 1,
    Home: 0,
    End: Infinity,
    Escape: Infinity,
  }[event.key];
  if (to === undefined) return;
  event.preventDefault();
  point(times[to] ?? null);
});
addEventListener("focusout", ({ target }) => target.id === "charts" && point(null));
addEventListener("hashchange", () => point(null));
