// Draws every chart of the page and of reports: marks on two axes, as SVG.
//
// A point is [x, y], or [x, y, low, high] where it has an interval, in the units of the axes.
// A mark is a function from the chart's scales to elements. `style` names classes of charts.css.

import { h, svg } from "./dom.js";

const [LEFT, RIGHT, TOP, BOTTOM, TITLE] = [46, 10, 8, 22, 18];
const scale = (low, high, from, to) => (value) => from + ((value - low) / (high - low)) * (to - from);

/** `x` and `y` come from axes.js. With `grid`, the ticks of x have lines too. */
export function plot({ width, height, description, x: across, y: up, grid }, ...marks) {
  const left = Math.max(LEFT, ...up.ticks.map(([, text]) => 7 + 6.5 * text.length)) + (up.title ? TITLE : 0);
  const [right, floor] = [width - RIGHT, height - BOTTOM - (across.title ? TITLE : 0)];
  const [x, y] = [scale(...across.range, left, right), scale(...up.range, floor, TOP)];
  const rows = up.ticks.map(([level]) => `M${left},${y(level)}H${right}`);
  const columns = across.ticks.map(([at]) => `M${x(at)},${floor + 4}V${grid ? TOP : floor}`);
  // An inner svg hides what lies beyond the range of x, as most does once the user has zoomed.
  const clip = { x: left - 9, width: width - left + 9, height };
  return svg(
    "svg.plot",
    { viewBox: `0 0 ${width} ${height}`, height, role: "img", "aria-label": description, "data-left": left },
    svg("path.grid", { d: [...rows, ...(grid ? columns : [])].join("") }),
    svg("path.axis", { d: [`M${left},${floor}H${right}`, ...(grid ? [] : columns)].join("") }),
    up.ticks.map(([level, text]) => svg("text.end", { x: left - 6, y: y(level) + 4 }, text)),
    across.ticks.map(([at, text]) =>
      svg("text.middle", { x: Math.min(x(at), width - 3.8 * text.length), y: floor + 18 }, text),
    ),
    across.title && svg("text.middle", { x: (left + right) / 2, y: height - 4 }, across.title),
    up.title && svg("text.middle", { transform: `translate(11,${floor / 2}) rotate(-90)` }, up.title),
    svg(
      "svg",
      { ...clip, role: "none", viewBox: `${clip.x} 0 ${clip.width} ${height}` },
      marks.flat(Infinity).map((mark) => mark && mark({ x, y, left, right, floor })),
    ),
  );
}

/** The value of x under a pointer, in the `element` that `plot` made from this chart. */
export const pointedAt = ({ width, x }, element, { clientX }) =>
  scale(+element.dataset.left, width - RIGHT, ...x.range)(clientX - element.getBoundingClientRect().left);

const pixel = (x, y) => `${x.toFixed(1)},${y.toFixed(1)}`;

/** A kind of mark that is one element, however many pieces it has. `trace` gives the outline of one piece. */
const shape = (kind, trace) => (pieces, style) => (scales) =>
  svg(`path.${kind}`, { class: style, d: pieces.map((piece) => trace(piece, scales)).join("") });

const through = (run, part, { x, y }) => run.map((point) => pixel(x(point[0]), y(point[part]))).join("L");
const spot = (point, scales) => `M${through([point], 1, scales)}h0`;

// These take unbroken runs of points.
export const lines = shape("line", (run, scales) => (run.length ? `M${through(run, 1, scales)}h0` : ""));
export const bands = shape("band", (run, scales) =>
  run.length ? `M${through(run, 3, scales)}L${through(run.toReversed(), 2, scales)}Z` : "",
);

// These take points. Round line caps turn a stroke of no length into a dot.
export const dots = shape("dots", spot);
export const beads = shape("beads", spot);
export const errorBars = shape("error", ([at, , low, high], { x, y }) => `M${x(at)},${y(low)}V${y(high)}`);
export const offScale = shape("wild", ([at, value], { x, y, floor }) =>
  y(value) < TOP ? `M${x(at)},${TOP - 6}l4,7h-8Z` : `M${x(at)},${floor}l4,-7h-8Z`,
);

// This takes values of x.
export const cursors = shape("cursor", (at, { x, floor }) => `M${x(at)},0V${floor}`);

export function circle([at, value], r, words, style) {
  return ({ x, y }) => svg("circle.point", { class: style, cx: x(at), cy: y(value), r }, svg("title", words));
}

export function threshold(level, text) {
  return ({ y, left, right }) => [
    svg("path.threshold", { d: `M${left},${y(level)}H${right}` }),
    svg("text.threshold", { x: left + 4, y: y(level) + (y(level) < 18 ? 13 : -4) }, text),
  ];
}

/** Tints the chart between two values of x, and says why if there is room. */
export function shade(from, to, text) {
  return ({ x, floor }) => [
    svg("rect.shade", { x: x(from), y: 0, width: x(to) - x(from), height: floor }),
    x(to) - x(from) > 60 && svg("text.end", { x: x(to) - 4, y: floor - 5 }, text),
  ];
}

/** An entry of a legend. */
export const key = (style, text) => h("span.key", h("i", { class: style }), text);
