"""Steps, their fusion, and the back ends that run them. The names here are for writing a transform."""

from lit_aug.core.random import Draw
from lit_aug.engine.frame import Frame
from lit_aug.engine.steps.base import Step
from lit_aug.engine.steps.geometry import Border, Crop, Flip, Stretch, Warp
from lit_aug.engine.steps.values import Apply, Erase, Recolor, Rescale
from lit_aug.engine.targets.on_host import HostTargets
from lit_aug.engine.targets.replay import Geometries, Geometry

__all__ = [
    "Apply",
    "Border",
    "Crop",
    "Draw",
    "Erase",
    "Flip",
    "Frame",
    "Geometries",
    "Geometry",
    "HostTargets",
    "Recolor",
    "Rescale",
    "Step",
    "Stretch",
    "Warp",
]
