"""From files to uint8 tensors."""

from lit_aug.datasets.demo import DemoScenes
from lit_aug.datasets.hints import Hint, read_hints
from lit_aug.datasets.images.decode import read_image
from lit_aug.datasets.photos import Photos

__all__ = ["DemoScenes", "Hint", "Photos", "read_hints", "read_image"]
