// From a model's coordinates to the plane that a map is drawn on, where y points north.
//
// `to` gives a place on the plane. `stretch` is the plane's units in a true metre, at some y.
// `near` moves an x by whole turns of the Earth, to lie beside another.

const RADIUS = 6371000;
const TURN = 2 * Math.PI * RADIUS;
const radians = (degrees) => (degrees * Math.PI) / 180;

const plane = { to: (x, y) => [x, y], stretch: () => 1, near: (x) => x, middle: () => 0 };

/** Mercator's projection keeps north up and shapes true, however far apart the entities are. */
const earth = {
  to: (lon, lat) => [
    RADIUS * radians(lon),
    RADIUS * Math.asinh(Math.tan(radians(Math.max(-89.9999, Math.min(89.9999, lat))))),
  ],
  stretch: (y) => Math.cosh(Math.min(Math.abs(y) / RADIUS, 14)),
  near: (x, other) => x - TURN * Math.round((x - other) / TURN),
  /** Opposite the widest gap between some xs. */
  middle(xs) {
    const sorted = xs.map((x) => earth.near(x, 0)).sort((a, b) => a - b);
    const gaps = sorted.map((x, index) => (sorted[index + 1] ?? sorted[0] + TURN) - x);
    const widest = gaps.reduce((best, gap, index) => (gap > gaps[best] ? index : best), 0);
    return xs.length ? earth.near(sorted[widest] + gaps[widest] / 2 + TURN / 2, 0) : 0;
  },
};

export const projectionOf = ({ geographic }) => (geographic ? earth : plane);

/** A robot as it lies on the plane. Its path never takes the long way round. */
export function projected(robot, { to, near, stretch }) {
  const [x, y] = to(...robot.pose);
  let last = x;
  const path = (robot.path ?? []).toReversed().map(([u, v, gap]) => {
    const place = to(u, v);
    return [(last = near(place[0], last)), place[1], gap];
  });
  return { ...robot, x, y, stretch: stretch(y), path: path.reverse() };
}
