"""A wheeled robot's motion under commanded velocities, or as its odometry reports it."""

import math
from collections.abc import Sequence

import numpy as np

from tracker.estimators.particle.config import MotionConfig
from tracker.estimators.particle.noise import branch, normal_pair, uniform_pair
from tracker.models.continuous import wrapped
from tracker.numerics.parallel import BLOCK, blocks, run_parallel
from tracker.numerics.simd import copy_columns, f32, sincos, vectorised, wrap
from tracker.numerics.types import Singles

LEG = 0.5
"""The longest leg, in metres plus radians, so that early errors of heading bend the later path."""
MAX_LEGS = 32
SKID = 0.3
"""The standard deviation of a skid, in radians."""
SKIDS = 0.3
"""The share of the heading's variance that comes in rare skids, as it does on real floors."""
FARTHEST = 1e9
"""Metres from the origin at which particles stop, which keeps their squares within float32."""


def arc_between(start: Sequence[float], end: Sequence[float]) -> tuple[float, float, float]:
    """The metres forward, metres sideways and radians of the steady motion from one pose to another."""
    dx, dy, turn = end[0] - start[0], end[1] - start[1], wrapped(end[2] - start[2])
    stretch = turn / 2 / math.sin(turn / 2) if abs(turn) > 1e-9 else 1.0
    cos, sin = math.cos(start[2] + turn / 2), math.sin(start[2] + turn / 2)
    return stretch * (dx * cos + dy * sin), stretch * (dy * cos - dx * sin), turn


def follow(
    config: MotionConfig, velocity: list[float], command: tuple[float, float], elapsed: float
) -> tuple[list[float], float, float]:
    """The velocity (m/s, rad/s) after following a command, and the metres and radians covered."""
    settled = -math.expm1(-elapsed / config.lag) if config.lag else 1.0
    (v, omega), v_gap, omega_gap = command, velocity[0] - command[0], velocity[1] - command[1]
    distance = config.speed_gain * (v * elapsed + v_gap * config.lag * settled)
    turn = omega * elapsed + omega_gap * config.lag * settled
    distance = math.copysign(max(abs(distance) - config.turn_slip * abs(turn), 0.0), distance)
    return [v + v_gap * (1 - settled), omega + omega_gap * (1 - settled)], distance, config.turn_gain * turn


def drive(
    config: MotionConfig, particles: Singles, arc: tuple[float, float, float], elapsed: float, key: int
) -> Singles:
    """Particles whose first rows are x, y and heading, after a noisy arc (see `arc_between`)."""
    distance, slide, turn = arc
    length, idle = math.hypot(distance, slide), config.drift**2 * elapsed
    shift = idle + config.turn_shift**2 * abs(turn)
    legs = int(min((abs(distance) + abs(turn)) / LEG + 1, MAX_LEGS))
    moved = np.empty(particles.shape, np.float32)
    run_parallel(
        _drive,
        blocks(particles.shape[1]),
        3 * legs * particles.shape[1],
        particles,
        distance,
        slide,
        turn,
        shift + config.forward_noise**2 * length,
        shift + config.sideways_noise**2 * length,
        idle + config.veer_noise**2 * length + config.turn_noise**2 * abs(turn),
        legs,
        key,
        moved,
    )
    return moved


@vectorised
def _drive(
    first: int,
    last: int,
    particles: Singles,
    distance: float,
    slide: float,
    turn: float,
    forward: float,
    sideways: float,
    heading: float,
    legs: int,
    key: int,
    moved: Singles,
) -> None:
    """`forward`, `sideways` and `heading` are the variances that the whole arc adds."""
    half = turn / legs / 2
    shortening = (math.sin(half) / half if half else 1.0) / legs
    chord, aside = f32(distance * shortening), f32(slide * shortening)
    half_turn = f32((half + math.pi) % math.tau - math.pi if abs(half) > math.pi else half)
    along_sd, across_sd = f32(math.sqrt(forward / legs)), f32(math.sqrt(sideways / legs))
    skid_chance = f32(min(SKIDS * heading / legs / SKID**2, 1.0))
    steady = min(heading / legs - skid_chance * SKID**2, 100.0)
    half_sd, skidding_half_sd = f32(math.sqrt(steady) / 2), f32(math.sqrt(steady + SKID**2) / 2)
    for start in range(first * BLOCK, last * BLOCK, BLOCK):
        part = slice(start, start + BLOCK)
        copy_columns(particles, moved, part)
        x, y, theta = moved[0][part], moved[1][part], moved[2][part]
        for leg in range(legs):
            shifts, swings, slips = branch(key, 3 * leg), branch(key, 3 * leg + 1), branch(key, 3 * leg + 2)
            for i in range(len(x)):
                a, b = normal_pair(shifts, start + i)
                skids = uniform_pair(slips, start + i)[0] < skid_chance
                swing = (
                    half_turn + (skidding_half_sd if skids else half_sd) * normal_pair(swings, start + i)[0]
                )
                along, across = chord + along_sd * a, aside + across_sd * b
                sin, cos = sincos(theta[i] + swing)
                x[i] = min(max(x[i] + along * cos - across * sin, f32(-FARTHEST)), f32(FARTHEST))
                y[i] = min(max(y[i] + along * sin + across * cos, f32(-FARTHEST)), f32(FARTHEST))
                theta[i] = wrap(theta[i] + f32(2) * swing)
