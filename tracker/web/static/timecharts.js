// Charts over time, which share one axis and one cursor.

import { area, dots, extent, line, multiples, roundStep, scale, timeTicks } from "./axes.js";
import { h, svg } from "./dom.js";
import { claim, count, duration, estimate, interval, label, moment, number, percent, tick } from "./words.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [46, 10, 8, 22];
const COLOURS = 6;
const MOST_LANES = 6;

/** The time axis of an entity's charts. `cursor` is the time that the user points at, or null. */
export function timeAxis(data, width, cursor) {
  const { times } = data.past;
  const now = data.ts ?? 0;
  const ahead = data.forecasts.at(-1)?.[0] ?? 0;
  const start = Math.min(times[0] ?? now, now - Math.max(ahead / 2, 1));
  const end = now + ahead + 0.015 * (now + ahead - start);
  const x = scale(start, end, LEFT, width - RIGHT);
  const timeAt = scale(LEFT, width - RIGHT, start, end);
  const index = cursor == null ? -1 : times.findLastIndex((ts) => ts <= cursor);
  const pointed = index < 0 ? null : times[index];
  return {
    empty: !times.length,
    x,
    timeAt,
    width,
    now,
    ahead,
    index,
    pointed,
    ...timeTicks(start, end, Math.max(3.5, (width - LEFT) / 90)),
  };
}

function plot(axis, height, description, y, levels, ...marks) {
  if (axis.empty) return null;
  const { x, width } = axis;
  const floor = height - BOTTOM;
  return svg(
    "svg.plot",
    { viewBox: `0 0 ${width} ${height}`, height, role: "img", "aria-label": description },
    axis.ahead > 0 &&
      svg("rect.future", { x: x(axis.now), y: 0, width: width - RIGHT - x(axis.now), height: floor }),
    svg("path.grid", { d: levels.map(([level]) => `M${LEFT},${y(level)}H${width - RIGHT}`).join("") }),
    levels.map(([level, text]) => svg("text.end", { x: LEFT - 6, y: y(level) + 4 }, text)),
    svg("path.axis", {
      d: `M${LEFT},${floor}H${width - RIGHT}${axis.ticks.map((ts) => `M${x(ts)},${floor}v4`).join("")}`,
    }),
    axis.ticks
      .filter((ts) => x(ts) < width - 28)
      .map((ts) => svg("text.middle", { x: x(ts), y: height - 4 }, tick(ts, axis.step))),
    marks,
    width - x(axis.now) > 70 && svg("text.end", { x: width - RIGHT - 4, y: floor - 5 }, "forecast"),
    axis.pointed != null && svg("path.cursor", { d: `M${x(axis.pointed)},0V${floor}` }),
  );
}

function numericLevels(low, high, most) {
  const step = roundStep((high - low) / most);
  const text = (level) => (Math.abs(level) >= 1e5 ? level.toExponential(1) : number(level, 5.001 * step));
  return multiples(low, high, step).map((level) => [level, text(level)]);
}

const threshold = (axis, y, text) => [
  svg("path.threshold", { d: `M${LEFT},${y}H${axis.width - RIGHT}` }),
  svg("text.threshold", { x: LEFT + 4, y: y < 18 ? y + 13 : y - 4 }, text),
];

/** Unbroken stretches of [time, mark]. Where beliefs do not move between readings, they are steps. */
function stretches(data, marks, now, jumps = () => false) {
  const { times, gaps } = data.past;
  const points = times.map((ts, index) => [ts, marks[index]]);
  if (data.ts != null && !(times.at(-1) >= data.ts) && !predicting(data)) points.push([data.ts, now]);
  const runs = [[]];
  points.forEach(([ts, mark], index) => {
    const last = runs.at(-1).at(-1);
    if (last && (!mark || gaps.includes(index) || jumps(last[1], mark))) runs.push([]);
    else if (last && !data.temporal) runs.at(-1).push([ts, last[1]]);
    if (mark) runs.at(-1).push([ts, mark]);
  });
  return runs;
}

const predicting = (data) => data.temporal && data.predicted > 0;

/** All that rests on no new reading: the prediction through silence up to now, and then the forecasts. */
function outlook(data, name, marks, now) {
  const since = predicting(data) && marks.at(-1) ? [[data.past.times.at(-1), marks.at(-1)]] : [];
  const ahead = data.forecasts.map(([seconds, then]) => [(data.ts ?? 0) + seconds, then[name]]);
  return since.length || ahead.length ? [...since, [data.ts ?? 0, now], ...ahead] : [];
}

