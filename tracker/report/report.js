// Draws the figures that charts.py describes. Pointing reads a chart, and dragging across one zooms in.

import { extent, laneAxis, numberAxis, timeAxis } from "../web/static/axes.js";
import { h, patch } from "../web/static/dom.js";
import { bands, circle, cursors, dots, key, lines, plot, pointedAt, shade } from "../web/static/plot.js";
import { interval, moment, number } from "../web/static/words.js";

const DEEPEST_ZOOM = 1e-4;
const NARROWEST = 200;

/** The points in a range of x, with the one beyond each end that a line runs on to. */
const within = (points, [from, to]) =>
  points.filter((_, i) => (points[i + 1] ?? points[i])[0] >= from && (points[i - 1] ?? points[i])[0] <= to);

const nearest = (points, at) => points.reduce((a, b) => (Math.abs(b[0] - at) < Math.abs(a[0] - at) ? b : a));

function marksOf({ points, style, joined, notes }, range) {
  const seen = within(points, range);
  if (!joined) return dots(seen);
  const ends = notes ?? (points.length === 1 ? [""] : []);
  return [
    points[0].length > 2 && bands([seen], style),
    lines([seen], style),
    ends.map((note, i) => circle(points[i], 4, note, style)),
  ];
}

function axesOf({ across, up, dates, states, ideal }, traces, { zoom, whole, width }) {
  const range = zoom ?? whole;
  const x = (dates ? timeAxis : numberAxis)(range, Math.max(4, width / 80));
  const levels = traces.flatMap(({ points }) => within(points, range).flatMap((point) => point.slice(1)));
  const ends = ideal === "diagonal" ? range : [ideal, ideal];
  const y = states.length ? laneAxis(states, 14) : numberAxis(extent([...levels, ...ends]), 6);
  const start = Math.max(range[0], Math.min(range[1], ...traces.map(({ points }) => points[0][0])));
  return {
    x: { ...x, title: dates ? `UTC, from ${moment(start)}` : across },
    y: { ...y, title: up },
    guide: ideal != null && lines([range.map((at, i) => [at, ends[i]])], "ideal"),
  };
}

/** What a trace's entry in the legend adds while the user points at `at`. */
function readout({ dates, states }, { points, notes }, at) {
  const point = nearest(points, at);
  const [x, y, low, high] = point;
  const more = notes?.[points.indexOf(point)] ?? (low != null && interval(low, high));
  return `${states[y] ?? number(y)}${more ? ` (${more})` : ""} at ${dates ? moment(x) : number(x)}`;
}

/** `figures` are [name, figure]. Those with names are chosen from a menu. */
function mount(element, figures) {
  let [chosen, zoom, cursor, anchor, chart, whole] = [0];
  const hidden = new Set();

  function draw() {
    const [name, figure] = figures[chosen];
    const xs = figure.traces.flatMap(({ points }) => points.map(([x]) => x));
    whole = extent(figure.ideal === "diagonal" ? [0, ...xs] : xs, 0.02);
    const traces = figure.traces.filter((trace) => !hidden.has(trace.name));
    const width = Math.max(element.clientWidth, NARROWEST);
    const { x, y, guide } = axesOf(figure, traces, { zoom, whole, width });
    chart = { width, height: 300, description: `${figure.title || name}: ${figure.up}`, x, y };
    const options = figures.map(([each], value) => h("option", { value, selected: value === chosen }, each));
    const entry = (trace) =>
      h(
        "button",
        { value: trace.name, "aria-pressed": String(!hidden.has(trace.name)) },
        key(trace.joined ? `line ${trace.style}` : "dots", trace.name),
        cursor != null && h("small", readout(figure, trace, cursor)),
      );
    patch(
      element,
      h(
        "header",
        name ? h("select", { "aria-label": "Entity" }, options) : h("h3", figure.title),
        zoom ? h("button.whole", "Show all") : h("small.muted", "Drag to zoom"),
      ),
      plot(
        chart,
        anchor != null && shade(Math.min(anchor, cursor), Math.max(anchor, cursor)),
        guide,
        traces.map((trace) => marksOf(trace, x.range)),
        cursor != null && cursors([cursor]),
      ),
      h("footer", figure.traces.map(entry)),
    );
  }

  const on = (type, act) => element.addEventListener(type, (event) => (act(event), draw()));
  const point = (event) => {
    const under = event.target.closest(".plot");
    cursor = under && pointedAt(chart, under, event);
    return under;
  };
  on("pointermove", point);
  on("pointerdown", (event) => (point(event)?.setPointerCapture(event.pointerId), (anchor = cursor)));
  on("pointerup", () => {
    const [from, to] = chart.x.range;
    const least = Math.max((to - from) / 50, (whole[1] - whole[0]) * DEEPEST_ZOOM);
    if (anchor != null && Math.abs(cursor - anchor) > least) zoom = [anchor, cursor].sort((a, b) => a - b);
    anchor = null;
  });
  on("pointercancel", () => (anchor = cursor = null));
  on("pointerleave", ({ pointerType }) => pointerType === "mouse" && (cursor = null));
  on("dblclick", () => (zoom = null));
  on("change", ({ target }) => ([chosen, zoom] = [target.selectedIndex, null]));
  on("click", ({ target }) => {
    const button = target.closest("button");
    if (button?.matches(".whole")) zoom = null;
    else if (button && !hidden.delete(button.value)) hidden.add(button.value);
  });
  addEventListener("resize", draw);
  draw();
}

for (const element of document.querySelectorAll("figure")) {
  const figures = JSON.parse(element.dataset.figures);
  if (figures.length) mount(element, figures);
}
