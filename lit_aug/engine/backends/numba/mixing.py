"""The kernel for MixUp and CutMix, of images and of masks. See `records` for the conventions."""

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import kernel, routine
from lit_aug.engine import ops
from lit_aug.engine.backends.numba.records import Place, box_at, sample_of
from lit_aug.engine.table import SLOT_HEADER

OPS = ops.mixup, ops.cutmix
_MIXUP, _CUTMIX = (op.code for op in OPS)


@kernel
def mix(table: NDArray, at: int, dims: int, source: NDArray, out: NDArray, place: Place, first: int, last: int) -> None:
    for b in range(first, last):
        code, terms = int(table[b, at]), table[b, at + SLOT_HEADER :]
        (own, size), result = sample_of(source, table, place, b), sample_of(out, table, place, b)[0]
        partner = sample_of(source, table, place, int(terms[0]) if code else b)[0]
        for c in range(len(own)):
            if code == _MIXUP:
                _blend(own[c], partner[c], np.float32(terms[1]), result[c])
            else:
                copy(own[c], result[c])
            if code == _CUTMIX:
                start, stop = box_at(terms, 1, dims)
                for z in range(start[2], stop[2]):
                    for y in range(start[1], stop[1]):
                        left, right = (z * size[1] + y) * size[0] + start[0], (z * size[1] + y) * size[0] + stop[0]
                        copy(partner[c, left:right], result[c, left:right])


@routine
def _blend(own: NDArray, partner: NDArray, share: float, out: NDArray) -> None:
    rest = np.float32(1) - share
    for x in range(np.uintp(len(out))):
        out[x] = own[x] * rest + partner[x] * share


@routine
def copy(source: NDArray, out: NDArray) -> None:
    for x in range(np.uintp(len(out))):
        out[x] = source[x]
