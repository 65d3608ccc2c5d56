"""Argument checks. Each returns the value as plain Python, or names what was expected and what came."""

import difflib
import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any

from lit_aug.core.errors import InputError, InputTypeError

MAX_SIDE = 100_000
MAX_CLASSES = 10_000_000


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """A finite number within `low..high`."""
    if type(value) in (int, float) and low <= value <= high and abs(value) < 1e308:
        return value
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InputTypeError(f"{name} must be a number, got {value!r}")
    if (isinstance(value, int) and abs(value) > 1e308) or not (math.isfinite(value) and low <= float(value) <= high):
        raise InputError(f"{name} must be {_bounds(low, high)}, got {value!r}")
    return int(value) if isinstance(value, Integral) else float(value)


def integer(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> int:
    """A whole number within `low..high`."""
    if type(value) is int and low <= value <= high:
        return value
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputTypeError(f"{name} must be a whole number, got {value!r}")
    return int(number(name, value, low, high))


def count(name: str, value: Any, low: float, limit: int = MAX_SIDE) -> int:
    """A whole number from `low` up, by default a length in pixels. One beyond `limit` would only hang the machine."""
    return integer(name, integer(name, value, low), low, limit)


def class_count(value: Any) -> int | None:
    """An optional `num_classes`."""
    return None if value is None else count("num_classes", value, 1, MAX_CLASSES)


def positive(name: str, value: Any) -> float:
    """A finite number above zero."""
    if (checked := number(name, value)) <= 0:
        raise InputError(f"{name} must be above 0, got {value!r}")
    return checked


def items(value: Any) -> list[Any]:
    """The items of a sequence, array or tensor; a single value becomes a list of one."""
    if type(value) is tuple:
        return list(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]


def numbers(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> tuple[float, ...]:
    """One number or several, each within `low..high`."""
    if not items(value):
        raise InputError(f"{name} must hold at least one number, got {value!r}")
    return tuple(number(name, item, low, high) for item in items(value))


def weights(name: str, value: Any, count: int) -> tuple[float, ...]:
    """`count` numbers from zero up, not all of them zero."""
    if len(values := numbers(name, value, 0)) != count or not any(values):
        raise InputError(f"{name} must be {count} weights, not all of them zero, got {value!r}")
    return values


def interval(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> tuple[float, float]:
    """A `(min, max)` pair within `low..high`."""
    ends = numbers(name, value, low, high)
    if len(ends) != 2:
        raise InputError(f"{name} must be a (min, max) pair, got {value!r}")
    if ends[0] > ends[1]:
        raise InputError(f"{name} must be (min, max) with min <= max, got the reversed range {value!r}")
    return ends[0], ends[1]


def number_or_interval(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> tuple[float, float]:
    """A `(min, max)` pair, or one number that stands for both."""
    return interval(name, tuple(items(value) * 2) if len(items(value)) == 1 else value, low, high)


def whole_interval(name: str, value: Any, low: float = -MAX_SIDE, limit: int = MAX_SIDE) -> tuple[int, int]:
    """An inclusive `(min, max)` pair of whole numbers, or one that stands for both."""
    first, last = number_or_interval(name, tuple(count(name, end, low, limit) for end in items(value)))
    return int(first), int(last)


def positive_interval(name: str, value: Any, high: float = math.inf) -> tuple[float, float]:
    """A `(min, max)` pair above zero."""
    if interval(name, value)[0] <= 0:
        raise InputError(f"{name} must be above 0, got {value!r}")
    return interval(name, value, 0, high)


def symmetric_interval(name: str, value: Any, limit: float = math.inf) -> tuple[float, float]:
    """A `(min, max)` pair, or one number `x` that stands for `(-x, x)`."""
    if len(items(value)) == 1:
        reach = number(name, items(value)[0], 0, limit)
        return -reach, reach
    return interval(name, value, -limit, limit)


def sides(name: str, value: Any) -> tuple[int, ...]:
    """One, two or three lengths."""
    lengths = tuple(count(name, side, 1) for side in items(value))
    if len(lengths) not in (1, 2, 3):
        raise InputError(f"{name} must be one side, or one for each axis, got {value!r}")
    return lengths


def size(name: str, value: Any) -> int | tuple[int, ...]:
    """One side for all axes, `(height, width)` or `(depth, height, width)`."""
    lengths = sides(name, value)
    return lengths[0] if len(lengths) == 1 else lengths


def height_and_width(name: str, value: Any) -> tuple[int, int]:
    """`(height, width)`, or one side that stands for both."""
    lengths = sides(name, value)
    if len(lengths) > 2:
        raise InputError(f"{name} must be one side or (height, width), got {value!r}")
    return lengths[0], lengths[-1]


def one_of(name: str, value: Any, options: Collection[str]) -> str:
    """One of the given words."""
    if isinstance(value, str) and value in options:
        return str(value)
    nearest = difflib.get_close_matches(str(value), options, n=1)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
    raise InputError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}{hint}")


def _bounds(low: float, high: float) -> str:
    if math.isinf(high):
        return "finite" if math.isinf(low) else f"at least {low:g}"
    return f"between {low:g} and {high:g}"
