// Links, badges and controls that several views show. The address after # holds all that the user has chosen.

import { h } from "./dom.js";
import { label, percent } from "./words.js";

export function href(view, options = {}) {
  const query = new URLSearchParams(Object.entries(options).filter(([, value]) => value)).toString();
  return `#/${view}${query && "?"}${query}`;
}

export function route() {
  const [, view, query] = location.hash.match(/^#\/(\w+)\??(.*)$/s) ?? [];
  return { view: view ?? "fleet", options: Object.fromEntries(new URLSearchParams(query)) };
}

export const changed = (changes) => href(route().view, { ...route().options, ...changes });
export const entityHref = ({ model, entity }) => href("entity", { model, id: entity });
export const entityName = (name) => h("bdi", { class: name.length > 60 && "long" }, name);

const SEVERITIES = ["urgent", "warning", "advisory"];
const SIGNS = { urgent: "‼", warning: "▲", advisory: "●", stale: "◌", suspect: "?" };

/** The one word for how an entity stands, which is also the class that colours it. */
export function tone(entity) {
  const worst = SEVERITIES.find((severity) => entity.alarms.some((alarm) => alarm.severity === severity));
  const doubted = entity.suspects.length || entity.conflict || entity.error;
  return worst ?? (entity.stale ? "stale" : doubted ? "suspect" : "ok");
}

export const capital = (text) => text[0].toUpperCase() + text.slice(1);
export const badge = (kind, text) =>
  h(`span.badge.${kind}`, SIGNS[kind] && h("span", { "aria-hidden": "true" }, SIGNS[kind]), text);

export function badges(entity) {
  const all = [
    ...entity.alarms.map(({ severity, rule, snoozed }) =>
      badge(severity, `${capital(severity)}: ${label(rule)}${snoozed ? " (snoozed)" : ""}`),
    ),
    entity.stale && badge("stale", "Stale"),
    ...entity.suspects.map((source) =>
      badge("suspect", source === "filter" ? "Lost track" : `Check ${label(source)}`),
    ),
    entity.learning && badge("stale", "Learning"),
    entity.conflict && badge("suspect", "Impossible reading"),
    entity.error && badge("suspect", "Model failed"),
  ].filter(Boolean);
  // A model with no alarm rules cannot say that all is well.
  return h("span.badges", all.length ? all : badge("ok", entity.watched ? "No alarm" : "Tracking"));
}

export const meter = (p) =>
  h("span.meter", { "aria-hidden": "true" }, h("span", { style: { width: `${100 * p}%` } }));
export const chanceRow = (name, p) => h("div.chance", h("span", name), meter(p), h("b", percent(p)));

/** A list that sets one option of the address. `choices` are [value, text]. */
export const chooser = (name, title, choices, chosen = "") =>
  h(
    "select",
    { name, "aria-label": title, "data-key": name },
    choices.map(([value, text]) => h("option", { value, selected: String(value) === String(chosen) }, text)),
  );

export const segments = (name, title, choices, chosen = "") =>
  h(
    "nav.segments",
    { "aria-label": title },
    choices.map(([value, text]) =>
      h(
        "a",
        { href: changed({ [name]: value }), "aria-current": String(value) === String(chosen) && "true" },
        text,
      ),
    ),
  );

export const modelChooser = (models, chosen) =>
  models.length > 1 &&
  chooser("model", "Model", [["", "All models"], ...models.map(({ name }) => [name, name])], chosen);

export const empty = (title, ...text) => h("div.card.empty", h("h2", title), h("p.muted", text));
