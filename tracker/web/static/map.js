// Paints robots and their particle clouds on a site's floor, landmarks and zones. The user may pan and zoom.

import { ask, redraw } from "./api.js";
import { extent, multiples, roundStep } from "./axes.js";
import { h } from "./dom.js";
import { tone } from "./parts.js";
import { projected, projectionOf } from "./projection.js";
import { degrees, label, metres, number } from "./words.js";
import { paintZones, projectedZone, zoneLabels } from "./zones.js";

const COLOURS = 6;
const MOST_NAMED = 60;
const sites = new Map();
const BLANK = { landmarks: [], zones: [] };

/** Set by the user, in place of the view that fits the site: the centre on the plane, and pixels to its unit. */
let chosen = null;
let current = null;

export const mapCanvas = (description) =>
  h(
    "div.map",
    h("canvas", {
      id: "map",
      tabindex: 0,
      role: "img",
      "aria-label": `${description}. Arrow keys pan, plus and minus zoom.`,
    }),
    h(
      "div.zoom",
      [
        ["+", "+", "Zoom in"],
        ["-", "−", "Zoom out"],
        ["0", "Fit", "Fit the whole map"],
      ].map(([press, text, name]) => h("button", { "data-press": press, "aria-label": name }, text)),
    ),
    h(
      "footer",
      h("span.key", h("i.robot"), "best guess"),
      h("span.key", h("i.dots.cloud"), "possible places"),
      h("span.key", h("i.landmark"), "landmark"),
      h("span.key", h("i.zone"), "zone"),
    ),
  );

export const closeUp = (index, name) =>
  h("canvas.close-up", {
    "data-robot": index,
    role: "img",
    "aria-label": `Close-up of the places where ${name} may be`,
  });

/** `frame` says what a model's coordinates are. Those of a user's own equations are in no known unit. */
export function poseWords({ pose: [x, y, theta], within, placed }, { pair, geographic, metric }) {
  if (!placed) return h("p.pose", h("b", "Not located yet"));
  const spread = metric ? Math.max(within, 0.05) : within;
  const angle = (value, sides) =>
    `${number(Math.abs(value), Math.min(spread / 111e3, 1e-4))}°\u00a0${sides[+(value < 0)]}`;
  const place = geographic
    ? [angle(y, "NS"), angle(x, "EW")]
    : [x, y].map((value, axis) => `${label(pair[axis])} ${number(value, spread)}${metric ? " m" : ""}`);
  return h(
    "p.pose",
    h("b", `90% sure within ${metric ? metres(within) : number(within, within / 5)}`),
    h("small.muted", place.join(", ")),
    theta != null && h("small.muted", `heading ${degrees(geographic ? Math.PI / 2 - theta : theta)}`),
  );
}

function siteOf(model, name, frame) {
  const key = JSON.stringify([model, name, frame.edition]);
  if (!sites.has(key)) {
    sites.set(key, BLANK);
    load(model, name, projectionOf(frame)).then(
      (site) => (sites.set(key, site), redraw()),
      () => sites.delete(key),
    );
  }
  return sites.get(key);
}

async function load(model, name, projection) {
  const { view, missing } = await ask("site", { model, site: name });
  if (!view) return { ...BLANK, missing };
  const image = view.floor && Object.assign(new Image(), { src: view.floor.image });
  await image?.decode();
  const zones = view.zones.map((zone) => projectedZone(zone, projection));
  return { ...view, image, zones };
}

/** One of the robots may be `selected`, and then has the chances of its `events` written on the zones. */
export function paintMaps(main, { model, site: siteName, frame }, given, selected = false) {
  const projection = projectionOf(frame);
  const site = { ...siteOf(model, siteName, frame), ...frame, ...projection, selected };
  // On the whole Earth, a cloud that could be anywhere shows nothing.
  const robots = given.map((robot) =>
    robot.placed || !frame.geographic ? projected(robot, projection) : null,
  );
  const drawn = robots.filter(Boolean);
  const style = getComputedStyle(main);
  const colour = (name) => style.getPropertyValue(`--${name}`);
  const canvas = main.querySelector("#map");
  main.querySelector("i.landmark").parentNode.hidden = !site.landmarks.length;
  main.querySelector("i.zone").parentNode.hidden = !site.zones.length;
  current = chosen ?? fit(canvas, site, drawn);
  paint(canvas, current, site, drawn, colour, true);
  for (const small of main.querySelectorAll(".close-up")) {
    const robot = robots[small.dataset.robot];
    small.style.visibility = robot ? "" : "hidden";
    if (!robot) continue;
    // The scale moves in steps, so that the picture does not breathe with every reading.
    const zoom =
      Math.min(small.clientWidth, small.clientHeight) /
      2 ** (Math.ceil(2 * Math.log2(robot.stretch * Math.max(3 * robot.within, 0.05))) / 2);
    paint(small, { x: robot.x, y: robot.y, zoom }, site, [robot], colour, false);
  }
}

