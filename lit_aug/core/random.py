"""Counter-based randomness: every value is a hash of a sample's key, so no sample affects another."""

import contextlib
import functools
import math
import os
import pickle
import random
import threading
import types
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from lit_aug.compat.tensors import is_under_func
from lit_aug.core import checks
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.lazy import compiled

Keys = NDArray[np.uint64]

GAMMA, FIRST_FACTOR, SECOND_FACTOR = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_STREAMS = "lit_aug.core.streams"
# NumPy takes arrays as operands faster than it takes numbers.
_WORDS = {number: np.array(number, np.uint64) for number in (GAMMA, FIRST_FACTOR, SECOND_FACTOR, 27, 30, 31)}


def _mix(state: Keys) -> Keys:
    """The SplitMix64 finaliser (Steele, Lea and Flood, 2014), in place."""
    state ^= state >> _WORDS[30]
    state *= _WORDS[FIRST_FACTOR]
    state ^= state >> _WORDS[27]
    state *= _WORDS[SECOND_FACTOR]
    state ^= state >> _WORDS[31]
    return state


def _mix_one(state: int) -> int:
    """`_mix` of one number, for which Python is faster than NumPy."""
    for shift, factor in ((30, FIRST_FACTOR), (27, SECOND_FACTOR)):
        state = (state ^ state >> shift) * factor % 2**64
    return state ^ state >> 31


def hash_keys(*parts: int | str | NDArray[Any]) -> Keys:
    """Hash integers, names and integer arrays, which broadcast together, into 64-bit keys."""
    state: Any = 0
    for part in parts:
        word: Any = zlib.crc32(part.encode()) if isinstance(part, str) else part
        if isinstance(word, int) and isinstance(state, int):
            state = _mix_one(((state ^ word) + GAMMA) % 2**64)
        else:
            state = _mix((_as_keys(state) ^ _as_keys(word)) + _WORDS[GAMMA])
    return _as_keys(state)


def _as_keys(value: Any) -> Keys:
    if isinstance(value, int):
        return np.array([value % 2**64], np.uint64)
    return np.array(value, ndmin=1, copy=None).astype(np.uint64, copy=False)


_hash_labels = functools.lru_cache(1024)(hash_keys)


def hash_seed(*parts: int | str) -> int:
    """Hash integers and names into one seed that any generator accepts."""
    return int(hash_keys(*parts)[0] >> np.uint64(1))


def sample_keys(seed: int | Tensor | None, batch_size: int) -> Keys:
    """One key per sample from a pipeline's `seed` argument."""
    if seed is None:
        with _global_generators.lock:
            seed = int(_as_array(torch.randint(2**62, (), device="cpu")))
    if not isinstance(seed, Tensor):
        return hash_keys(checks.integer("seed", seed), np.arange(batch_size))
    if seed.dtype != torch.int64 or seed.is_meta:
        raise InputTypeError(f"seed must be an int or an int64 tensor, got {seed.dtype} on {seed.device}")
    if seed.shape != (batch_size,):
        raise InputError(f"seed must hold one key per sample, shape ({batch_size},), got {tuple(seed.shape)}")
    return hash_keys(_as_array(seed))


def _as_array(seed: Tensor) -> NDArray:
    """Under `torch.func`, NumPy cannot reach a tensor's memory."""
    return np.array(seed.tolist(), np.int64) if is_under_func() else seed.numpy(force=True)


