// All of a model's robots on one map, with a close-up of each cloud.

import { h } from "./dom.js";
import { closeUp, mapCanvas, paintMaps, poseWords } from "./map.js";
import { badges, chooser, entityHref, entityName, href } from "./parts.js";
import { count, plural } from "./words.js";

export const every = 400;
export const title = "Map";

const MOST_CLOSE_UPS = 6;

export function render({ model, site, sites, robots, count: total }) {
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
      h("p.muted", plural(total, "robot"), some),
    ),
    h(
      "div.columns",
      h("section.card.tall", mapCanvas(`Map with ${plural(robots.length, "robot")}`)),
      h(
        "aside.stack",
        robots
          .slice(0, MOST_CLOSE_UPS)
          .map((robot, index) =>
            h(
              "section.card.robot-card",
              { "data-key": robot.entity },
              closeUp(index, robot.entity),
              h(
                "div",
                h("h2", h("a", { href: entityHref(robot) }, entityName(robot.entity))),
                badges(robot),
                poseWords(robot),
              ),
            ),
          ),
        total > MOST_CLOSE_UPS && h("a", { href: href("fleet", { model }) }, `List all ${count(total)}`),
      ),
    ),
  ];
}

export const paint = ({ model, site, robots }, main) => paintMaps(main, model, site, robots);
