"""Counter-based random numbers: the value at a place depends on the key and that place alone.

So a loop that draws them vectorises, and gives the same result however it is split among threads.
The bits are those of SplitMix64 (Steele, Lea and Flood 2014), seeded with a hashed key.
"""

import math

import numpy as np

from tracker.numerics.simd import Scalar, f32, inlined, log, sincos, vectorised
from tracker.numerics.types import Singles


@inlined
def _bits(key: Scalar, place: Scalar) -> Scalar:
    """Callers pass two uint64, so that one signature is compiled."""
    z = key + (place + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inlined
def branch(key: int, index: int) -> Scalar:
    """An unrelated key for each index, below 2**63. Give every use of randomness its own."""
    return np.int64(_bits(_bits(np.uint64(key), np.uint64(0)), np.uint64(index)) >> np.uint64(1))


@inlined
def uniform_pair(key: int, place: int) -> tuple[Scalar, Scalar]:
    """Two independent numbers strictly between 0 and 1."""
    bits = _bits(np.uint64(key), np.uint64(place))
    high, low = np.int32(bits >> np.uint64(41)), np.int32(bits & np.uint64(2**23 - 1))
    return (f32(high) + f32(0.5)) * f32(2.0**-23), (f32(low) + f32(0.5)) * f32(2.0**-23)


@inlined
def normal_pair(key: int, place: int) -> tuple[Scalar, Scalar]:
    """Two independent standard normals, by the Box-Muller transform."""
    u, v = uniform_pair(key, place)
    radius = np.sqrt(f32(-2) * log(u))
    sin, cos = sincos(f32(math.tau) * v)
    return radius * cos, radius * sin


@vectorised
def uniforms(key: int, count: int) -> Singles:
    """(count,) numbers strictly between 0 and 1."""
    drawn = np.empty(count, np.float32)
    for i in range(count):
        drawn[i] = uniform_pair(key, i)[0]
    return drawn


@vectorised
def normals(key: int, count: int) -> Singles:
    """(count,) standard normals."""
    drawn = np.empty(count, np.float32)
    for i in range(count):
        drawn[i] = normal_pair(key, i)[0]
    return drawn