function fit(canvas, { landmarks, floor, zones, geographic, middle, near }, robots) {
  const fixed = landmarks.map(([, x, y]) => [x, y]);
  if (floor) {
    const [x, y, yaw] = floor.origin;
    for (const u of [0, floor.width]) {
      for (const v of [0, floor.height])
        fixed.push([x + u * Math.cos(yaw) - v * Math.sin(yaw), y + u * Math.sin(yaw) + v * Math.cos(yaw)]);
    }
  }
  const shapes = [fixed, ...zones.map(({ box }) => box)];
  for (const { x, y, stretch, within, path } of robots) {
    // With no site to give a scale, the trail and the uncertainty do.
    const reach = fixed.length ? 0.5 : stretch * Math.max(within, geographic ? 15 : 0.5);
    const step = 2 ** Math.ceil(Math.log2(2 * reach));
    const around = (round, side) => [x, y].map((value) => step * round(value / step + side));
    const side = fixed.length ? 0 : 0.5;
    shapes.push([around(Math.floor, -side), around(Math.ceil, side), ...(fixed.length ? [] : path)]);
  }
  const centreOf = ([a, b]) => (a[0] + (b ?? a)[0]) / 2;
  const present = shapes.filter((shape) => shape.length);
  const centre = middle(present.map(centreOf));
  const places = present.flatMap((shape) => {
    const turn = near(centreOf(shape), centre) - centreOf(shape);
    return shape.map(([x, y]) => [x + turn, y]);
  });
  const [[left, right], [bottom, top]] = [0, 1].map((axis) => extent(places.map((place) => place[axis])));
  const zoom = Math.min(canvas.clientWidth / (right - left), canvas.clientHeight / (top - bottom));
  return { x: (left + right) / 2, y: (bottom + top) / 2, zoom };
}

/** A robot keeps its colour whatever else is on the map. */
const colourOf = (name) =>
  `series-${[...name].reduce((sum, letter) => sum + letter.codePointAt(0), 0) % COLOURS}`;

