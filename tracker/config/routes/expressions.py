"""JMESPath (jmespath.org), with functions for units and ROS. Only a config that needs it imports this."""

import math
from collections.abc import Callable
from typing import Any

import jmespath
from jmespath import functions
from pydantic_core import from_json

from tracker.errors import excerpt, suggest

GRAVITY = 9.81


def yaw_rate(imu: dict[str, Any]) -> float | None:
    """A ROS Imu's angular velocity about the vertical, anticlockwise in rad/s, however it is mounted.

    The accelerometer tells which way is up. The orientation is steadier, so it is used where it is given and
    agrees with that to 30°. None if the accelerometer feels under half of gravity.
    """
    turn, up = (
        [float(imu[key][axis]) for axis in "xyz"] for key in ("angular_velocity", "linear_acceleration")
    )
    if not (force := math.hypot(*up)) > GRAVITY / 2:
        return None
    up = [each / force for each in up]
    x, y, z, w = (float((imu.get("orientation") or {}).get(name) or 0) for name in "xyzw")
    if any((x, y, z)) and (imu.get("orientation_covariance") or [0])[0] != -1:
        square = x * x + y * y + z * z + w * w
        level = [2 * (x * z - w * y) / square, 2 * (y * z + w * x) / square, 1 - 2 * (x * x + y * y) / square]
        if math.dist(level, up) < 2 * math.sin(math.radians(30) / 2):
            up = level
    return sum(rate * share for rate, share in zip(turn, up, strict=True))


class _Functions(functions.Functions):  # type: ignore[misc]
    @functions.signature({"types": ["object", "null"]})  # type: ignore[untyped-decorator]
    def _func_heading(self, quaternion: dict[str, Any] | None) -> float | None:
        """Yaw in radians. The quaternion need not have unit length, and all zeros means unknown."""
        if quaternion is None:
            return None
        x, y, z, w = (float(quaternion[name]) for name in "xyzw")
        return math.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z) if any((x, y, z, w)) else None

    @functions.signature({"types": ["object", "null"]})  # type: ignore[untyped-decorator]
    def _func_yaw_rate(self, imu: dict[str, Any] | None) -> float | None:
        return None if imu is None else yaw_rate(imu)

    @functions.signature({"types": ["number", "null"]}, {"types": ["number"]})  # type: ignore[untyped-decorator]
    def _func_divide(self, number: float | None, divisor: float) -> float | None:
        """For the units of a reading's parts, since JMESPath has no arithmetic."""
        return None if number is None else number / divisor

    @functions.signature({"types": ["string", "null"]})  # type: ignore[untyped-decorator]
    def _func_from_json(self, text: str | None) -> Any:
        """For JSON inside a string, as ChirpStack 3 sends its decoded payload."""
        return from_json(text) if text else None


_OPTIONS = jmespath.Options(custom_functions=_Functions())


def compile_expression(text: str) -> Callable[[Any], Any]:
    """Both this and the function that it returns raise ValueError."""
    try:
        expression = jmespath.compile(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{excerpt(text)} is neither dotted keys nor JMESPath, where keys with - or : need double "
            f"quotes: {str(error).splitlines()[0].rstrip(':')}"
        ) from None
    _check_calls(expression.parsed)

    def search(data: Any) -> Any:
        try:
            return expression.search(data, _OPTIONS)
        except (ValueError, TypeError, AttributeError, LookupError, ArithmeticError, RecursionError) as error:
            raise ValueError(f"{text} does not fit this message: {str(error)[:200]}") from None

    return search


def _check_calls(node: Any) -> None:
    """The library would only notice these mistakes when a message arrives."""
    if not isinstance(node, dict):
        return
    if node["type"] == "function_expression":
        name, known = node["value"], _Functions.FUNCTION_TABLE
        if name not in known:
            raise ValueError(f"unknown function {name!r}; {suggest(name, known)}")
        signature, given = known[name]["signature"], len(node["children"])
        if given < len(signature) or (given > len(signature) and not signature[-1].get("variadic")):
            raise ValueError(f"{name}() takes {len(signature)} argument(s), not {given}")
    for child in node["children"]:
        _check_calls(child)
