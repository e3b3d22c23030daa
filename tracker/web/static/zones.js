// Paints zones on a map, with their names and an entity's chance of each event about them.

import { label, percent } from "./words.js";

const MOST_NAMED = 60;
const LINE = 14;
const shortened = (text) => (text.length > 32 ? `${text.slice(0, 31)}…` : text);

/** A zone's polygon as it lies on the plane, with the corners of its bounding box. */
export function projectedZone(zone, { to }) {
  const rings = zone.rings.map((ring) => ring.map((corner) => to(...corner)));
  const box = [Math.min, Math.max].map((most) =>
    rings.flat().reduce((a, b) => [0, 1].map((i) => most(a[i], b[i]))),
  );
  return { ...zone, rings, box, label: to(...zone.label) };
}

/** `at` gives the pixel of a place, on the turn of the Earth that a third argument lies on. */
export function paintZones(pen, at, zones, colour) {
  Object.assign(pen, {
    fillStyle: colour("zone"),
    strokeStyle: colour("zone"),
    lineWidth: 1.5,
    lineJoin: "round",
  });
  for (const { rings, box } of zones) {
    const middle = (box[0][0] + box[1][0]) / 2;
    pen.beginPath();
    for (const ring of rings)
      ring.forEach(([x, y], index) => pen[index ? "lineTo" : "moveTo"](...at(x, y, middle)));
    pen.globalAlpha = 0.1;
    pen.fill("evenodd");
    pen.globalAlpha = 0.8;
    pen.stroke();
  }
  pen.globalAlpha = 1;
}

/** A chance is that of all an event's polygons together, so it is written once, on the nearest. */
export function zoneLabels(zones, at, robot, [width, height]) {
  const from = robot && at(robot.x, robot.y);
  const shown = zones
    .map((zone) => ({ ...zone, pixel: at(...zone.label) }))
    .filter(({ box, label: [x] }) => robot || at(...box[1], x)[0] - at(...box[0], x)[0] > 8)
    .filter(({ pixel: [x, y] }) => x > 0 && x < width && y > 0 && y < height);
  const distance = ({ pixel }) => Math.hypot(pixel[0] - from[0], pixel[1] - from[1]);
  if (robot) shown.sort((a, b) => distance(a) - distance(b));
  const chances = new Map(robot?.events.map(({ name, chance }) => [name, chance]));
  const taken = from ? [{ x: from[0], half: 20, top: from[1] - 22, bottom: from[1] + 28 }] : [];
  return shown.slice(0, MOST_NAMED).flatMap(({ name, events, pixel: [x, y] }) => {
    const own = events.filter((event) => chances.has(event));
    const title = shortened(name || (own.length ? "" : events.map(label).join(", ")));
    const rows = [
      title,
      ...own.map((event) => `${shortened(label(event))} ${percent(chances.get(event))}`),
    ].filter(Boolean);
    own.forEach((event) => chances.delete(event));
    const half = 3.3 * Math.max(0, ...rows.map((row) => row.length));
    let top = y + 11 - (LINE * rows.length) / 2;
    const covers = (other) =>
      Math.abs(other.x - x) < other.half + half && top < other.bottom && top + LINE * rows.length > other.top;
    // A name gives way to what is written already, and a chance moves below it.
    if (!own.length && taken.some(covers)) return [];
    while (taken.some(covers)) top += LINE / 2;
    taken.push({ x, half, top, bottom: top + LINE * rows.length });
    return rows.map((text, row) => ({ text, x, y: top + LINE * row, named: Boolean(title) && !row }));
  });
}
