"""The page of `lit-aug paint`. It needs the `paint` extra.

The browser holds the strokes and sends all of them for each preview. The server holds only photographs, in memory.
"""

from lit_aug.paint.photos import Photos
from lit_aug.paint.server import listen, serve

__all__ = ["Photos", "listen", "serve"]
