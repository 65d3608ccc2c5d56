"""Dense noise as a hash of a sample's key and a value's place in the sample, so every device makes the same."""

import math

import numpy as np
import torch
from torch import Tensor

from lit_aug.functional._arrays import unsqueeze_like
from lit_aug.functional._call import join_complex

# Wellons' "lowbias32" mixer and a step between streams, as signed 32-bit words.
FIRST_FACTOR, SECOND_FACTOR, NEXT_STREAM = 0x7FEB352D, 0x846CA68B - 2**32, 0x9E3779B9 - 2**32
# For kernels, which have no cheap cosine: cos(2 pi t) for |t| <= 1/2 as a polynomial in t², highest term first.
_TURNS = np.cos(np.linspace(0, np.pi / 2, 50)) / 2
COSINE = tuple(np.polyfit(_TURNS**2, np.cos(2 * np.pi * _TURNS), 6).tolist())


def uniform_noise(like: Tensor, keys: Tensor, sizes: Tensor | None) -> Tensor:
    """In 0..1, from `(B, 2)` keys. `sizes` are the true (x, y, z) sizes if `like` is padded."""
    return _unit(_words(like, like.shape[1], keys, sizes), like)


def normal_noise(like: Tensor, keys: Tensor, sizes: Tensor | None) -> Tensor:
    """Standard normal, by the Box-Muller transform. Complex noise has the variance 1 in all."""
    words = _words(like, like.shape[1] * (1 + like.is_complex()), keys, sizes)
    radius = _unit(words, like).neg_().log1p_().mul_(-1 if like.is_complex() else -2).sqrt_()
    turns = _unit(_mixed(words.add_(NEXT_STREAM)), like).sub_(0.5)
    return join_complex(radius.mul_(turns.mul_(2 * math.pi).cos_()), like)


def _words(like: Tensor, channels: int, keys: Tensor, sizes: Tensor | None) -> Tensor:
    shape = channels, *like.shape[2:]
    if sizes is None:
        places = torch.arange(math.prod(shape), device=like.device).view(shape)
    else:
        places = torch.arange(channels, device=like.device).view(-1, *[1] * (like.ndim - 2))
        for axis in reversed(range(like.ndim - 2)):
            along = torch.arange(shape[-1 - axis], device=like.device).view(-1, *[1] * axis)
            places = places * unsqueeze_like(sizes[:, axis], like) + along
    first, second = (unsqueeze_like(each, like) for each in keys.int().unbind(1))
    return _mixed(_mixed(places.int() + first).bitwise_xor_(second))


def _mixed(words: Tensor) -> Tensor:
    """In place. torch shifts with the sign, which the masks take off again."""
    words.bitwise_xor_((words >> 16).bitwise_and_(0xFFFF)).mul_(FIRST_FACTOR)
    words.bitwise_xor_((words >> 15).bitwise_and_(0x1FFFF)).mul_(SECOND_FACTOR)
    return words.bitwise_xor_((words >> 16).bitwise_and_(0xFFFF))


def _unit(words: Tensor, like: Tensor) -> Tensor:
    return (words & 0xFFFFFF).to(like.dtype.to_real()).mul_(2.0**-24)
