"""The ops that policies choose from: the 36 named ones, and torchvision's op spaces."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine import Draw, Frame
from lit_aug.engine import ops as engine_ops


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


MOVES = ("rotate", "shear_x", "shear_y", "translate_x", "translate_y")
FLIPS = ("flip_x", "flip_y")
_ENGINE_NAMES = {"sharpness": "sharpen", "noise": "blend_with_noise"}


class Pool(NamedTuple):
    """Ops as arrays to look a whole batch's choices up in. Where they have one more column, it is for no op."""

    columns: NDArray  # (5, ops): neutral, low, high, whether it is harmful, and whether it is a translation
    ends: NDArray  # (ops, 2): the limit that is not neutral; of two, the high and then the low one
    shares: NDArray | None  # (ops,): 1 for an amount that is a share of the width, and 2 of the height
    geometry: NDArray  # (MOVES + FLIPS, ops + 1): whether each op is that one
    value_ops: tuple[engine_ops.Op, ...]
    codes: NDArray  # (ops + 1,): of those that change values
    has_moves: bool
    has_flips: bool
    actions: tuple[str, ...]

    def towards_end(self, chosen: NDArray, magnitude: Any, draw: Draw, frame: Frame) -> Any:
        """torchvision's amounts: `magnitude` of the way, in a random direction if there are two, by whole pixels."""
        neutral, *_, translates = self.columns.take(chosen, axis=1)
        way, unit = self.ends[chosen, draw.chance(0.5).view(np.uint8)] - neutral, self.unit(chosen, frame)
        amount = neutral * unit + way * unit * magnitude
        return np.where(translates, np.trunc(amount * (1 + 1e-9)), amount)

    def unit(self, chosen: NDArray, frame: Frame) -> Any:
        """The pixels of an amount of 1, where that is a share of a side."""
        return 1 if self.shares is None else self.shares[chosen].choose((1, frame.width, frame.height))


@functools.lru_cache(64)
def as_arrays(ops: tuple[Op, ...]) -> Pool:
    axes = [{"translate_x": 1, "translate_y": 2}.get(op.action, 0) for op in ops]
    shares = np.array([axis * (not op.in_pixels) for axis, op in zip(axes, ops, strict=True)])
    columns = [(op.neutral, op.low, op.high, op.harmful, axis > 0) for axis, op in zip(axes, ops, strict=True)]
    ends = [(op.low if op.high == op.neutral else op.high, op.high if op.low == op.neutral else op.low) for op in ops]
    by_name = {op.name: op for op in engine_ops.OPS.values()}
    found = [by_name.get(_ENGINE_NAMES.get(op.action, op.action)) for op in ops]
    geometry = np.array([[op.action == action for op in ops] + [False] for action in MOVES + FLIPS])
    return Pool(
        np.array(columns, float).T.copy(),
        np.array(ends, float),
        shares if shares.any() else None,
        geometry,
        tuple(dict.fromkeys(filter(None, found))),
        np.array([op.code if op else engine_ops.SKIP for op in (*found, None)]),
        bool(geometry[: len(MOVES)].any()),
        bool(geometry[len(MOVES) :].any()),
        tuple(op.action for op in ops),
    )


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
AUGMIX_ALL = _space(_moves(30, 0.3, 1 / 3, in_pixels=False), 0.9, 0) | {"Posterize": Op("posterize", 4, 0, 4)}
del AUGMIX_ALL["Identity"]
AUGMIX = {name: op for name, op in AUGMIX_ALL.items() if name not in _FACTORS}
