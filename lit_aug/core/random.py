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

_GOLDEN_GAMMA, _FIRST, _SECOND = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)


def _mix(state: Keys) -> Keys:
    """The SplitMix64 finaliser (Steele, Lea and Flood, 2014)."""
    state = (state ^ (state >> 30)) * _FIRST
    state = (state ^ (state >> 27)) * _SECOND
    return state ^ (state >> 31)


def _word(part: Any) -> Any:
    if isinstance(part, str):
        part = zlib.crc32(part.encode())
    if isinstance(part, int):
        return np.uint64(part % 2**64)
    return np.asarray(part).astype(np.uint64)


def hash_keys(*parts: int | str | NDArray[Any]) -> Keys:
    """Hash integers, names and integer arrays, which broadcast together, into 64-bit keys."""
    state = np.zeros(1, np.uint64)
    for part in parts:
        state = _mix((state ^ _word(part)) + _GOLDEN_GAMMA)
    return state


_hash_labels = functools.lru_cache(1024)(hash_keys)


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
        self._used = 0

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
        count = math.prod(shape)
        counters = np.arange(self._used + 1, self._used + count + 1, dtype=np.uint64)
        self._used += count
        bits = _mix(self.keys[:, None] + counters * _GOLDEN_GAMMA) >> np.uint64(11)
        unit = bits.view(np.int64).reshape(len(self.keys), *shape) * 2.0**-53
        return low + unit * np.subtract(high, low)

    def integers(self, low: ArrayLike, high: ArrayLike, shape: tuple[int, ...] = ()) -> NDArray:
        """Whole numbers from `low` to `high`, both included."""
        return np.add(low, self.uniform(0, np.subtract(high, low) + 1, shape).astype(np.int64))

    def normal(self, mean: ArrayLike = 0, std: ArrayLike = 1, shape: tuple[int, ...] = ()) -> NDArray:
        """Gaussian floats."""
        pairs = self.uniform(shape=(*shape, 2))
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
        return self.uniform() < p

    def permutation(self, count: int) -> NDArray:
        """The numbers below `count`, in each sample's own order."""
        return self.uniform(shape=(count,)).argsort(axis=1)

    def batch_seed(self) -> int:
        """One seed for what is drawn for the batch as a whole, such as dense noise."""
        return int(_mix(self.keys).sum(keepdims=True)[0] >> np.uint64(1))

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
