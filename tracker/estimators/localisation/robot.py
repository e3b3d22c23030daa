"""A robot's pose, from commands or odometry, and from laser scans, landmarks and position fixes."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np

from tracker.base.documents import Section
from tracker.estimators.capabilities import Sample, SiteMap, Whereabouts
from tracker.estimators.particle.config import Mount, ParticleInput, RobotConfig
from tracker.estimators.localisation.camera import GAIN_MEMORY, weigh_views
from tracker.estimators.localisation.fixes import weigh_fix
from tracker.estimators.localisation.inputs import SENSORS, assign_roles
from tracker.estimators.localisation.kidnap_detection import NO_SUSPICION, report
from tracker.estimators.localisation.laser.update import FEWEST_BEAMS, place_beams, weigh_scan
from tracker.estimators.localisation.motion import FARTHEST, arc_between, drive, follow
from tracker.estimators.localisation.sampling import RobotSampler
from tracker.estimators.localisation.site import Site, read_site
from tracker.estimators.particle.model import Cloud, Model, even_cloud
from tracker.estimators.particle.noise import branch, normals
from tracker.estimators.particle.summary import pose_covariance
from tracker.estimators.particle.weights import normalise, resample
from tracker.estimators.protocol import Beliefs, Step, Value, Variable
from tracker.models.continuous import wrapped
from tracker.numerics.types import Floats

Settings = TypeVar("Settings", bound=Section)

FEWEST = 500
BIN = np.array([[0.1], [0.1], [0.1]])
"""The cells, in metres and radians, whose number sets the particle count."""
DIVERGENCE = 0.05
"""The error allowed between the particles and the belief, as a Kullback-Leibler divergence."""
JUMP, TOP_SPEED = 2.0, 20.0
"""Odometry that moves by more than these metres, plus these a second, has been reset."""
COAST = 0.5
"""The most seconds for which odometry is extrapolated, to a reading that falls between two of its own."""
IN_VIEW = 32
"""The sightings that a camera's reading is taken to hold, in estimating its work."""


