"""Turns a kernel's resampling into calls: for each route that the batch takes, the CPU kernel that does it best."""

import functools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import kernel
from lit_aug.engine.backends.numba import mixing
from lit_aug.engine.backends.numba.bicubic import sample_bicubic
from lit_aug.engine.backends.numba.buffers import Buffer, Work, flat_place
from lit_aug.engine.backends.numba.nearest import pick_labels, sample_nearest
from lit_aug.engine.backends.numba.packed import MAX_HEIGHT, sample_rgb
from lit_aug.engine.backends.numba.records import Place, Spec, is_for, sample_of
from lit_aug.engine.backends.numba.sampling import sample_planes
from lit_aug.engine.backends.numba.separable import separable
from lit_aug.engine.plan import Plan
from lit_aug.engine.program import Kernel
from lit_aug.engine.table import ALIGNED, DIGIT, EXACT, LAYOUT_LENGTH, ROUTES, STAGED, UNMOVED

_STAGED_ROUTES = sum(1 << route for route in range(ROUTES) if route & STAGED)


def resample(
    work: Kernel, source: Buffer, out: Buffer, plan: Plan, rescale_at: int, mask_fill: NDArray | None
) -> list[Work]:
    """If `out` is `source`, the samples that take no move are left where they are."""
    resampling, table = work.resampling, plan.table
    assert resampling is not None
    at, taken = resampling.at, plan.routes[resampling.at].taken
    fill_at = -1 if work.fill is None or work.fill.at is None else work.fill.at
    is_rgb = source.pixels.dtype == np.uint8 and work.channels == 3 and plan.dims == 2 and source.height <= MAX_HEIGHT
    samplers = _samplers(taken, resampling.rules[0], is_rgb, out is source, mask_fill is not None)
    extra = () if mask_fill is None else (mask_fill,)

    def calls(is_staged: bool) -> list[Callable[..., None]]:
        return [
            partial(
                sampler, table, (routes, at, at, plan.dims, resampling.bounds, *resampling.rules, fill_at, rescale_at)
            )
            for (sampler, staged), routes in samplers.items()
            if staged == is_staged
        ]

    direct, later, result = calls(False), calls(True), (out.pixels, out.place, *extra)
    works: list[Work] = [partial(call, source.pixels, source.place, *result) for call in direct if out is not source]
    if direct and out is source:
        routes = sum(routes for (_, staged), routes in samplers.items() if not staged)
        works.append(
            partial(
                _via_scratch,
                table,
                partial(_copy_to_scratch, table, (routes, at, *[0] * 8), *source[:2]),
                out,
                direct,
                result,
            )
        )
    if later:
        assert resampling.first_at is not None
        spec = _STAGED_ROUTES, at, resampling.first_at + LAYOUT_LENGTH, plan.dims, 0, *resampling.rules, fill_at, -1
        first_pass = partial(separable if mask_fill is None else pick_labels, table, spec, source.pixels, source.place)
        staged = out._replace(place=flat_place(resampling.first_at, work.channels))
        works.append(
            partial(_via_scratch, table, lambda *own: first_pass(*own[:2], *extra, *own[2:]), staged, later, result)
        )
    return works


@functools.lru_cache(256)
def _samplers(taken: int, radius: int, is_rgb: bool, in_place: bool, is_mask: bool) -> dict[tuple[Any, bool], int]:
    """The routes of each CPU kernel, from the source and from a first pass."""
    samplers: dict[tuple[Any, bool], int] = {}
    for route in range(ROUTES):
        if not taken >> route & 1 or (in_place and route & UNMOVED):
            continue
        if is_mask or route & ALIGNED:
            sampler = pick_labels if is_mask else separable
        elif route & EXACT:
            sampler = sample_planes
        else:
            sampler = (sample_nearest, sample_rgb if is_rgb and not route & STAGED else sample_planes, sample_bicubic)[
                radius
            ]
        key = sampler, bool(route & STAGED)
        samplers[key] = samplers.get(key, 0) | 1 << route
    return samplers


def _via_scratch(
    table: NDArray, make: Callable, like: Buffer, calls: list[Callable], result: tuple, first: int, last: int
) -> None:
    """Make some samples' sources in scratch memory with the layout of `like`, and resample from there."""
    at, channels = like.place[:2]
    *_, high, low = table[first, at : at + LAYOUT_LENGTH].tolist()
    *size, end_high, end_low = table[last - 1, at : at + LAYOUT_LENGTH].tolist()
    origin = int(high * DIGIT + low)
    if count := int(end_high * DIGIT + end_low + size[0] * size[1] * size[2]) - origin:
        scratch = np.empty(count * channels, like.pixels.dtype), flat_place(at, channels, origin)
        make(*scratch, first, last)
        for call in calls:
            call(*scratch, *result, first, last)


@kernel
def _copy_to_scratch(
    table: NDArray, spec: Spec, source: NDArray, source_place: Place, out: NDArray, place: Place, first: int, last: int
) -> None:
    for b in range(first, last):
        image, result = sample_of(source, table, source_place, b)[0], sample_of(out, table, place, b)[0]
        for c in range(len(image) if is_for(table, spec, b) else 0):
            mixing.copy(image[c], result[c])