function card(kind, name, title, axis, reading, ...body) {
  const when = axis.pointed != null && h("small.muted", `at ${moment(axis.pointed)} `);
  return h(
    `section.card.chart.${kind}`,
    { "data-key": `${kind} ${name}` },
    h("header", h("h3", title), h("p.reading", when, reading)),
    body,
  );
}

const key = (kind, text) => h("span.key", h("i", { class: kind }), text);

export function beliefChart(data, position, axis) {
  const variable = data.variables[position];
  const marks = data.past.marks[position];
  const now = data.now[variable.name];
  return (variable.states.length ? chances : quantity)(
    data,
    variable,
    marks,
    now,
    marks[axis.index] ?? now,
    axis,
  );
}

function chances(data, { name, states, state, alarm_levels }, marks, now, pointed, axis) {
  const height = data.variables.length > 2 ? 110 : 190;
  const y = scale(0, 1, height - BOTTOM, TOP);
  const shown = state == null ? states.filter((each) => Object.hasOwn(now, each)) : [state];
  const chance = (mark, each) => (Object.hasOwn(mark, each) ? mark[each] : 0);
  const place = (run, each) => run.map(([ts, mark]) => [axis.x(ts), y(chance(mark, each))]);
  const runs = stretches(data, marks, now);
  const future = outlook(data, name, marks, now);
  const likeliest = state ?? shown.reduce((a, b) => (chance(pointed, b) > chance(pointed, a) ? b : a));
  const title = state == null ? label(name) : `Chance of ${claim(name, state)}`;
  const series = shown.map((each, index) =>
    svg(
      `g.series-${index % COLOURS}`,
      state != null &&
        svg("path.band", {
          d: runs
            .map((run) =>
              area(
                place(run, each),
                run.map(([ts]) => [axis.x(ts), y(0)]),
              ),
            )
            .join(""),
        }),
      svg("path.line", { d: runs.map((run) => line(place(run, each))).join("") }),
      svg("path.line.forecast", { d: line(place(future, each)) }),
      svg("path.now", { d: dots([[axis.x(axis.now), y(chance(now, each))], ...place(future, each)]) }),
    ),
  );
  const levels = [0, 0.5, 1].map((level) => [level, `${100 * level}%`]);
  const limits = alarm_levels.map((level) => threshold(axis, y(level), `alarm at ${percent(level)}`));
  return card(
    "belief-chart",
    name,
    title,
    axis,
    [state == null && `${likeliest} `, h("b", percent(chance(pointed, likeliest)))],
    plot(
      axis,
      height,
      `${title} over time; now ${likeliest}, ${percent(chance(now, likeliest))}`,
      y,
      levels,
      series,
      limits,
    ),
    h(
      "footer",
      state == null &&
        shown.map((each, index) =>
          key(`line series-${index % COLOURS}`, `${each} ${percent(chance(pointed, each))}`),
        ),
      states.length > shown.length &&
        state == null &&
        h("span.key", `and ${count(states.length - shown.length)} less likely`),
      data.forecasts.map(([ahead, then]) =>
        key(
          "forecast",
          `in ${duration(ahead)}: ${state == null ? `${likeliest} ` : ""}${percent(chance(then[name], likeliest))}`,
        ),
      ),
    ),
  );
}

