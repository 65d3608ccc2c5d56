"""The loops behind `Draw`, compiled: a batch takes dozens of draws, and in NumPy each would be a dozen calls.

A stream's n-th number is the SplitMix64 hash (Steele, Lea and Flood, 2014) of its key plus n steps.
"""

import math

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import inlined, kernel
from lit_aug.core.random import FIRST_FACTOR, GAMMA, SECOND_FACTOR

_ATTEMPTS = 8  # at a gamma variate. Each takes a pair of numbers, then each one more; a last number is for all.
PER_BETA = 2 * (3 * _ATTEMPTS + 1)
_GAMMA, _FIRST, _SECOND = map(np.uint64, (GAMMA, FIRST_FACTOR, SECOND_FACTOR))


@inlined
def _mix(state: np.uint64) -> np.uint64:
    """`core.random._mix` of one number. That one works on arrays, also in workers, which do not load numba."""
    state = (state ^ state >> np.uint64(30)) * _FIRST
    state = (state ^ state >> np.uint64(27)) * _SECOND
    return state ^ state >> np.uint64(31)


@inlined
def _number(key: np.uint64, position: int) -> float:
    return np.int64(_mix(key + np.uint64(position + 1) * _GAMMA) >> np.uint64(11)) * 2.0**-53


@kernel
def fork(keys: NDArray, label: NDArray, out: NDArray) -> None:
    for b in range(len(keys)):
        out[b] = _mix(keys[b] ^ label[0])


@kernel
def uniform(keys: NDArray, start: int, out: NDArray) -> None:
    """Fill `(B, count)` with each stream's numbers from `start` on, in `[0, 1)`."""
    for b in range(len(keys)):
        for n in range(out.shape[1]):
            out[b, n] = _number(keys[b], start + n)


@kernel
def beta(keys: NDArray, start: int, alpha: float, out: NDArray) -> None:
    """From the symmetric Beta distribution, as a ratio of gamma variates. It takes `PER_BETA` numbers."""
    for b in range(len(keys)):
        difference = _log_gamma(keys[b], start, alpha) - _log_gamma(keys[b], start + PER_BETA // 2, alpha)
        out[b] = 0.5 + 0.5 * math.tanh(difference / 2)


@inlined
def _log_gamma(key: np.uint64, start: int, alpha: float) -> float:
    """Marsaglia and Tsang's method for `alpha + 1`, brought down to `alpha`. An attempt fails once in 20."""
    centre, cube = alpha + 2 / 3, 1.0
    for n in range(_ATTEMPTS):
        radius, angle = _number(key, start + 2 * n), _number(key, start + 2 * n + 1)
        normal = math.sqrt(-2 * math.log1p(-radius)) * math.cos(2 * math.pi * angle)
        cube, test = max((1 + normal / math.sqrt(9 * centre)) ** 3, 1e-300), 1 - _number(key, start + 2 * _ATTEMPTS + n)
        # The first bound is theirs too: it lies inside the second, and spares most attempts the logarithms.
        if test < 1 - 0.0331 * normal**4 or math.log(test) < normal**2 / 2 + centre * (1 - cube + math.log(cube)):
            break
    return math.log(centre * cube) + math.log1p(-_number(key, start + 3 * _ATTEMPTS)) / alpha
