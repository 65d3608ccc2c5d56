"""Steps, their fusion, and the back ends that run them. The names here are for writing a transform."""

from lit_aug.core.random import Draw
from lit_aug.engine.frame import Frame
from lit_aug.engine.geometry import Border, Crop, Flip, Stretch, Warp
from lit_aug.engine.pixels import Apply, Erase, Recolor, Rescale
from lit_aug.engine.replay import Geometry
from lit_aug.engine.steps import Step

__all__ = [
    "Apply",
    "Border",
    "Crop",
    "Draw",
    "Erase",
    "Flip",
    "Frame",
    "Geometry",
    "Recolor",
    "Rescale",
    "Step",
    "Stretch",
    "Warp",
]
