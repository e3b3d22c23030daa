// All of a model's robots on one map, with a close-up of each cloud.

import { h } from "./dom.js";
import { closeUp, mapCanvas, paintMaps, poseWords } from "./map.js";
import { badges, chanceRow, chooser, entityHref, entityName, href } from "./parts.js";
import { count, label, plural } from "./words.js";

export const every = 400;
export const title = "Map";

const MOST_CLOSE_UPS = 6;
const LONGEST_TRAIL = 300;

/** Where each robot has been since this map was opened. */
let trails = new Map();
addEventListener("hashchange", () => trails.clear());

export function answered({ robots }) {
  const placed = robots.filter((robot) => robot.placed);
  trails = new Map(
    placed.map(({ entity, pose: [x, y], stale }) => {
      const trail = trails.get(entity) ?? [];
      const moved = !stale && (trail.at(-1)?.[0] !== x || trail.at(-1)[1] !== y);
      return [entity, moved ? [...trail.slice(-LONGEST_TRAIL), [x, y]] : trail];
    }),
  );
}

export function render({ model, site, sites, frame, robots, count: total }) {
  const many = (n) => (frame.robots ? plural(n, "robot") : plural(n, "entity", "entities"));
  const some =
    total > robots.length ? `. The map shows ${count(robots.length)}, those that need attention first` : "";
  return [
    h(
      "div.heading",
      h("h1", "Map ", h("small", model)),
      sites.length > 1 &&
        chooser(
          "site",
          "Site",
          sites.map((name) => [name, name]),
          site,
        ),
      h("p.muted", many(total), some),
    ),
    h(
      "div.columns",
      h("section.card.tall", mapCanvas(`Map with ${many(robots.length)}`)),
      h(
        "aside.stack",
        robots.slice(0, MOST_CLOSE_UPS).map((robot, index) =>
          h(
            "section.card.robot-card",
            { "data-key": robot.entity },
            closeUp(index, robot.entity),
            h(
              "div",
              h("h2", h("a", { href: entityHref(robot) }, entityName(robot.entity))),
              badges(robot),
              poseWords(robot, frame),
            ),
            robot.zones.length > 0 &&
              h(
                "div.zones",
                robot.zones.map(([name, chance]) => chanceRow(label(name), chance)),
              ),
          ),
        ),
        total > MOST_CLOSE_UPS && h("a", { href: href("fleet", { model }) }, `List all ${count(total)}`),
      ),
    ),
  ];
}

export const paint = (data, main) =>
  paintMaps(
    main,
    data,
    data.robots.map((robot) => ({ ...robot, path: trails.get(robot.entity) })),
  );
