"""The ops that policies choose from: the 36 named ones, and torchvision's op spaces."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Op(NamedTuple):
    """An action with its range. Magnitude 0 gives the `neutral` amount, and magnitude 1 reaches `low..high`."""

    action: str
    neutral: float = 0
    low: float = 0
    high: float = 0
    harmful: bool = False  # on purpose: the amount is in `low..high` whatever the magnitude
    in_pixels: bool = False  # of a translation, which otherwise is a share of the side

    @property
    def has_magnitude(self) -> bool:
        return not self.harmful and self.low != self.high


class Pool(NamedTuple):
    """Ops as arrays to look a whole batch's choices up in."""

    actions: tuple[str, ...]
    takes: NDArray  # (actions, ops + 1): whether each op has that action. The last column is for no op.
    columns: NDArray  # (7, ops): neutral, low, high, harmful, a share of the width, of the height, a translation


@functools.lru_cache(64)
def as_arrays(ops: tuple[Op, ...]) -> Pool:
    def column(op: Op) -> tuple[float, ...]:
        along = [op.action == f"translate_{axis}" for axis in "xy"]
        return op.neutral, op.low, op.high, op.harmful, *(each and not op.in_pixels for each in along), any(along)

    actions = tuple(dict.fromkeys(op.action for op in ops))
    takes = np.array([[op.action == action for op in ops] + [False] for action in actions])
    return Pool(actions, takes, np.array([column(op) for op in ops], float).T)


_FACTORS = {"Contrast": "contrast", "Color": "saturation", "Brightness": "brightness", "Sharpness": "sharpness"}
_PLAIN = {"Identity": Op("identity"), "AutoContrast": Op("autocontrast"), "Equalize": Op("equalize")}


def _moves(degrees: float, shear: float, shift: float, in_pixels: bool) -> dict[str, Op]:
    ops = {"Rotate": Op("rotate", 0, -degrees, degrees)}
    for axis in "XY":
        ops[f"Translate{axis}"] = Op(f"translate_{axis.lower()}", 0, -shift, shift, in_pixels=in_pixels)
        ops[f"Shear{axis}"] = Op(f"shear_{axis.lower()}", 0, -shear, shear)
    return ops


def named_ops(translate: float = 0.33, in_pixels: bool = False) -> dict[str, Op]:
    """The names and ranges of the smart_augmentation project. Shears are about the top left corner."""
    ops = _PLAIN | {"FlipLR": Op("flip_x"), "FlipUD": Op("flip_y")} | _moves(30, 0.3, translate, in_pixels)
    for sign, low, high in (("", 0.1, 1.9), ("+", 1, 1.9), ("-", 0.1, 1)):
        ops |= {sign + name: Op(action, 1, low, high) for name, action in _FACTORS.items()}
    for sign in ("", "="):
        ops[f"{sign}Posterize"] = Op("posterize", 8, 4, 8)
        ops[f"{sign}Solarize"] = Op("solarize", 256 / 255, 1 / 255, 256 / 255)  # Pillow's thresholds 1 to 256
    for axis in "XY":
        ops[f"BShear{axis}"] = Op(f"shear_{axis.lower()}", 0, 0.9, 1.2, harmful=True)
        ops[f"BTranslate{axis}"] = Op(f"translate_{axis.lower()}", 0, 25 / 32, 30 / 32, harmful=True)
        ops[f"BTranslate{axis}-"] = Op(f"translate_{axis.lower()}", 0, -30 / 32, -25 / 32, harmful=True)
    return ops | {
        "BadContrast": Op("rounded_contrast", 1, 3.8, 8, harmful=True),
        "BadBrightness": Op("brightness", 1, 1.9, 6, harmful=True),
        "Random": Op("noise", 0, 1, 1, harmful=True),
        "RandBlend": Op("noise", 0, 0.7, 0.7, harmful=True),
    }


def _space(moves: dict[str, Op], factor: float, bits: int) -> dict[str, Op]:
    factors = {name: Op(action, 1, 1 - factor, 1 + factor) for name, action in _FACTORS.items()}
    return _PLAIN | moves | factors | {"Posterize": Op("posterize", 8, bits, 8), "Solarize": Op("solarize", 1, 0, 1)}


RAND_AUGMENT = _space(_moves(30, 0.3, 150 / 331, in_pixels=False), 0.9, 4)
TRIVIAL_AUGMENT_WIDE = _space(_moves(135, 0.99, 32, in_pixels=True), 0.99, 2)
AUTO_AUGMENT = RAND_AUGMENT | {"Invert": Op("invert")}
