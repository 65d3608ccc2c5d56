"""timm's augmentation policies, from its own strings."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine import Border, Draw, Frame, Step, ops
from lit_aug.engine.steps.values import Slot
from lit_aug.functional import _options
from lit_aug.transforms import _op_table, _timm_ops
from lit_aug.transforms._arguments import MaskFill, Range, interpolations
from lit_aug.transforms._augmix import mixture, number_of_ops
from lit_aug.transforms._auto_augment_tables import SUB_POLICIES, TPU_POLICY
from lit_aug.transforms._base import Transform
from lit_aug.transforms._op_steps import Choices, slot_steps

_TOP = 10  # the magnitude at which an op reaches its limit
_BLUR_LENGTH = 13  # three deviations of the widest blur on each side
_DEFAULTS: dict[str, dict[str, Any]] = {
    "rand": {"m": 10, "n": 2, "p": 0.5, "mstd": 0, "mmax": 10, "inc": 0, "t": None},
    "augmix": {"m": 3, "w": 3, "d": -1, "a": 1, "b": 0, "mstd": math.inf},
    **{name: {"mstd": 0} for name in ("original", "originalr", "v0", "v0r", "3a")},
}
Pick = tuple[NDArray, Any, Any]  # for each sample: a position in the pool or -1, its chance, and its magnitude


class TimmAugment(Transform):
    """Apply timm's RandAugment, AutoAugment or AugMix to 2-D images in 0..1, with timm's ops and magnitudes.

    Unlike in `RandAugment`, each op of `"rand"` is applied with probability 0.5, so by default a quarter of the samples
    stay untouched. Values are not rounded to bytes between ops, and a warp's edge fades over one pixel.

    Args:
        config: As timm's `auto_augment`, such as `"rand-m9-mstd0.5-inc1"`, `"original-mstd0.5"`, `"v0"`, `"3a"` or
            `"augmix-m5-w4"`.
        mean: The fill, on a 0..1 scale. timm passes the mean that the images are normalized with.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`; a list, for each sample to draw from; or `"random"`,
            which is bilinear or bicubic.
        translate: The largest translation, as a fraction of the side.
        mask_fill: The value outside the image, for masks: one, or a dict with one for each by its key.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> images = torch.rand(400, 3, 8, 8)
        >>> untouched = (T.TimmAugment("rand-m9-mstd0.5-inc1")(images, seed=0) == images).flatten(1).all(1)
        >>> bool(0.2 < untouched.float().mean() < 0.35)
        True
    """

    def __init__(
        self,
        config: str = "rand-m9-mstd0.5-inc1",
        *,
        mean: Range = 0.5,
        interpolation: Any = "random",
        translate: float = 0.45,
        mask_fill: MaskFill = 0,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.config = config
        self._kind, self._options = _parsed(config)
        self.mean = checks.numbers("mean", mean, 0, 1)
        self.interpolation = interpolations(interpolation)
        self.translate = checks.number("translate", translate, 0, 1)
        self.mask_fill = _options.mask_fills(mask_fill)
        self._weights, self._sub_policies = _choices(self._kind, self._options)

    def describe(self, draw: Draw, frame: Frame) -> Iterator[Step]:
        options = self._options
        if self._kind == "augmix":
            yield from mixture(self._chain, draw, frame, int(options["w"]), options["a"])
        elif self._kind == "rand":
            yield from self._steps(self._random_picks(draw), draw, frame)
        else:
            chosen = self._sub_policies[:, draw.integers(0, self._sub_policies.shape[1] - 1)].mT
            yield from self._steps([(op.astype(np.int64), *rest) for op, *rest in chosen], draw, frame)

    def _random_picks(self, draw: Draw) -> list[Pick]:
        count, options = int(self._options["n"]), self._options
        if options["t"] in _timm_ops.WEIGHTED:  # without replacement, by Efraimidis and Spirakis' keys
            weights = np.array(list(self._weights.values()))
            chosen = (-np.log1p(-draw.uniform(shape=weights.shape)) / weights).argsort(axis=1)[:, :count]
        else:
            chosen = draw.integers(0, len(self._weights) - 1, shape=(count,))
        return [(each, options["p"], options["m"]) for each in chosen.T]

    def _chain(self, draw: Draw, frame: Frame) -> Iterator[Step]:
        most, depth = number_of_ops(draw, int(self._options["d"]))
        chosen = draw.integers(0, len(self._weights) - 1, shape=(most,)).T
        return self._steps([(each, depth > n, self._options["m"]) for n, each in enumerate(chosen)], draw, frame)

    def _steps(self, picks: Sequence[Pick], draw: Draw, frame: Frame) -> Iterator[Step]:
        table = _timm_ops.timm_ops(self.translate)
        members = [table[name] for name in self._weights]
        pool = _op_table.as_arrays(tuple(each.op for each in members))
        fill = [round(255 * each) / 255 * frame.value_scale for each in self.mean]
        border = Border(np.round(fill, 9).tolist(), mask_fill=self.mask_fill)
        for number, (chosen, chance, magnitude) in enumerate(picks):
            own = draw.fork("slot", number)
            chosen, amounts = np.where(own.uniform() < chance, chosen, -1), np.empty((len(members), len(chosen)))
            level, uniform = self._levels(own, magnitude), own.uniform()
            for row, member in zip(amounts, members, strict=True):
                row[:] = member.amount(level, uniform)
            amount = amounts[chosen, np.arange(len(chosen))] * pool.unit(chosen, frame)
            choices = Choices(pool, chosen, amount, self._weights)
            yield from slot_steps(choices, frame, self.interpolation, border, own)
            for place in (place for place, each in enumerate(members) if each.op.action == "gaussian_blur"):
                rows, dims = chosen == place, frame.spatial_dims
                yield Slot((ops.blur,), (amount[:, None].repeat(dims, 1), (_BLUR_LENGTH,) * dims), rows=rows)

    def _levels(self, draw: Draw, magnitude: Any) -> NDArray:
        deviation = self._options["mstd"]
        drawn = draw.uniform(0.0, magnitude) if deviation == math.inf else draw.normal(magnitude, deviation)
        return drawn.clip(0, self._options.get("mmax") or _TOP) / _TOP


def _parsed(config: Any) -> tuple[str, dict[str, Any]]:
    kind, *sections = config.split("-") if isinstance(config, str) else [config]
    options = dict(_DEFAULTS[checks.one_of("the start of config", kind, _DEFAULTS)])
    for section in sections:
        found = re.fullmatch(r"(t)(weights|3aw|3a)|([a-z]+)(\d+(?:\.\d*)?)", section)
        if not found or (found[1] or found[3]) not in options or found[3] == "t":
            raise InputError(f"config has {section!r}, but {kind!r} takes {', '.join(options)}, each with its value")
        options |= {"t": found[2]} if found[1] else {found[3]: float(found[4])}
    if kind == "rand" and options["mstd"] > 100:  # timm's way to ask for uniform magnitudes
        options["mstd"] = math.inf
    checked = {"p": partial(checks.number, high=1), "a": checks.positive, "w": partial(checks.number, low=1)}
    for name, check in checked.items():
        if name in options:
            check(f"{name} in config", options[name])  # type: ignore[operator]
    for name in sorted(options.keys() & {"n", "w", "d"}):
        checks.number(f"{name} in config", options[name], high=_options.MAX_STEPS)
    if options.get("t") in _timm_ops.WEIGHTED:
        checks.number("n in config", options["n"], 0, len(_timm_ops.WEIGHTED[options["t"]]))
    return kind, options


def _choices(kind: str, options: dict[str, Any]) -> tuple[dict[str, float], NDArray]:
    """The pool's names with their weights; and for AutoAugment `(slots, sub-policies, 3)` picks."""
    if kind == "rand" and options["t"] in _timm_ops.WEIGHTED:
        return _timm_ops.WEIGHTED[options["t"]], np.empty(0)
    if kind in ("rand", "augmix"):
        rand = _timm_ops.RAND_INCREASING if options.get("inc") else _timm_ops.RAND
        names = _timm_ops.AUGMIX if kind == "augmix" else _timm_ops.THREE_AUGMENT if options["t"] else rand
        return dict.fromkeys(names, 1), np.empty(0)
    if kind == "3a":
        policies = [[("Solarize", 1.0, 5.0)], [("Desaturate", 1.0, 10.0)], [("GaussianBlurRand", 1.0, 10.0)]]
    else:
        posterize = "Increasing" if kind.endswith("r") else "Original" if kind == "original" else ""
        names_here = {"Posterize": f"Posterize{posterize}", "TranslateY": "TranslateYRel"}
        policies = [
            [(names_here.get(name, name), chance, round(9 * share)) for name, chance, share in each]
            for each in (TPU_POLICY if kind.startswith("v0") else SUB_POLICIES["imagenet"])
        ]
    names = list(dict.fromkeys(name for each in policies for name, _, _ in each))
    picks = np.array([[(names.index(name), *rest) for name, *rest in each] for each in policies])
    return dict.fromkeys(names, 1), picks.swapaxes(0, 1)
