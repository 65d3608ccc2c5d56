"""timm's ops by name: what each does, and how a magnitude becomes its amount."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lit_aug.transforms._op_table import Op


class TimmOp(NamedTuple):
    """`amount(level, uniform)` takes the magnitude over 10, and a uniform number in 0..1."""

    op: Op
    amount: Callable[[NDArray, NDArray], Any] = lambda level, uniform: 0


def _signed(action: str, reach: float) -> TimmOp:
    return TimmOp(Op(action), lambda level, uniform: level * reach * _sign(uniform))


def _sign(uniform: NDArray) -> NDArray:
    return np.where(uniform < 0.5, 1, -1)


def _levels(level: NDArray, most: int) -> NDArray:
    return np.floor(level * most)


@functools.lru_cache(16)
def timm_ops(translate: float) -> dict[str, TimmOp]:
    """`translate` is the largest move, as a share of the side."""
    ops = {name: TimmOp(Op(name.lower())) for name in ("AutoContrast", "Equalize", "Invert")}
    ops["Rotate"] = _signed("rotate", 30)
    for axis in "XY":
        ops[f"Shear{axis}"] = _signed(f"shear_{axis.lower()}", 0.3)
        ops[f"Translate{axis}Rel"] = _signed(f"translate_{axis.lower()}", translate)
    for name in ("Color", "Contrast", "Brightness", "Sharpness"):
        op = Op("saturation" if name == "Color" else name.lower())
        ops[name] = TimmOp(op, lambda level, uniform: 0.1 + 1.8 * level)
        ops[f"{name}Increasing"] = TimmOp(op, lambda level, uniform: np.maximum(0.1, 1 + 0.9 * level * _sign(uniform)))
    posterize, solarize = Op("posterize"), Op("solarize")
    return ops | {
        "Posterize": TimmOp(posterize, lambda level, uniform: _levels(level, 4)),
        "PosterizeIncreasing": TimmOp(posterize, lambda level, uniform: np.maximum(0, 4 - _levels(level, 4))),
        "PosterizeOriginal": TimmOp(posterize, lambda level, uniform: 4 + _levels(level, 4)),
        "Solarize": TimmOp(solarize, lambda level, uniform: _levels(level, 256).clip(max=256) / 255),
        "SolarizeIncreasing": TimmOp(solarize, lambda level, uniform: (256 - _levels(level, 256).clip(max=256)) / 255),
        "SolarizeAdd": TimmOp(Op("solarize_add"), lambda level, uniform: _levels(level, 110).clip(max=128) / 255),
        "Desaturate": TimmOp(Op("saturation"), lambda level, uniform: (0.5 - 0.5 * level).clip(min=0)),
        "GaussianBlur": TimmOp(Op("gaussian_blur"), lambda level, uniform: (0.1 + 1.9 * level).clip(max=2)),
        "GaussianBlurRand": TimmOp(Op("gaussian_blur"), lambda level, uniform: 0.1 + uniform * (2 * level - 0.1)),
    }


def _increasing(names: str) -> list[str]:
    """A name that ends in + has a form whose effect grows with the magnitude."""
    return names.replace("+", "Increasing").split()


_RAND = (
    "AutoContrast Equalize Invert Rotate Posterize+ Solarize+ SolarizeAdd Color+ Contrast+ Brightness+ Sharpness+ "
    "ShearX ShearY TranslateXRel TranslateYRel"
)
RAND, RAND_INCREASING = _RAND.replace("+", "").split(), _increasing(_RAND)
AUGMIX = [name for name in RAND_INCREASING if name not in ("Invert", "SolarizeAdd")]
THREE_AUGMENT = _increasing("Solarize+ Desaturate GaussianBlur")


def _weighted(groups: dict[str, float]) -> dict[str, float]:
    return {name: weight for names, weight in groups.items() for name in _increasing(names)}


WEIGHTED = {
    "weights": _weighted(
        {
            "Rotate": 3,
            "ShearX ShearY": 2,
            "TranslateXRel TranslateYRel": 1,
            "Color+ Sharpness+ AutoContrast": 0.25,
            "Solarize+ SolarizeAdd Contrast+ Brightness+ Equalize Posterize+ Invert": 0.05,
        }
    ),
    "3aw": _weighted(
        {
            "Solarize+ Desaturate GaussianBlur": 6,
            "Rotate": 3,
            "ShearX ShearY": 2,
            "Posterize+ AutoContrast Color+ Sharpness+ Contrast+ Brightness+ Equalize Invert": 1,
        }
    ),
}
