"""Counter-based randomness: every value is a hash of a sample's key, so no sample affects another."""

import contextlib
import functools
import math
import random
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.errors import InputError, InputTypeError

Keys = NDArray[np.uint64]

_GAMMA, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
# NumPy takes arrays as operands faster than it takes numbers.
_WORDS = {number: np.array(number, np.uint64) for number in (_GAMMA, _FIRST, _SECOND, 11, 27, 30, 31)}
_NOTHING, _STEP = np.empty(0), np.array(2.0**-53)
_AHEAD, _AHEAD_IN_ALL = 24, 1024  # numbers that are hashed before they are asked for: for each sample, and in all


def _mix(state: Keys) -> Keys:
    """The SplitMix64 finaliser (Steele, Lea and Flood, 2014), in place."""
    state ^= state >> _WORDS[30]
    state *= _WORDS[_FIRST]
    state ^= state >> _WORDS[27]
    state *= _WORDS[_SECOND]
    state ^= state >> _WORDS[31]
    return state


def _mix_one(state: int) -> int:
    """`_mix` of one number, for which Python is faster than NumPy."""
    for shift, factor in ((30, _FIRST), (27, _SECOND)):
        state = (state ^ state >> shift) * factor % 2**64
    return state ^ state >> 31


def hash_keys(*parts: int | str | NDArray[Any]) -> Keys:
    """Hash integers, names and integer arrays, which broadcast together, into 64-bit keys."""
    state: Any = 0
    for part in parts:
        word: Any = zlib.crc32(part.encode()) if isinstance(part, str) else part
        if isinstance(word, int) and isinstance(state, int):
            state = _mix_one(((state ^ word) + _GAMMA) % 2**64)
        else:
            state = _mix((_as_keys(state) ^ _as_keys(word)) + _WORDS[_GAMMA])
    return _as_keys(state)


def _as_keys(value: Any) -> Keys:
    if isinstance(value, int):
        return np.array([value % 2**64], np.uint64)
    return np.array(value, ndmin=1, copy=None).astype(np.uint64, copy=False)


_hash_labels = functools.lru_cache(1024)(hash_keys)


@functools.lru_cache(256)
def _counters(start: int, stop: int) -> Keys:
    return np.arange(start + 1, stop + 1, dtype=np.uint64)[:, None] * _WORDS[_GAMMA]


def hash_seed(*parts: int | str) -> int:
    """Hash integers and names into one seed that any generator accepts."""
    return int(hash_keys(*parts)[0] >> np.uint64(1))


def sample_keys(seed: int | Tensor | None, batch_size: int) -> Keys:
    """One key per sample from a pipeline's `seed` argument."""
    if seed is None:
        seed = int(torch.randint(2**62, (), device="cpu").numpy())
    if not isinstance(seed, Tensor):
        return hash_keys(checks.integer("seed", seed), np.arange(batch_size))
    if seed.dtype != torch.int64 or seed.is_meta:
        raise InputTypeError(f"seed must be an int or an int64 tensor, got {seed.dtype} on {seed.device}")
    if seed.shape != (batch_size,):
        raise InputError(f"seed must hold one key per sample, shape ({batch_size},), got {tuple(seed.shape)}")
    return hash_keys(seed.numpy(force=True))


