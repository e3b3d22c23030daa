"""The estimator of a `particle` model with `robot`."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from tracker.config.model import EventConfig
from tracker.estimators.capabilities import Sample, SiteMap, Unsupported, Whereabouts
from tracker.estimators.lazy import backwards, in_order
from tracker.estimators.localisation import hindsight
from tracker.estimators.localisation.beliefs import (
    ON_EARTH,
    ON_PLANE,
    components,
    describe,
    horizontal,
    marginals,
)
from tracker.estimators.localisation.config import CAMERA_GAIN_SD, Mount
from tracker.estimators.localisation.inputs import POSITIONS, assign_roles
from tracker.estimators.localisation.laser.update import Scans, weigh_scan
from tracker.estimators.localisation.layout import (
    BASE,
    FIT,
    FIXES,
    LOG_WEIGHT,
    MEAN,
    PLACED,
    REASON,
    UNMIXED,
    WARY,
    Workspace,
    covariances_of,
    workspace,
)
from tracker.estimators.localisation.operations import Memory, Operations, Planner
from tracker.estimators.localisation.passes import advance
from tracker.estimators.localisation.paths import Paths
from tracker.estimators.localisation.sampling import RobotSampler
from tracker.estimators.localisation.scans import LEAP, absorb, poses_of, reach
from tracker.estimators.localisation.sensors import gain_sd
from tracker.estimators.localisation.setting import as_number, settings_of
from tracker.estimators.localisation.site import Site, read_site
from tracker.estimators.localisation.states import (
    State,
    accompanied,
    believe,
    from_particles,
    resized,
    unplaced,
)
from tracker.estimators.localisation.update import JUMPED, REASONS, SCANS, note_fit
from tracker.estimators.localisation.weighing import FIRST_SPEED
from tracker.estimators.particle.config import FITTER, ParticleConfig
from tracker.estimators.particle.noise import branch
from tracker.estimators.protocol import Beliefs, Condition, Estimator, Smoothed, Step, Value
from tracker.models.passage.curve import Passage
from tracker.models.passage.paths import Trace, sampled_bytes, sampled_passage
from tracker.models.zones.positions import Pair, Positions
from tracker.numerics.types import Floats

FEWEST = 500
"""The default `min_particles`."""
_DRAWN = 256
"""The points that stand for a belief on the page."""
_ROWS, _PARTICLE_ROWS = "Gaussians of pose, velocity and biases", "x, y, theta and range gain"
_LATER_SETTINGS = {
    "motion": (
        "noise_range",
        "speed_gain_sd",
        "turn_gain_sd",
        "gyro_bias_sd",
        "lag_sd",
        "acceleration",
        "coast",
    ),
    "sightings": (
        "bearing_offset",
        "height",
        "rssi_at_1m",
        "path_loss",
        "path_loss_sd",
        "rssi_sd",
        "biases",
        "rssi_bias_sd",
        "bias_metres",
        "delay",
    ),
    "fixes": ("heading_sd", "heading_offset", "velocity_sd", "delay"),
}
_NOTHING = np.empty(0)


class Localiser(Estimator[State]):
    """A weighted sum of Kalman filters, one for each account of where the robot is and what was stray."""

    Config = ParticleConfig
    temporal = True
    fitter = FITTER
    config: ParticleConfig

    def __init__(self, config: ParticleConfig) -> None:
        super().__init__(config)
        assert config.robot
        self.inputs, self.roles = assign_roles(config.robot, config.inputs)
        self._names = {role: name for name, role in self.roles.items()}
        self.outdoors = "gps" in self._names
        robot = self.robot = config.robot.outdoors() if self.outdoors else config.robot
        self.variables = ON_EARTH if self.outdoors else ON_PLANE
        self.sites = {name: Site(site, robot.laser) for name, site in robot.sites().items()}
        self._first, self._chooser = next(iter(self.sites)), self._names.get("map", "")
        mounts = {
            name: getattr(source.config, "mount", None) or Mount() for name, source in self.inputs.items()
        }
        self.planner = Planner(robot, self.roles, mounts, self.sites)
        self.settings = {
            name: settings_of(robot, (site.centre[0], site.centre[1], site.width))
            for name, site in self.sites.items()
        }
        self._size, self._speed = BASE + self.planner.slots, FIRST_SPEED * robot.motion.acceleration
        self._draws = min(robot.min_particles or FEWEST, config.particles), config.particles
        self.workspace = self._workspace(self._size)

    def _workspace(self, size: int) -> Workspace:
        alone = [role for role in self.roles.values() if role in POSITIONS] in (["fix"], ["gps"])
        keep, settings = self.config.particles, len(self.settings[self._first])
        return workspace(self._size, size, keep, settings, outdoors=self.outdoors, alone=alone)

    @cached_property
    def _with_passengers(self) -> Workspace:
        return self._workspace(2 * self._size)

    def unplaced(self, site: str) -> State:
        """Anywhere on a site."""
        return unplaced(None if self.outdoors else self.sites[site], self._size, self._speed)

    def start(self, key: int = 0, beliefs: Beliefs | None = None) -> State:
        state = self.unplaced(self._first)
        if beliefs:
            believe(state, beliefs)
        state["memory"]["site"] = None if self.robot.maps else self._first
        return state

    def _current(self, state: Any) -> State:
        """A stored state may be from an earlier release, or from a config with other sensors or landmarks."""
        if "particles" in state:
            site = state["memory"]["site"]
            fresh = self.unplaced(site if site in self.sites else self._first)
            return from_particles(state, fresh, gain_sd(as_number(self.robot.sightings.range_gain_sd), True))
        if not self.workspace.alone and state["track"][FIXES]:
            state = accompanied(state)
        fits = state["hypotheses"].shape[1] == self.workspace.pool.shape[1]
        return state if fits else resized(state, self._size)

    def site_after(self, memory: Memory, step: Step) -> str:
        """The map that is in force."""
        name = step.after.get(self._chooser, memory["site"])
        return str(name if name in self.sites else self._first)

    def leaves_site(self, state: State, step: Step) -> bool:
        """Whether a step forgets the pose. One that was given at the start belongs to the first map named."""
        site = state["memory"]["site"]
        if site is None and (state["track"][PLACED] or self._chooser not in step.after):
            return False
        return bool(self.site_after(state["memory"], step) != site)

    def step(self, state: State, step: Step) -> tuple[State, float]:
        state = self._current(state)
        if self.leaves_site(state, step):
            state = self.unplaced(self.site_after(state["memory"], step))
        return self._step(self.workspace, state, step)

    def _step(self, m: Workspace, state: State, step: Step) -> tuple[State, float]:
        memory, operations = state["memory"].copy(), Operations()
        site = self.site_after(memory, step)
        if step.fresh or self._chooser in step.after:
            memory["site"] = site
        self.planner.move(operations, memory, step)
        scans = self.planner.read(operations, memory, step) if step.fresh else ()
        hypotheses, track, log_likelihood = advance(
            m, state["hypotheses"], state["track"], self.settings[site], np.array(operations, float), False
        )
        after = State(hypotheses=hypotheses, track=track, memory=memory)
        if "scan" in self._names and len(state["hypotheses"]) > 1 and self._changed_modes(state, after):
            note_fit(track, track[FIT], JUMPED, 0.0)
        if scans:
            log_likelihood += self._scan(m, after, self.mounted(scans, step), step.key)
        return after, log_likelihood

    def mounted(self, scans: Iterable[tuple[str, Value]], step: Step) -> Scans:
        """Each scan with its mount."""
        return [(self.planner.mount(name, step.after), scan) for name, scan in scans]

    def _scan(self, m: Workspace, state: State, scans: Scans, key: int) -> float:
        """Updates a state that no one else has yet."""
        memory, before, placed = state["memory"], state["hypotheses"], state["track"][PLACED]
        if not (field := self.sites[memory["site"]].likelihood_field):
            return 0.0
        prior, share = poses_of(before) if placed else None, min(memory["view"] - memory["scanned"], 1.0)
        laser = memory["laser"] = dict(memory.get("laser", ()))
        matched = weigh_scan(prior, laser, field, self.robot.laser, scans, share, self._draws, branch(key, 0))
        if matched is None:
            return 0.0
        after, track, log_likelihood = advance(
            m,
            absorb(before, matched, self._speed),
            state["track"],
            self.settings[memory["site"]],
            _NOTHING,
            True,
        )
        known = placed and self._has_place(before, memory)
        moved = math.dist(*(self._position(each, track) for each in (before, after))) if known else 0.0
        leapt = moved > LEAP and moved > reach(before, matched)
        note_fit(track, matched.surprise, SCANS if matched.lost else JUMPED if leapt else 0, 1.0)
        if not placed:
            track[PLACED], track[UNMIXED] = 1.0, math.inf
        state["hypotheses"], state["track"] = after, track
        memory.update(scanned=memory["view"], lost=matched.lost or memory.get("lost"))
        return log_likelihood

    def _changed_modes(self, before: State, after: State) -> bool:
        """Whether the likeliest place has moved further than the whole belief, as when two modes join."""
        likeliest, whole = [], []
        for hypotheses, track in ((each["hypotheses"], each["track"]) for each in (before, after)):
            likeliest.append(self._position(hypotheses, track))
            whole.append(np.exp(hypotheses[:, LOG_WEIGHT]) @ hypotheses[:, MEAN : MEAN + 2])
        leapt = math.dist(*likeliest) > math.dist(*whole) + LEAP
        return leapt and self._has_place(after["hypotheses"], after["memory"])

    def _has_place(self, hypotheses: Floats, memory: Memory) -> bool:
        """A belief that has spread wider than its map has none to leap from."""
        width = self.sites[self.site_after(memory, Step())].width
        return bool(covariances_of(hypotheses)[:, 0, 0].min() < width**2)

    def _position(self, hypotheses: Floats, track: Floats) -> Floats:
        if len(hypotheses) == 1:
            return hypotheses[0, MEAN : MEAN + 2]
        return components(marginals(hypotheses, track), track, False)[1][0, 1:3]

    def forecast(self, state: State, step: Step) -> State:
        """Motion goes on as it is, since the future is no silence."""
        state = self._current(state)
        memory, operations = state["memory"].copy(), Operations()
        self.planner.move(operations, memory, step, foreseen=True)
        hypotheses, track, _ = self._run(self.workspace, state, operations)
        return State(hypotheses=hypotheses, track=track, memory=memory)

    def _run(self, m: Workspace, state: State, operations: Operations, untidy: bool = False) -> Any:
        settings = self.settings[self.site_after(state["memory"], Step())]
        return advance(m, state["hypotheses"], state["track"], settings, np.array(operations, float), untidy)

    def summarise(self, state: State) -> dict[str, Any]:
        state = self._current(state)
        hypotheses, track = state["hypotheses"], state["track"]
        summary, count = describe(hypotheses, track, self.outdoors), len(hypotheses)
        ess = 1 / math.fsum(math.exp(2 * each) for each in hypotheses[:, LOG_WEIGHT].tolist())
        summary["health"] = {"ess": ess, "particles": count, "fit": track.item(FIT)}
        if track.item(WARY):
            reason = state["memory"]["lost"] if track[REASON] == SCANS else REASONS[int(track[REASON])]
            summary["health"]["suspect"] = {"filter": f"probably lost: {reason}"}
        if self.robot.maps:
            summary["map"] = self.site_after(state["memory"], Step())
        return summary

    def probability(self, state: State, variable: str, low: float, high: float) -> float:
        state, axis = self._current(state), self.variables[variable].axis
        parts = components(marginals(state["hypotheses"], state["track"]), state["track"], self.outdoors)[0]
        if variable == "speed":
            low, high = (bound if bound > 0 else -math.inf for bound in (low, high))
        own = parts[list(self.variables).index(variable)].tolist() if low < high else ()
        return min(math.fsum(weight * axis.between(mean, sd, low, high) for weight, mean, sd in own), 1.0)

    def positions(self, state: State, pair: Pair) -> Positions:
        state, names = self._current(state), ["lon", "lat"] if self.outdoors else ["x", "y"]
        if sorted(pair) != sorted(names):
            raise Unsupported(
                "particle", "position", f"but for {' and '.join(names)}, if it models a 'robot'"
            )
        weights, means, covariances = horizontal(state["hypotheses"], state["track"], self.outdoors)
        order, site = 1 if pair[0] == names[0] else -1, self.site_after(state["memory"], Step())
        return Positions(
            weights, means[::order], covariances[:, ::order, ::order], site, bool(state["track"][PLACED])
        )

    def position_paths(self, state: State, pair: Pair, steps: Sequence[Step]) -> Trace:
        return partial(self._paths(state, steps).of, pair)

    def _paths(self, state: State, steps: Sequence[Step]) -> Paths:
        return Paths(
            self._current(state), steps, self.planner, self._run, self.workspace, self._with_passengers
        )

    def first_passage(self, state: State, event: EventConfig, steps: Sequence[Step]) -> Passage:
        now = self.probability(state, event.variable, *event.interval)
        return sampled_passage(
            partial(self._paths(state, steps).of, event.variable), steps, now, event.interval
        )

    def passage_bytes(self, event: EventConfig) -> int:
        steps = [Step(event.horizon, ts=event.horizon)]
        return sampled_bytes(partial(self._paths(self.start(), steps).of, event.variable), steps, 3)

    def smooth(self, steps: Sequence[Step], start: State | None = None) -> Sequence[Beliefs]:
        return in_order(self._beliefs(state) for state in self._smoothed(steps, start or self.start()))

    def smooth_between(
        self, steps: Sequence[Step], start: State, spans: Sequence[Condition]
    ) -> Iterator[Smoothed]:
        states = self._smoothed(steps, start)
        return iter(in_order((self._beliefs(it), [self.chance(it, span) for span in spans]) for it in states))

    def _beliefs(self, state: State) -> Beliefs:
        beliefs: Beliefs = describe(state["hypotheses"], state["track"], self.outdoors)["beliefs"]
        return beliefs

    def _smoothed(self, steps: Sequence[Step], start: State) -> Iterator[State]:
        """From the last step back. A pose that is forgotten, or not yet known, has no link to the next."""
        later = None
        for place, state in backwards(
            lambda state, step: self.step(state, step)[0], self._current(start), steps
        ):
            if later is not None and state["track"][PLACED] and not self.leaves_site(state, steps[place + 1]):
                boarded = state | {"hypotheses": hindsight.board(state["hypotheses"])}
                laden = self._step(self._with_passengers, boarded, steps[place + 1])[0]["hypotheses"]
                state = state | {
                    "hypotheses": hindsight.step_back(later, laden, state["hypotheses"], state["track"])
                }
                state["hypotheses"] = self._run(self.workspace, state, [], untidy=True)[0]
            later = state["hypotheses"]
            yield state

    def sample(self, steps: Iterable[Step], random: np.random.Generator) -> Iterator[Sample]:
        return self._sampler.sample(steps, random)

    @cached_property
    def _sampler(self) -> RobotSampler:
        return RobotSampler(self.robot, self.sites, self.inputs, self.roles, self.planner)

    def site_maps(self) -> Mapping[str, Callable[[], SiteMap]]:
        return {name: partial(read_site, site) for name, site in self.robot.sites().items()}

    def locate(self, state: State) -> Whereabouts:
        state, random = self._current(state), np.random.default_rng(0)
        weights, means, covariances = horizontal(state["hypotheses"], state["track"], self.outdoors)
        chosen = np.searchsorted(weights.cumsum()[:-1], (np.arange(_DRAWN) + 0.5) / _DRAWN)
        origin, normals = means[:, weights.argmax()], random.standard_normal((_DRAWN, 2, 1))
        points = (
            means[:, chosen] - origin[:, None] + (hindsight.roots(covariances)[chosen] @ normals)[..., 0].T
        )
        site, even = self.site_after(state["memory"], Step()), np.full(_DRAWN, -math.log(_DRAWN))
        return Whereabouts(site, points, even, origin, bool(state["track"][PLACED]))

    def stepping_error(self) -> float:
        return 0.2

    def scratch_bytes(self) -> int:
        """A few hypotheses, and a number for each particle and beam."""
        scanners = list(self.roles.values()).count("scan")
        return int(8 * self.workspace.pool[0].nbytes + 4 * self._draws[1] * self.robot.laser.beams * scanners)

    def warm_up(self) -> None:
        # The later scans start a match and a search, as no map fits a ring of returns this wide.
        scans = [
            (name, [[0.0, 1.0, 2.0, 3.0, 4.0], [9e4] * 5])
            for name, role in self.roles.items()
            if role == "scan"
        ]
        state = self.start()
        for _ in range(3):
            state = self.step(state, Step(60.0, scans))[0]
        self.summarise(state)
        self.locate(state)

    def _parameters(self) -> dict[str, Any]:
        """Stored states know their model by a digest of this, which unused settings must not alter."""
        parameters = super()._parameters()
        for name, keys in _LATER_SETTINGS.items():
            section = getattr(self.robot, name)
            usual, own = (
                type(section)().model_dump(mode="json"),
                section.model_dump(mode="json", exclude_none=True),
            )
            parameters["robot"][name] = {
                key: it for key, it in own.items() if key not in keys or it != usual[key]
            }
        parameters["robot"]["sightings"].setdefault("range_gain_sd", CAMERA_GAIN_SD)
        return parameters

    def layout(self) -> dict[str, str]:
        return super().layout() | {"particles": _ROWS}

    def restate(self, stored: dict[str, str]) -> dict[str, str]:
        return stored | {"particles": _ROWS} if stored.get("particles") == _PARTICLE_ROWS else stored
