// Every entity, those that need attention first. The tracker sorts, searches and pages.

import { h } from "./dom.js";
import { badges, changed, empty, entityHref, entityName, meter, modelChooser, tone } from "./parts.js";
import { ago, claim, count, estimate, interval, label, percent, withUnit } from "./words.js";

export const every = 1000;
export const title = "Fleet";

const GROUPS = [
  ["alarm", "In alarm", "urgent"],
  ["stale", "Stale", "stale"],
  ["suspect", "Suspect", "suspect"],
  ["learning", "Learning", "stale"],
  ["ok", "Others", "all"],
  ["all", "All", "all"],
];

export function render(data, options, status) {
  const showing = options.show ?? "all";
  // Most models never learn.
  const groups = GROUPS.filter(([group]) => group !== "learning" || data.counts[group] || group === showing);
  return [
    h("h1.unseen", title),
    h(
      "nav.tiles",
      { "aria-label": "Filter by status" },
      groups.map(([group, text, kind]) =>
        h(
          "a.tile",
          {
            href: changed({ show: group === "all" ? "" : group, page: 0 }),
            class: data.counts[group] > 0 && kind,
            "aria-current": group === showing && "true",
          },
          h("b", count(data.counts[group])),
          h("span", text),
        ),
      ),
    ),
    h(
      "div.toolbar",
      { "data-key": "toolbar", role: "search" },
      h("input", {
        type: "search",
        name: "q",
        value: options.q ?? "",
        placeholder: "Search by id",
        "aria-label": "Search by id",
        autocomplete: "off",
      }),
      modelChooser(status.models, options.model),
      pager(data),
    ),
    data.rows.length ? table(data.rows, status.playback) : nothing(options),
  ];
}

const nothing = ({ q, show, model }) =>
  q || show || model
    ? empty("Nothing matches", "Try another search, or choose All.")
    : empty("No readings yet", "Each entity appears here with its first reading.");

function pager({ page, pages, first, rows }) {
  if (pages < 2) return null;
  const step = (text, to) =>
    h(
      "a.button",
      {
        href: changed({ page: Math.min(Math.max(to, 0), pages - 1) }),
        "aria-disabled": (to < 0 || to >= pages) && "true",
      },
      text,
    );
  return h(
    "nav.pager",
    { "aria-label": "Pages" },
    h(
      "span.muted",
      `${count(first + 1)}–${count(first + rows.length)} · page ${count(page + 1)} of ${count(pages)}`,
    ),
    step("Previous", page - 1),
    step("Next", page + 1),
  );
}

const table = (rows, playback) =>
  h(
    "table.card.fleet",
    h(
      "thead",
      h(
        "tr",
        ["Entity", "Status", "Belief, with its 90% range", "Last reading"].map((text) =>
          h("th", { scope: "col" }, text),
        ),
      ),
    ),
    h(
      "tbody",
      rows.map((entity) => row(entity, playback)),
    ),
  );

const row = (entity, playback) =>
  h(
    "tr",
    { "data-key": `${entity.model} ${entity.entity}`, "data-tone": tone(entity) },
    h(
      "th",
      { scope: "row" },
      h("a", { href: entityHref(entity) }, entityName(entity.entity), " ", h("small", entity.model)),
    ),
    h("td.status", badges(entity)),
    h(
      "td.beliefs",
      h("div", entity.beliefs.map(belief)),
      entity.more > 0 && h("small.muted", `and ${count(entity.more)} more`),
    ),
    h("td.heard", ago(entity.silent_for, playback)),
  );

const belief = ({ variable, state, chance, mean, low, high, unit }) =>
  state == null
    ? h(
        "div.belief",
        h("small", label(variable)),
        h(
          "span",
          h("b", withUnit(estimate(mean, low, high), unit)),
          " ",
          h("small.range", interval(low, high)),
        ),
      )
    : h("div.belief", h("small", claim(variable, state)), h("span", h("b", percent(chance)), meter(chance)));