class Robot(Model):
    """Its memory holds:

    - `site`: the name of the map, or None until a reading or an input settles it;
    - `placed`: whether the pose is known at all;
    - `velocity`: the commands as followed so far;
    - `odom`, `rate` and `age`: the last odometry, its change a second, and the seconds since;
    - `reached`: the odometry up to which the particles have moved;
    - `view`: a clock that advances by one whenever sightings and scans have become fresh;
    - `seen`: landmark → `view` at its last sighting, for recent ones;
    - `weighed` and `scanned`: `view` at the last sighting of any, and at the last scan;
    - `doubt` and `doubted`: the lead of misses over fitting sightings, and two landmarks seen in it;
    - `poor` and `strays`: how many scans, and fixes, have missed in a row;
    - `offset`: the metres added to laser ranges;
    - the entries of `kidnap_detection`.
    """

    rows = "x, y, theta and range gain"
    joint = 3
    angles = (2,)

    def __init__(self, config: RobotConfig, inputs: Mapping[str, ParticleInput], most: int) -> None:
        self._config, self._most = config, most
        self.variables = {"x": Variable(), "y": Variable(), "theta": Variable(circular=True)}
        self.inputs, self._roles = assign_roles(config, inputs)
        self._names = {role: name for name, role in self._roles.items()}
        self._mounts = {name: source.mount or Mount() for name, source in inputs.items()}
        self._mounts |= {name: Mount() for name in self._roles.keys() - inputs.keys()}
        self._settings = [(name, *role.rsplit(".", 1)) for name, role in self._roles.items() if "." in role]
        self._sites = {name: Site(site, config.laser) for name, site in config.sites().items()}
        self._first = next(iter(self._sites))
        self.fewest = config.min_particles or (FEWEST if "scan" in self._names else None)
        self._sampler = RobotSampler(config, self._sites, self.inputs, self._roles, self._mounts, self._tuned)

    def start(self, count: int, key: int, beliefs: Beliefs) -> Cloud:
        cloud = self._scattered(self._sites[self._first], count, key)
        if not self._sites[self._first].landmarks and beliefs.keys() >= {"x", "y"}:
            cloud["origin"] = np.array([beliefs["x"]["mean"], beliefs["y"]["mean"], 0.0])
        for row, (name, variable) in enumerate(self.variables.items()):
            if name in beliefs:
                drawn = beliefs[name]["sd"] * normals(branch(key, row), count).astype(float)
                drawn += beliefs[name]["mean"] - cloud["origin"][row]
                cloud["particles"][row] = (
                    wrapped(drawn) if variable.circular else drawn.clip(-FARTHEST, FARTHEST)
                )
        cloud["memory"].update(placed=bool(beliefs), site=None if self._config.maps else self._first)
        return cloud

    def _scattered(self, site: Site, count: int, key: int) -> Cloud:
        gains = 1 + self._config.sightings.range_gain_sd * normals(branch(key, 3), count)
        memory: dict[str, Any] = {"placed": False, "velocity": [0.0, 0.0], "odom": None, "reached": None}
        memory |= {"rate": [0.0] * 3, "age": 0.0, "view": 0.0, "weighed": 0.0, "scanned": -1.0, "seen": {}}
        memory |= {"doubt": 0, "doubted": [], "poor": 0, "strays": 0, "offset": 0.0, **NO_SUSPICION}
        return even_cloud(np.vstack([site.scatter(count, key), gains]), site.centre.copy(), memory)

    def _tuned(self, section: Settings, prefix: str, controls: Mapping[str, Value]) -> Settings:
        """The section, with this entity's own values of its settings."""
        own = {key: controls[name] for name, at, key in self._settings if at == prefix and name in controls}
        return section.model_copy(update=own) if own else section

    def move(self, cloud: Cloud, step: Step, key: int) -> None:
        memory = cloud["memory"] = cloud["memory"].copy()
        motion = self._tuned(self._config.motion, "motion", step.during)
        v, omega = (step.during.get(self._names.get(role, ""), 0.0) for role in ("v", "omega"))
        memory["velocity"], distance, turn = follow(motion, memory["velocity"], (v, omega), step.elapsed)
        memory["age"] += step.elapsed
        self._travel(cloud, step.during, (distance, 0.0, turn), step.elapsed, key)

    def _travel(
        self,
        cloud: Cloud,
        controls: Mapping[str, Value],
        arc: tuple[float, float, float],
        elapsed: float,
        key: int,
    ) -> None:
        sensor = self._tuned(self._config.sightings, "sightings", controls)
        change = (
            math.hypot(*arc[:2]) / sensor.fresh_after_metres
            + abs(arc[2]) / sensor.fresh_after_radians
            + elapsed / sensor.fresh_after
        )
        cloud["memory"]["view"] += min(change, GAIN_MEMORY)
        if cloud["memory"]["placed"]:
            motion = self._tuned(self._config.motion, "motion", controls)
            cloud["particles"] = drive(motion, cloud["particles"], arc, elapsed, key)

    def _follow_odometry(self, cloud: Cloud, step: Step, reported: list[list[float]], key: int) -> None:
        memory = cloud["memory"]
        last, start, age = memory["odom"], memory["reached"], memory["age"]
        if reported:
            end = reported[-1]
            memory.update(odom=end, reached=end, age=0.0, rate=[0.0] * 3)
            if last is None or math.dist(last[:2], end[:2]) > JUMP + TOP_SPEED * age:
                return
            if 1e-3 < age <= COAST:
                change = end[0] - last[0], end[1] - last[1], wrapped(end[2] - last[2])
                memory["rate"] = [part / age for part in change]
        elif last is None:
            return
        else:
            end = [at + rate * min(age, COAST) for at, rate in zip(last, memory["rate"], strict=True)]
            memory["reached"] = end
        if end != start:
            motion = self._tuned(self._config.motion, "motion", step.after)
            ahead, aside, turn = arc_between(start, end)
            arc = motion.speed_gain * ahead, motion.speed_gain * aside, motion.turn_gain * turn
            self._travel(cloud, step.after, arc, 0.0, key)

    def onward(self, cloud: Cloud, step: Step, key: int) -> Floats | None:
        """A robot that is not yet placed is not moved, so nothing links its poses."""
        site, cloud = cloud["memory"]["site"], cloud.copy()
        if not cloud["memory"]["placed"] or (site is not None and self.changed(cloud, step)):
            return None
        self.move(cloud, step, branch(key, 0))
        if step.fresh:
            odometry = [pose for name, pose in step.fresh if self._roles[name] == "odom"]
            self._follow_odometry(cloud, step, odometry, branch(key, 1))
        return self.points(cloud)

    def changed(self, cloud: Cloud, step: Step) -> bool:
        current = cloud["memory"]["site"]
        return bool(step.after.get(self._names.get("map", ""), current) != current)

    def _enter_site(self, cloud: Cloud, step: Step, key: int) -> Site:
        """The site in force. Moving to another forgets the pose, unless that was given at the start."""
        memory = cloud["memory"]
        name = step.after.get(self._names.get("map", ""), memory["site"])
        name = name if name in self._sites else self._first
        if name != memory["site"] and not (memory["site"] is None and memory["placed"]):
            cloud.update(self._scattered(self._sites[name], self._most, key))
        cloud["memory"]["site"] = name
        return self._sites[name]

    def weigh(self, cloud: Cloud, step: Step, key: int) -> None:
        cloud["memory"], config = cloud["memory"].copy(), self._config
        site = self._enter_site(cloud, step, branch(key, -2))
        read: dict[str, list[tuple[Mount, Value]]] = {role: [] for role in ("odom", *SENSORS)}
        for name, value in step.fresh:
            read[self._roles[name]].append(
                (self._tuned(self._mounts[name], f"{name}.mount", step.after), value)
            )
        self._follow_odometry(cloud, step, [pose for _, pose in read["odom"]], branch(key, -3))
        settled, total = cloud["log_weights"], 0.0

        def settle() -> None:
            """Each sensor needs weights that sum to 1."""
            nonlocal settled, total
            if cloud["log_weights"] is not settled:
                settled, log_likelihood, cloud["ess"] = normalise(cloud["log_weights"])
                cloud["log_weights"], total = settled, total + log_likelihood

        for index, (mount, fix) in enumerate(read["fix"]):
            weigh_fix(
                cloud, fix, self._tuned(config.fixes, "fixes", step.after), mount, branch(key, -5 - index)
            )
            settle()
        if read["landmarks"]:
            sensor = self._tuned(config.sightings, "sightings", step.after)
            weigh_views(cloud, site.landmarks, site.width, sensor, read["landmarks"], key)
        if site.likelihood_field and sum(len(scan[0]) for _, scan in read["scan"]) >= FEWEST_BEAMS:
            settle()
            beams = place_beams(read["scan"], cloud["memory"]["offset"])
            weigh_scan(cloud, site.likelihood_field, config.laser, beams, self._most, branch(key, -4))
        if total:
            cloud["log_weights"] = cloud["log_weights"] + np.float32(total)

    def scratch_bytes(self, count: int) -> int:
        """A number for each particle and beam, or sighting, and the float64 copies that a fix makes."""
        landmarks = max(len(site.landmarks) for site in self._sites.values())
        numbers = {"scan": self._config.laser.beams, "landmarks": min(landmarks, IN_VIEW), "fix": 24}
        return 4 * count * sum(numbers.get(role, 0) for role in self._roles.values())

    def needed(self, cloud: Cloud) -> int:
        """KLD-sampling (Fox 2003), with 99% confidence, over the cells that resampling would fill."""
        kept = resample(cloud["particles"], cloud["log_weights"], len(cloud["log_weights"]), 0)[0]
        x, y, theta = np.floor(kept[:3] / BIN)
        cells = np.sort(x + (1e4 + 0.1) * y + (1e8 + 0.01) * theta)
        freedom = max(int(np.count_nonzero(cells[1:] != cells[:-1])), 1)
        spread = 2 / (9 * freedom)
        return math.ceil(freedom / (2 * DIVERGENCE) * (1 - spread + 2.326 * math.sqrt(spread)) ** 3)

    def annotate(self, cloud: Cloud, summary: dict[str, Any]) -> None:
        summary["covariance"] = pose_covariance(cloud["particles"], cloud["log_weights"]).tolist()
        summary["health"] |= {"particles": len(cloud["log_weights"]), **report(cloud["memory"])}
        if self._config.maps:
            summary["map"] = cloud["memory"]["site"] or self._first

    def sample(self, steps: Iterable[Step], random: np.random.Generator) -> Iterator[Sample]:
        return self._sampler.sample(steps, random)

    def site_maps(self) -> dict[str, Callable[[], SiteMap]]:
        return {name: partial(read_site, site) for name, site in self._config.sites().items()}

    def locate(self, cloud: Cloud) -> Whereabouts:
        site, placed = cloud["memory"]["site"] or self._first, cloud["memory"]["placed"]
        return Whereabouts(site, cloud["particles"][:2], cloud["log_weights"], cloud["origin"][:2], placed)

    def example(self) -> Step:
        # The second scan starts a match and a search, as no map fits a ring of returns this wide.
        readings: dict[str, Value] = {"scan": [[0.0, 1.0, 2.0, 3.0, 4.0], [9e4] * 5], "fix": [0.0, 0.0]}
        site = self._sites[self._first]
        readings["landmarks"] = [[next(iter(site.landmarks), ""), 1.0, 0.0]]
        fresh = [(name, readings[role]) for name, role in self._roles.items() if role in readings]
        return Step(elapsed=1.0, fresh=fresh)
