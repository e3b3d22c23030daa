// Reliability diagrams: whether what each model says comes true as often as it says.

import { percentAxis } from "./axes.js";
import { h } from "./dom.js";
import { badge, modelChooser, segments } from "./parts.js";
import { circle, errorBars, lines, plot } from "./plot.js";
import { claim, count, duration, label, number, percent, plural } from "./words.js";

export const every = 2000;
export const title = "Calibration";

const FEW = 100;
const THIN = 5;

export const render = (data, options, status) => [
  h(
    "div.about",
    h("h1", title),
    h(
      "p.muted",
      "When a model says 70%, it should be right 7 times in 10. Points on the diagonal mean that it is.",
    ),
    h("p.note", `Bars and ± are standard errors. A hollow point rests on fewer than ${THIN} cases.`),
  ),
  h(
    "div.toolbar",
    modelChooser(status.models, options.model),
    segments(
      "recent",
      "Which labels",
      [
        ["", "All time"],
        ["1", "Recent"],
      ],
      options.recent,
    ),
  ),
  h(
    "div.diagrams",
    data.models.map(({ model, elsewhere, topic, cards, more, label_topic }) => {
      const owner = data.partitioned ? `${model}, whole fleet` : model;
      const remark = (...text) => h("section.card", h("h2", owner), h("p.muted", text));
      if (elsewhere != null)
        return remark(
          `These scores are on the node that holds partition ${elsewhere}, and are published to `,
          h("code", topic),
          ".",
        );
      return [
        cards.map((card) => diagram(owner, card, options.recent ? card.recent : card)),
        !cards.length &&
          remark("Nothing has been scored yet. Publish true values to ", h("code", label_topic), "."),
        more > 0 && remark(`The model's calibration event has ${count(more)} more.`),
      ];
    }),
  ),
];

function diagram(owner, card, scores) {
  const { name, points, axes, figures } = (scores.reliability ? ofStates : ofQuantity)(card, scores);
  const heading = card.ahead == null ? name : `${name} in ${duration(card.ahead)}`;
  const source = card.input == null ? "label" : `${label(card.input)} reading`;
  const unit =
    card.event == null ? plural(scores.count, source) : `${plural(scores.count, "chance")}, by ${source}s`;
  const caution =
    scores.only_outcome != null
      ? `Every label says “${scores.only_outcome}”, which cannot show calibration.`
      : (scores.warning && `Caution: ${scores.warning}.`) ||
        (scores.count < FEW && "With so few, expect a ragged line.");
  const figure = ([text, key, format]) => [
    h("dt", text),
    h(
      "dd",
      format(scores[key]),
      scores.errors[key] != null && h("small.muted", ` ± ${format(scores.errors[key])}`),
    ),
  ];
  return h(
    "section.card.diagram",
    h("header", h("h2", heading), h("small.muted", `${owner} · ${unit}`)),
    card.drift?.active && badge("warning", "Calibration has drifted"),
    scores.warning && badge("warning", "Too few independent cases"),
    reliability(heading, points, axes),
    h("dl", figures.map(figure)),
    card.learning && learning(card.learning.live, card.challenger),
    caution && h("p.note", caution),
  );
}

/** Each revision's loss stands beside its rival's on the same labels. */
function learning(live, challenger) {
  const beside = (own, rival, name) =>
    `loss ${precise(own.loss)} against ${precise(rival)} for ${name}, on ${plural(own.count, "new label")}`;
  const record = live?.count ? `: ${beside(live, live.base_loss, "the base model")}` : "";
  return [
    h("p.note", live ? `Learnt revision ${live.revision} is live${record}.` : "The base model is live."),
    challenger &&
      h(
        "p.note",
        `Revision ${challenger.revision} is on trial: ${beside(challenger, challenger.live_loss, "the live one")}. `,
        `It has ${percent(challenger.progress)} of the evidence that it needs.`,
      ),
  ];
}

const precise = (value) => String(Number(value.toPrecision(3)));
const fixed = (value) => number(value, 0.01);
const short = (value) => (value == null ? "–" : number(Number(value.toPrecision(2))));

const scoredState = (variable, state) =>
  state == null ? `${label(variable)}: the likeliest state` : claim(variable, state);

const ofStates = ({ variable, event }, scores) => ({
  name: event == null ? scoredState(variable, scores.state) : label(event),
  points: scores.reliability
    .filter((bin) => bin.count)
    .map((bin) => ({
      said: bin.predicted,
      found: bin.observed,
      error: bin.error,
      thin: bin.count < THIN,
      apart: !(scores.reliability[scores.reliability.indexOf(bin) - 1]?.count >= THIN),
      radius: 3 + 5 * Math.sqrt(bin.count / scores.count),
      words: `Said ${percent(bin.predicted)}, and it happened in ${percent(bin.observed)} of ${plural(bin.count, "case")}`,
    })),
  axes: ["Chance that the model gave", "How often it happened"],
  figures: [
    ["Average gap", "calibration_error", percent],
    ["Brier (0 is best)", "brier", fixed],
    ["AUROC (1 is best)", "auroc", fixed],
  ],
});

/** The tenths of the belief, paired from the middle outwards, are its central 20%, 40%, … ranges. */
function ofQuantity({ variable }, scores) {
  const held = (tenths) => scores.pit.slice(5 - tenths, 5 + tenths).reduce((a, b) => a + b);
  const ranges = [
    ...[1, 2, 3, 4].map((tenths) => [tenths / 5, held(tenths)]),
    [scores.level, scores.coverage, scores.errors.coverage],
  ];
  return {
    name: label(variable),
    points: ranges
      .filter(() => scores.count)
      .map(([said, found, error]) => ({
        said,
        found,
        error,
        radius: 4,
        words: `The ${percent(said)} range held the truth ${percent(found)} of the time`,
      })),
    axes: ["Range that the model gave", "How often it held the truth"],
    figures: [
      ["90% range held", "coverage", percent],
      ["Typical error", "rmse", short],
      ["Bias", "bias", short],
    ],
  };
}

function reliability(heading, points, titles) {
  const [x, y] = titles.map((title) => ({ ...percentAxis([0, 0.25, 0.5, 0.75, 1]), title }));
  const description = `Reliability of ${heading}. ${points.map(({ words }) => words).join(". ")}`;
  const clamp = (p) => Math.min(1, Math.max(0, p));
  const place = ({ said, found, error }) => [said, found, clamp(found - error), clamp(found + error)];
  // A line across bins with next to no cases would pass for evidence.
  const joins = points.map((point, i) => (!i || point.thin || point.apart ? [] : [points[i - 1], point]));
  return plot(
    { width: 320, height: 270, description, x, y, grid: true },
    lines([x.range.map((p) => [p, p])], "ideal"),
    errorBars(points.filter(({ error, thin }) => error && !thin).map(place)),
    joins.map((pair) => lines([pair.map(place)], "thin")),
    points.map((point) => circle(place(point), point.radius, point.words, point.thin && "hollow")),
  );
}