function paint(canvas, view, site, robots, colour, whole) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const at = (x, y, anchor = x) => [
    width / 2 + (x + site.near(anchor, view.x) - anchor - view.x) * view.zoom,
    height / 2 - (y - view.y) * view.zoom,
  ];
  const stroke = (style, thickness, trace) => {
    Object.assign(pen, { strokeStyle: style, lineWidth: thickness, lineJoin: "round" });
    pen.beginPath();
    trace();
    pen.stroke();
  };
  const write = (text, x, y, style, weight = "") => {
    Object.assign(pen, {
      font: `${weight} 12px system-ui, sans-serif`,
      strokeStyle: colour("card"),
      lineWidth: 3,
      fillStyle: style,
    });
    pen.strokeText(text, x, y);
    pen.fillText(text, x, y);
  };

  // It is true at the middle of the view, to a part in 400. Any finer, and the grid would slide as that moves.
  const stretch = Math.exp(Math.round(200 * Math.log(site.stretch(view.y))) / 200);
  const length = roundStep((whole ? 45 : 28) / view.zoom / stretch);
  const step = length * stretch;
  const lines = (centre, size) =>
    multiples(centre - size / 2 / view.zoom, centre + size / 2 / view.zoom, step);
  stroke(colour("grid"), 1, () => {
    for (const x of lines(view.x, width)) pen.rect(at(x, 0, view.x)[0], -1, 0, height + 2);
    for (const y of lines(view.y, height)) pen.rect(-1, at(0, y)[1], width + 2, 0);
  });
  if (site.image) {
    pen.save();
    pen.translate(...at(...site.floor.origin));
    pen.scale(view.zoom, -view.zoom);
    pen.rotate(site.floor.origin[2]);
    pen.imageSmoothingEnabled = view.zoom * site.floor.width < 2 * site.image.width;
    pen.drawImage(site.image, 0, 0, site.floor.width, site.floor.height);
    pen.restore();
  }
  paintZones(pen, at, site.zones, colour);
  const visible = site.landmarks
    .map(([name, x, y]) => [name, ...at(x, y)])
    .filter(([, x, y]) => x > 0 && x < width && y > 0 && y < height);
  for (const [name, x, y] of visible) {
    pen.fillStyle = colour("muted");
    pen.fillRect(x - 3.5, y - 3.5, 7, 7);
    if (visible.length <= MOST_NAMED) write(name, x + 7, y + 4, colour("muted"));
  }

  pen.textAlign = "center";
  for (const { text, x, y, named } of whole
    ? zoneLabels(site.zones, at, site.selected ? robots[0] : null, [width, height])
    : [])
    write(text, x, y, colour(named ? "zone" : "text"), named ? "600" : "");
  pen.textAlign = "start";

  for (const robot of robots.toReversed()) {
    const own = colour(robot.stale ? "muted" : colourOf(robot.entity));
    const [x, y] = at(robot.x, robot.y);
    const pixels = (robot.stretch * view.zoom) / 1000;
    pen.globalAlpha = 0.45;
    if (whole)
      stroke(own, 2, () =>
        robot.path.forEach(([u, v, gap]) => pen[gap ? "moveTo" : "lineTo"](...at(u, v, robot.x))),
      );
    pen.fillStyle = own;
    for (const [u, v] of robot.particles)
      pen.fillRect(x + u * pixels - 1.25, y - v * pixels - 1.25, 2.5, 2.5);
    pen.globalAlpha = 1;
    if (!robot.placed) continue;
    pen.save();
    pen.translate(x, y);
    pen.rotate(-robot.pose[2]);
    if (!whole) pen.scale(0.7, 0.7);
    // The marker is hollow, since a sure robot's whole cloud lies within it.
    const outline = whole ? own : colour("text");
    const nose = new Path2D(robot.pose[2] == null ? "" : "M19,0L9,-6L11,0L9,6Z");
    stroke(colour("card"), 4.5, () => pen.arc(0, 0, 9, 0, 2 * Math.PI));
    pen.stroke(nose);
    stroke(outline, 2.2, () => pen.arc(0, 0, 9, 0, 2 * Math.PI));
    pen.fillStyle = outline;
    pen.fill(nose);
    pen.restore();
    if (whole && (robots.length <= MOST_NAMED / 2 || tone(robot) !== "ok")) {
      const name = robot.entity.length > 24 ? `${robot.entity.slice(0, 23)}…` : robot.entity;
      pen.textAlign = "center";
      write(
        tone(robot) === "ok" ? name : `${name} (${tone(robot)})`,
        x,
        y - 22,
        colour(tone(robot) === "ok" ? "text" : tone(robot)),
        "600",
      );
      pen.textAlign = "start";
    }
  }

  stroke(colour("text"), 1.5, () =>
    [
      [0, -4],
      [0, 0],
      [1, 0],
      [1, -4],
    ].forEach(([u, v]) => pen.lineTo(10 + u * step * view.zoom, height - 10 + v)),
  );
  const [size, unit] = !site.metric
    ? [1, ""]
    : length < 1
      ? [0.01, " cm"]
      : length < 1000
        ? [1, " m"]
        : [1000, " km"];
  const varies = site.geographic && height / view.zoom > 1e6 ? " at the middle" : "";
  write(`${number(length / size)}${unit}${varies}`, 16 + step * view.zoom, height - 8, colour("text"));
  if (whole && site.geographic) write("↑ N", width - 30, height - 8, colour("text"));
  if (whole && site.missing) write(site.missing, 10, 20, colour("urgent"));
}

function move(right, up, factor = 1) {
  const { x, y, zoom } = current;
  current = chosen = {
    x: x + right / zoom,
    y: y + up / zoom,
    zoom: Math.min(1e5, Math.max(1e-6, zoom * factor)),
  };
  redraw();
}

function refit() {
  chosen = null;
  redraw();
}

const KEYS = {
  ArrowLeft: () => move(-60, 0),
  ArrowRight: () => move(60, 0),
  ArrowUp: () => move(0, 60),
  ArrowDown: () => move(0, -60),
  "+": () => move(0, 0, 1.5),
  "=": () => move(0, 0, 1.5),
  "-": () => move(0, 0, 1 / 1.5),
  0: refit,
};

addEventListener("keydown", (event) => {
  if (event.target.id !== "map" || !KEYS[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  KEYS[event.key]();
});
addEventListener("click", ({ target }) => KEYS[target.dataset?.press]?.());
addEventListener(
  "pointermove",
  (event) => event.target.id === "map" && event.buttons === 1 && move(-event.movementX, event.movementY),
);
addEventListener("hashchange", refit);