function quantity(data, { name, circular, bounds }, marks, now, pointed, axis) {
  const height = 160;
  const runs = stretches(data, marks, now, (a, b) => circular && Math.abs(a[0] - b[0]) > Math.PI);
  const future = outlook(data, name, marks, now);
  const sensors = data.inputs.filter((input) => input.measures === name);
  const readings = sensors
    .flatMap((input) => input.readings)
    .filter(([, value]) => typeof value === "number");
  const [least, most] = extent([...runs.flat(), ...future].flatMap(([, mark]) => mark));
  // A wild reading must not flatten the belief, so it is drawn at the edge.
  const near = readings
    .map(([, value]) => value)
    .filter((value) => Math.abs(value - (least + most) / 2) < most - least);
  const [low, high] = near.some((value) => value < least || value > most)
    ? extent([least, most, ...near])
    : [least, most];
  const y = scale(low, high, height - BOTTOM, TOP);
  const place = (run, part) => run.map(([ts, mark]) => [axis.x(ts), y(mark[part])]);
  const inside = ([, value]) => value >= low && value <= high;
  const wild = readings.filter((each) => !inside(each));
  const arrow = ([ts, value]) =>
    value > high ? `M${axis.x(ts)},${TOP - 6}l4,7h-8Z` : `M${axis.x(ts)},${height - BOTTOM}l4,-7h-8Z`;
  return card(
    "belief-chart",
    name,
    label(name),
    axis,
    [h("b", estimate(...pointed)), h("small.muted", ` 90% sure: ${interval(pointed[1], pointed[2])}`)],
    plot(
      axis,
      height,
      `${label(name)} over time; now ${estimate(...now)}, and 90% sure of ${interval(now[1], now[2])}`,
      y,
      numericLevels(low, high, 5),
      svg("path.band", { d: runs.map((run) => area(place(run, 2), place(run, 1))).join("") }),
      svg("path.band.forecast", { d: area(place(future, 2), place(future, 1)) }),
      svg("path.line", { d: runs.map((run) => line(place(run, 0))).join("") }),
      svg("path.line.forecast", { d: line(place(future, 0)) }),
      svg("path.dots", { d: dots(readings.filter(inside).map(([ts, value]) => [axis.x(ts), y(value)])) }),
      svg("path.wild", { d: wild.map(arrow).join("") }),
      svg("path.now", { d: dots([[axis.x(axis.now), y(now[0])]]) }),
      bounds
        .filter(({ at }) => at > low && at < high)
        .map((bound) => threshold(axis, y(bound.at), label(bound.name))),
    ),
    h(
      "footer",
      !axis.empty && [key("line", "estimate"), key("band", "90% range")],
      sensors.length > 0 && key("dots", `${sensors.map((input) => label(input.name)).join(", ")} readings`),
      wild.length > 0 && key("wild", "off the scale"),
      data.forecasts.map(([ahead, then]) =>
        key(
          "forecast",
          `in ${duration(ahead)}: ${estimate(...then[name])} (${interval(then[name][1], then[name][2])})`,
        ),
      ),
    ),
  );
}

/** A number for each of two states is shown as the second's share. */
function asChance({ name, states, readings }) {
  if (
    states.length !== 2 ||
    !readings.every(([, value]) => Array.isArray(value) && value.every((part) => part >= 0))
  )
    return null;
  return {
    name: `${name} (score for ${states[1]})`,
    readings: readings.map(([ts, [a, b]]) => [ts, b / (a + b || 1)]),
  };
}

/** One input's readings: numbers on a scale, a few states in lanes, and anything else as marks in time. */
export function readingChart(input, axis) {
  const chance = asChance(input);
  const { name, readings } = chance ?? input;
  const values = readings.map(([, value]) => value);
  const text = (value) =>
    typeof value === "string"
      ? value
      : [value]
          .flat()
          .map((each) => (chance ? percent : number)(each))
          .join(", ");
  const states = values.every((value) => typeof value === "string") ? [...new Set(values)].sort() : [];
  let [height, range, levels, level] = [40, [-1, 1], [], () => 0];
  if (values.every((value) => typeof value === "number")) {
    range = chance ? [-0.08, 1] : extent(values);
    [height, levels, level] = [
      80,
      chance
        ? [
            [0, "0%"],
            [1, "100%"],
          ]
        : numericLevels(...range, 3.5),
      (value) => value,
    ];
  } else if (states.length > 1 && states.length <= MOST_LANES) {
    levels = states.map((state, lane) => [lane, state.length > 6 ? `${state.slice(0, 5)}…` : state]);
    [height, range, level] = [
      32 + 15 * states.length,
      [-0.4, states.length - 0.8],
      (value) => states.indexOf(value),
    ];
  }
  const y = scale(...range, height - BOTTOM - 2, TOP);
  const latest = readings.findLast(([ts]) => ts <= (axis.pointed ?? Infinity));
  const points = readings.map(([ts, value]) => [axis.x(ts), y(level(value))]);
  return h(
    "section.chart.reading-chart",
    { "data-key": input.name },
    h(
      "header",
      h("h3", label(name)),
      latest && h("p.reading", h("small.muted", `at ${moment(latest[0])} `), h("b", text(latest[1]))),
    ),
    plot(
      axis,
      height,
      `Readings of ${label(name)}; the latest is ${text(values.at(-1))}`,
      y,
      levels,
      svg("path.dots", { d: dots(points) }),
    ),
  );
}