class Draw:
    """The random numbers of one transform for one batch.

    Every method returns a NumPy array of shape `(batch, *shape)`, and new values on every call.

    >>> Draw(hash_keys(0, np.arange(4))).uniform(-1, 1, shape=(2,)).shape
    (4, 2)
    """

    def __init__(self, keys: Keys | Callable[[], Keys]) -> None:
        self._keys = keys
        self._hashed = 0
        self._ahead: NDArray = _NOTHING  # (numbers, B): hashed, and not yet given out

    @property
    def keys(self) -> Keys:
        """Made on first use, so that a pipeline with nothing random leaves the global generator alone."""
        if callable(self._keys):
            self._keys = self._keys()
        return self._keys

    def fork(self, *labels: int | str) -> "Draw":
        """An independent stream, the same for the same labels whatever has been drawn so far."""
        return Draw(lambda: _mix(self.keys ^ _hash_labels(*labels)))

    def uniform(self, low: ArrayLike = 0, high: ArrayLike = 1, shape: tuple[int, ...] = ()) -> NDArray:
        """Floats in `[low, high)`; the ends broadcast against the result."""
        return self._unit(shape) * np.subtract(high, low, dtype=np.float64) + low

    def integers(self, low: ArrayLike, high: ArrayLike, shape: tuple[int, ...] = ()) -> NDArray:
        """Whole numbers from `low` to `high`, both included."""
        try:
            span = np.subtract(high, low, dtype=np.int64)
        except TypeError:
            raise InputTypeError(f"integers needs whole numbers as its ends, got {low!r} and {high!r}") from None
        if np.count_nonzero(span < 0):
            raise InputError(f"integers needs low <= high, got {low!r} and {high!r}")
        return np.add((self._unit(shape) * (span + 1)).astype(np.int64), low, dtype=np.int64)

    def normal(self, mean: ArrayLike = 0, std: ArrayLike = 1, shape: tuple[int, ...] = ()) -> NDArray:
        """Gaussian floats."""
        pairs = self._unit((*shape, 2))
        return mean + np.sqrt(-2 * np.log1p(-pairs[..., 0])) * np.cos(2 * math.pi * pairs[..., 1]) * std

    def beta(self, alpha: float) -> NDArray:
        """Floats from the symmetric Beta distribution."""
        return 0.5 + 0.5 * np.tanh((self._log_gamma(alpha) - self._log_gamma(alpha)) / 2)

    def choice(self, weights: NDArray) -> NDArray:
        """Positions in `weights`, each as likely as its share of their sum."""
        ends = np.cumsum(weights)
        return ends.searchsorted(self.uniform(0, ends[-1]), side="right").clip(max=np.flatnonzero(weights)[-1])

    def chance(self, p: float) -> NDArray[np.bool_]:
        """True with probability `p`."""
        return self._unit((), ahead=0) < p

    def permutation(self, count: int) -> NDArray:
        """The numbers below `count`, in each sample's own order."""
        return self._unit((count,)).argsort(axis=1)

    def batch_seed(self) -> int:
        """One seed for what is drawn for the batch as a whole, such as dense noise."""
        return int(_mix(self.keys.copy()).sum(keepdims=True)[0] >> np.uint64(1))

    def _unit(self, shape: tuple[int, ...], ahead: int = _AHEAD) -> NDArray:
        """The next numbers in `[0, 1)`. A call to NumPy costs more than a few numbers do, so some are made ahead."""
        keys, count = self.keys, math.prod(shape)
        if count > len(self._ahead):
            start = self._hashed - len(self._ahead)
            self._hashed = start + max(count, min(ahead, _AHEAD_IN_ALL // max(len(keys), 1)))
            bits = _mix(keys + _counters(start, self._hashed)) >> _WORDS[11]
            self._ahead = bits.view(np.int64) * _STEP
        numbers, self._ahead = self._ahead[:count], self._ahead[count:]
        return numbers.T.reshape(len(keys), *shape)

    def _log_gamma(self, alpha: float) -> NDArray:
        """Marsaglia and Tsang's method for `alpha + 1`, brought down to `alpha`. An attempt fails once in 20."""
        centre, normal = alpha + 2 / 3, self.normal(shape=(8,))
        cube = ((1 + normal / math.sqrt(9 * centre)) ** 3).clip(1e-300)
        accepted = np.log1p(-self.uniform(shape=(8,))) < normal**2 / 2 + centre * (1 - cube + np.log(cube))
        first = cube[np.arange(len(cube)), accepted.argmax(axis=1)]
        return np.log(centre * first) + np.log1p(-self.uniform()) / alpha


def device_generator(seed: int, device: torch.device) -> torch.Generator | None:
    """A generator of its own for dense noise. The meta device has none, and needs none."""
    return None if device.type == "meta" else torch.Generator(device).manual_seed(seed)


@contextlib.contextmanager
def preserved_rng(device: torch.device) -> Iterator[None]:
    """Put the global generators of Python, NumPy, torch and `device` back as they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    accelerated = device.type not in ("cpu", "meta")
    try:
        with torch.random.fork_rng([device] if accelerated else [], device_type=device.type if accelerated else "cpu"):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextlib.contextmanager
def seeded_globally(seed: int, device: torch.device) -> Iterator[None]:
    """Make other people's random code repeatable, without disturbing the run around it."""
    with preserved_rng(device):
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)  # torch.manual_seed would reseed every GPU
        if device.type not in ("cpu", "meta"):
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield
