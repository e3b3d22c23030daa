// An entity's charts over time, which share one axis and one cursor.

import { extent, laneAxis, numberAxis, percentAxis, timeAxis } from "./axes.js";
import { h } from "./dom.js";
import { bands, beads, cursors, dots, key, lines, offScale, plot, shade, threshold } from "./plot.js";
import {
  claim,
  count,
  duration,
  estimate,
  interval,
  label,
  moment,
  percent,
  reading as asRead,
  withUnit,
} from "./words.js";

const COLOURS = 6;
const MOST_LANES = 6;

/** What the charts share. `cursor` is the time that the user points at, or null. */
export function timeFrame(data, width, cursor) {
  const { times } = data.past;
  const now = data.ts ?? 0;
  const ahead = data.forecasts.at(-1)?.[0] ?? 0;
  const start = Math.min(times[0] ?? now, now - Math.max(ahead / 2, 1));
  const x = timeAxis([start, now + ahead + 0.015 * (now + ahead - start)], Math.max(3.5, width / 90 - 0.5));
  const index = cursor == null ? -1 : times.findLastIndex((ts) => ts <= cursor);
  return { empty: !times.length, x, width, now, ahead, index, pointed: times[index] };
}

const overTime = ({ empty, width, x, now, ahead, pointed }, height, description, y, ...marks) =>
  !empty &&
  plot(
    { width, height, description, x, y },
    ahead > 0 && shade(now, x.range[1], "forecast"),
    marks,
    pointed != null && cursors([pointed]),
  );

/** Unbroken runs of [time, belief]. Where beliefs do not move between readings, they are steps. */
function history(data, beliefs, now, jumps = () => false) {
  const { times, gaps } = data.past;
  const points = times.map((ts, index) => [ts, beliefs[index]]);
  if (data.ts != null && !(times.at(-1) >= data.ts) && !predicting(data)) points.push([data.ts, now]);
  const runs = [[]];
  points.forEach(([ts, belief], index) => {
    const last = runs.at(-1).at(-1);
    if (last && (!belief || gaps.includes(index) || jumps(last[1], belief))) runs.push([]);
    else if (last && !data.temporal) runs.at(-1).push([ts, last[1]]);
    if (belief) runs.at(-1).push([ts, belief]);
  });
  return runs;
}

const predicting = (data) => data.temporal && data.predicted > 0;

/** All that rests on no new reading: the prediction through silence up to now, and then the forecasts. */
function prediction(data, name, beliefs, now) {
  const since = predicting(data) && beliefs.at(-1) ? [[data.past.times.at(-1), beliefs.at(-1)]] : [];
  const ahead = data.forecasts.map(([seconds, then]) => [(data.ts ?? 0) + seconds, then[name]]);
  return since.length || ahead.length ? [...since, [data.ts ?? 0, now], ...ahead] : [];
}

/** Angles are drawn within half a turn of the present estimate, so that 359° lies beside 1°. */
const turnsFrom = (centre, value, turn) => (turn ? turn * Math.round((value - centre) / turn) : 0);

const timeOf = (ts) => ts != null && h("small.muted", `at ${moment(ts)} `);

export function beliefChart(data, position, frame) {
  const variable = data.variables[position];
  const { name, states, turn } = variable;
  const [beliefs, now] = [data.past.beliefs[position], data.now[name]];
  const turned = (belief) =>
    turn && belief ? belief.map((value) => value - turnsFrom(now[0], belief[0], turn)) : belief;
  const jumps = (a, b) => turn > 0 && Math.abs(a[0] - b[0]) > turn / 2;
  const runs = history(data, beliefs.map(turned), now, jumps);
  const future = prediction(data, name, beliefs, now).map(([ts, belief]) => [ts, turned(belief)]);
  const series = { runs, future, now, at: beliefs[frame.index] ?? now };
  const kind = states.length ? chances : quantity;
  const { title, reading, chart, keys, words } = kind(variable, series, frame, data);
  return h(
    "section.card.chart.belief-chart",
    { "data-key": `belief ${name}` },
    h("header", h("h3", title), h("p.reading", timeOf(frame.pointed), reading)),
    chart,
    h(
      "footer",
      keys,
      data.forecasts.map(([ahead, then]) => key("forecast", `in ${duration(ahead)}: ${words(then[name])}`)),
    ),
  );
}