class Draw:
    """The random numbers of one transform for one batch: the `draw` that `Transform.describe` receives.

    Each sample has a stream of its own, so its numbers do not depend on the rest of the batch. Results are NumPy
    arrays with one row for each of the `B` samples, and each call gives new numbers.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> class RollDice(T.Transform):
        ...     def describe(self, draw, frame):
        ...         print(draw.integers(1, 6, shape=(3,)).tolist())
        ...         return []
        >>> _ = RollDice()(torch.zeros(2, 1, 8, 8), seed=torch.tensor([1, 2]))
        [[4, 1, 3], [5, 6, 2]]
        >>> _ = RollDice()(torch.zeros(1, 1, 8, 8), seed=torch.tensor([2]))  # the second sample, alone
        [[5, 6, 2]]
    """

    def __init__(self, keys: Keys | Callable[[], Keys]) -> None:
        self._keys = keys if callable(keys) else np.array(keys, np.uint64)
        self._used = 0  # of each sample's numbers

    @property
    def keys(self) -> Keys:
        """Made on first use, so that a pipeline with nothing random leaves the global generator alone."""
        if callable(self._keys):
            self._keys = self._keys()
        return self._keys

    def fork(self, *labels: int | str) -> "Draw":
        """Start an independent stream, which is the same whatever has been drawn so far.

        Args:
            *labels: Names or numbers. The same labels give the same stream.

        Returns:
            A `Draw` for the same samples.
        """
        return Draw(functools.partial(self._forked, _hash_labels(*labels)))

    def uniform(self, low: ArrayLike = 0, high: ArrayLike = 1, shape: tuple[int, ...] = ()) -> NDArray:
        """Draw floats from `[low, high)`.

        Args:
            low: The lower end: a number, or an array that broadcasts against the result.
            high: The upper end, likewise.
            shape: The shape of one sample's numbers.

        Returns:
            `(B, *shape)` float64.
        """
        if type(low) is int and type(high) is int and (low, high) == (0, 1):
            return self._unit(shape)
        return self._unit(shape) * np.subtract(high, low, dtype=np.float64) + low

    def integers(self, low: ArrayLike, high: ArrayLike, shape: tuple[int, ...] = ()) -> NDArray:
        """Draw whole numbers from `low` to `high`, both included.

        Args:
            low: The smallest: an integer, or an integer array that broadcasts against the result.
            high: The largest, likewise.
            shape: The shape of one sample's numbers.

        Returns:
            `(B, *shape)` int64.
        """
        if type(low) is int and type(high) is int and low <= high:
            return (self._unit(shape) * (high - low + 1)).astype(np.int64) + low
        try:
            span = np.subtract(np.asarray(high), np.asarray(low), dtype=np.int64)  # NumPy 2.0 would cut a plain float
        except TypeError:
            raise InputTypeError(f"integers needs whole numbers as its ends, got {low!r} and {high!r}") from None
        if np.count_nonzero(span < 0):
            raise InputError(f"integers needs low <= high, got {low!r} and {high!r}")
        offsets = (self._unit(shape) * (span + 1.0)).astype(np.int64)
        return offsets if type(low) is int and not low else np.add(offsets, low, dtype=np.int64)

    def normal(self, mean: ArrayLike = 0, std: ArrayLike = 1, shape: tuple[int, ...] = ()) -> NDArray:
        """Draw from a normal distribution.

        Args:
            mean: A number, or an array that broadcasts against the result.
            std: The standard deviation, likewise.
            shape: The shape of one sample's numbers.

        Returns:
            `(B, *shape)` float64.
        """
        pairs = self._unit((*shape, 2))
        return mean + np.sqrt(-2 * np.log1p(-pairs[..., 0])) * np.cos(2 * math.pi * pairs[..., 1]) * std

    def beta(self, alpha: float) -> NDArray:
        """Draw from `Beta(alpha, alpha)`, as MixUp does.

        Args:
            alpha: Above 0. Small values favour 0 and 1, and large ones 0.5.

        Returns:
            `(B,)` float64 in 0..1.
        """
        values = np.empty(len(self.keys))
        compiled(_STREAMS).beta(self.keys, self._used, float(alpha), values)
        self._used += compiled(_STREAMS).PER_BETA
        return values

    def choice(self, weights: NDArray) -> NDArray:
        """Choose one of `K` options for each sample.

        Args:
            weights: `(K,)`, from 0 up and not all 0. An option's probability is its share of their sum.

        Returns:
            `(B,)` indices into `weights`.
        """
        ends = np.asarray(weights).cumsum()
        # The last position that has any weight takes what rounding puts past the end.
        return ends[: ends.searchsorted(ends[-1])].searchsorted(self._unit(()) * ends[-1], side="right")

    def chance(self, p: float) -> NDArray[np.bool_]:
        """Toss a coin for each sample.

        Args:
            p: The probability of `True`.

        Returns:
            A `(B,)` bool mask, which can serve as a step's `rows`.
        """
        return self._unit(()) < p

    def permutation(self, count: int) -> NDArray:
        """Shuffle `range(count)` for each sample.

        Args:
            count: The number of items.

        Returns:
            `(B, count)` indices.
        """
        return self._unit((count,)).argsort(axis=1)

    def batch_seed(self) -> int:
        """Give a seed for a generator of your own. It depends on all samples of the batch.

        Returns:
            A number below `2**63`. It is the same on every call; `fork` first to get another.
        """
        return int(_mix(self.keys.copy()).sum(keepdims=True)[0] >> np.uint64(1))

    def shared(self) -> "Draw":
        """A stream that is the same for all samples of the batch."""
        return Draw(hash_keys(self.batch_seed()).repeat(len(self.keys)))

    def noise_keys(self) -> NDArray:
        """`(B, 2)` keys for dense noise. Each has 24 bits, which a float32 holds exactly."""
        return self.fork("noise").keys.view(np.uint32).reshape(-1, 2) >> 8

    def _forked(self, label: Keys) -> Keys:
        keys = np.empty_like(self.keys)
        compiled(_STREAMS).fork(self.keys, label, keys)
        return keys

    def _unit(self, shape: tuple[int, ...]) -> NDArray:
        """The next numbers in `[0, 1)`."""
        keys = self.keys
        numbers = np.empty((len(keys), math.prod(shape)))
        compiled(_STREAMS).uniform(keys, self._used, numbers)
        self._used += numbers.shape[1]
        return numbers if len(shape) == 1 else numbers.reshape(len(keys), *shape)


