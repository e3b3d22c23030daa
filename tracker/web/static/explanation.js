// Why an entity is believed to be as it is. This costs more than the rest, so it is asked for apart.

import { ask, redraw } from "./api.js";
import { h } from "./dom.js";
import { chooser } from "./parts.js";
import { claim, label, moment, number, plural } from "./words.js";

const MOST_BARS = 8;
const AT_MOST_EVERY = 1900;

let known = { key: null, answer: null, at: 0 };
let asking = false;

const targets = (data) => [...data.variables, ...data.events].map(({ name }) => name);
const target = (data, options) => (targets(data).includes(options.of) ? options.of : targets(data)[0]);
const keyOf = (data, options) => JSON.stringify([data.model, data.entity, target(data, options)]);

export async function refreshExplanation(data, options) {
  const key = keyOf(data, options);
  if (asking || (key === known.key && Date.now() - known.at < AT_MOST_EVERY)) return;
  asking = true;
  const at = Date.now();
  try {
    const { view, missing } = await ask("explanation", {
      model: data.model,
      id: data.entity,
      of: target(data, options),
    });
    known = { key, answer: view ?? { error: missing }, at };
  } catch {
    known = { key, answer: { error: "the tracker did not answer" }, at };
  }
  asking = false;
  redraw();
}

export function explanation(data, options) {
  const answer = known.key === keyOf(data, options) && known.answer;
  const choices = targets(data).map((name) => [name, label(name)]);
  return h(
    "section.card.why",
    { "data-key": "why" },
    h(
      "header",
      h("h2", "Why"),
      choices.length > 1 && chooser("of", "What to explain", choices, target(data, options)),
    ),
    !answer
      ? h("p.muted", "Working it out…")
      : answer.error
        ? h("p.muted", `No explanation: ${answer.error}.`)
        : reasons(answer),
  );
}

function reasons({ of, state, findings, text, ts }) {
  const weights = findings.slice(0, MOST_BARS).map((finding) => weigh(finding.given_others));
  const longest = Math.max(
    state == null ? 1e-300 : 5,
    ...weights.map(({ size }) => Math.abs(size)).filter(Number.isFinite),
  );
  const bar = ({ size, words }, index) =>
    h(
      "div.weight",
      { "data-key": findings[index].input },
      h("span", findings[index].input == null ? h("i", "older ones") : label(findings[index].input)),
      h(
        "span.balance",
        { "aria-hidden": "true" },
        h("span", {
          class: size > 0 ? "up" : "down",
          style: { width: `${50 * Math.min(1, Math.abs(size) / longest)}%` },
        }),
      ),
      h("b", words),
    );
  const ends = state == null ? ["lowers it", "raises it"] : ["less likely", "more likely"];
  const how =
    state == null
      ? `How far each input moves ${label(of)}`
      : `What each input does to the odds of ${claim(of, state)}`;
  return [
    h(
      "p.lead",
      ts != null && h("span.muted", `At ${moment(ts)}: `),
      text[0].replace(of, () => label(of)),
    ),
    findings.length > 0 && [
      h(
        "div.weight.ends",
        h("span"),
        h(
          "span",
          ends.map((end) => h("small", end)),
        ),
        h("span"),
      ),
      weights.map(bar),
      h("p.note", `${how}, once the others are known.`),
      h(
        "details",
        h("summary", `${plural(findings.length, "finding")} in words`),
        h(
          "ul",
          text.slice(1).map((sentence) => h("li", sentence)),
        ),
      ),
    ],
  ];
}

/** An effect's signed size for its bar, and the same in figures. */
function weigh({ decibans, before, after, mean_shift: shift, sd_after: sd }) {
  if (shift !== undefined)
    return { size: shift, words: number(shift, Math.max(sd, Math.abs(shift) / 1000)).replace(/^(?=\d)(?=.*[1-9])/, "+") };
  if (decibans == null) {
    return after === before
      ? { size: 0, words: "× 1" }
      : { size: (after - before) * Infinity, words: after > before ? "settles" : "rules out" };
  }
  const factor = 10 ** (Math.abs(decibans) / 10);
  const figure = factor >= 1e4 ? "10,000+" : Number(factor.toPrecision(2)).toLocaleString("en");
  return { size: decibans, words: `${decibans < 0 && figure !== "1" ? "÷" : "×"} ${figure}` };
}