function chances({ name, states, state, alarm_levels }, { runs, future, now, at }, frame, data) {
  const several = state == null;
  const shown = several ? states.filter((each) => Object.hasOwn(now, each)) : [state];
  const chance = (belief, each) => (Object.hasOwn(belief, each) ? belief[each] : 0);
  const likeliest = shown.reduce((a, b) => (chance(at, b) > chance(at, a) ? b : a));
  const title = several ? label(name) : `Chance of ${claim(name, state)}`;
  const colour = (index) => `series-${index % COLOURS}`;
  const marks = shown.map((each, index) => {
    const points = (run) => run.map(([ts, belief]) => [ts, chance(belief, each), 0, chance(belief, each)]);
    return [
      !several && bands(runs.map(points)),
      lines(runs.map(points), colour(index)),
      lines([points(future)], `forecast ${colour(index)}`),
      beads(points([[frame.now, now], ...future]), colour(index)),
    ];
  });
  const lead = several ? `${likeliest} ` : "";
  return {
    title,
    reading: [lead, h("b", percent(chance(at, likeliest)))],
    chart: overTime(
      frame,
      data.variables.length > 2 ? 110 : 190,
      `${title} over time; now ${likeliest}, ${percent(chance(now, likeliest))}`,
      percentAxis([0, 0.5, 1]),
      marks,
      alarm_levels.map((level) => threshold(level, `alarm at ${percent(level)}`)),
    ),
    keys: several && [
      shown.map((each, index) => key(`line ${colour(index)}`, `${each} ${percent(chance(at, each))}`)),
      states.length > shown.length && h("span.key", `and ${count(states.length - shown.length)} less likely`),
    ],
    words: (belief) => lead + percent(chance(belief, likeliest)),
  };
}

function quantity({ name, bounds, turn, unit }, { runs, future, now, at }, frame, data) {
  const sensors = data.inputs.filter((input) => input.measures === name);
  const [least, most] = extent([...runs.flat(), ...future].flatMap(([, belief]) => belief));
  const readings = sensors
    .flatMap((input) => input.readings)
    .filter(([, value]) => Number.isFinite(value))
    .map(([ts, value]) => [ts, value - turnsFrom(now[0], value, turn)]);
  // A wild reading must not flatten the belief, so it is drawn at the edge.
  const beyond = readings.map(([, value]) => value).filter((value) => value < least || value > most);
  const near = beyond.filter((value) => Math.abs(value - (least + most) / 2) < most - least);
  const [low, high] = near.length ? extent([least, most, ...near]) : [least, most];
  const inside = ([, value]) => value >= low && value <= high;
  const wild = readings.filter((each) => !inside(each));
  const [past, ahead] = [runs, [future]].map((part) => part.map((run) => run.map((point) => point.flat())));
  const range = ([, from, to]) => interval(from, to);
  const amount = (belief) => withUnit(estimate(...belief), unit);
  return {
    title: label(name),
    reading: [h("b", amount(at)), h("small.muted", ` 90% sure: ${range(at)}`)],
    chart: overTime(
      frame,
      160,
      `${label(name)} over time; now ${amount(now)}, and 90% sure of ${range(now)}`,
      numberAxis([low, high], 5),
      [bands(past), bands(ahead, "forecast"), lines(past), lines(ahead, "forecast")],
      [dots(readings.filter(inside)), offScale(wild), beads([[frame.now, now[0]]])],
      bounds.filter(({ at }) => at > low && at < high).map(({ at, name }) => threshold(at, label(name))),
    ),
    keys: [
      !frame.empty && [key("line", "estimate"), key("band", "90% range")],
      sensors.length > 0 && key("dots", `${sensors.map((input) => label(input.name)).join(", ")} readings`),
      wild.length > 0 && key("wild", "off the scale"),
    ],
    words: (belief) => `${amount(belief)} (${range(belief)})`,
  };
}

/** A number for each of two states is shown as the second's share. */
function asChance({ name, states, readings }) {
  const scores = ([, value]) => Array.isArray(value) && value.every((part) => part >= 0);
  if (states.length !== 2 || !readings.every(scores)) return null;
  return {
    name: `${name} (score for ${states[1]})`,
    readings: readings.map(([ts, [a, b]]) => [ts, b / (a + b || 1)]),
  };
}

/** The height and axis for some readings: numbers on a scale, a few states in lanes, or else one row. */
function layoutFor(values, chance) {
  if (values.every((value) => typeof value === "number")) {
    const y = chance ? percentAxis([0, 1], [-0.08, 1]) : numberAxis(extent(values), 3.5);
    return { height: 80, y, level: (value) => value };
  }
  const states = values.every((value) => typeof value === "string") ? [...new Set(values)].sort() : [];
  if (states.length > 1 && states.length <= MOST_LANES)
    return { height: 32 + 15 * states.length, y: laneAxis(states), level: (value) => states.indexOf(value) };
  return { height: 40, y: { range: [-1, 1], ticks: [] }, level: () => 0 };
}

export function readingChart(input, frame) {
  const chance = asChance(input);
  const { name, readings } = chance ?? input;
  const values = readings.map(([, value]) => value);
  const figure = (value) => (chance ? percent(value) : withUnit(asRead(value, name), input.unit));
  const text = (value) => (typeof value === "string" ? value : [value].flat().map(figure).join(", "));
  const { height, y, level } = layoutFor(values, chance);
  const latest = readings.findLast(([ts]) => ts <= (frame.pointed ?? Infinity));
  const description = `Readings of ${label(name)}; the latest is ${text(values.at(-1))}`;
  return h(
    "section.chart.reading-chart",
    { "data-key": input.name },
    h("header", h("h3", label(name)), latest && h("p.reading", timeOf(latest[0]), h("b", text(latest[1])))),
    overTime(frame, height, description, y, dots(readings.map(([ts, value]) => [ts, level(value)]))),
  );
}