def device_generator(seed: int, device: torch.device) -> torch.Generator | None:
    """A generator of its own for dense noise. The meta device has none, and needs none."""
    return None if device.type == "meta" else torch.Generator(device).manual_seed(seed)


# All threads share the global generators, so only one at a time may borrow them.
_global_generators = types.SimpleNamespace(lock=threading.RLock())
if hasattr(os, "register_at_fork"):  # the thread that held the lock does not exist in a forked worker
    os.register_at_fork(after_in_child=lambda: setattr(_global_generators, "lock", threading.RLock()))


@contextlib.contextmanager
def preserved_rng(device: torch.device) -> Iterator[None]:
    """Put the global generators of Python, NumPy, torch and `device` back as they were."""
    devices = [] if device.type in ("cpu", "meta") else [device]
    with _global_generators.lock, torch.random.fork_rng(devices, device_type=device.type if devices else "cpu"):
        python_state, numpy_state = random.getstate(), np.random.get_state()
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


@contextlib.contextmanager
def seeded_globally(seed: int, device: torch.device) -> Iterator[None]:
    """Make other people's random code repeatable, without disturbing the run around it."""
    with preserved_rng(device):
        seed_globally(seed, device)
        yield


def seed_globally(seed: int, device: torch.device) -> None:
    """For use inside `preserved_rng`."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)  # torch.manual_seed would reseed every GPU
    if device.type not in ("cpu", "meta"):
        state = torch.Generator(device).manual_seed(seed).get_state()
        torch.get_device_module(device).set_rng_state(state, device)


def generator_states(device: torch.device) -> list[Any]:
    """Of the global generators. They compare equal if nothing was drawn in between."""
    modules = [torch] if device.type in ("cpu", "meta") else [torch, torch.get_device_module(device)]
    tensors = [module.get_rng_state(*[device] * (module is not torch)) for module in modules]
    return [random.getstate(), pickle.dumps(np.random.get_state()), *(each.numpy().tobytes() for each in tensors)]
