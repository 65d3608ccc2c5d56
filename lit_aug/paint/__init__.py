"""The page of `lit-aug paint`. It needs the `paint` extra.

The browser keeps the photographs and hints, and sends all the hints for each preview. The server holds only a few
photographs, in memory, so it may be restarted at any time. The page's own files are in `page/`.
"""

from lit_aug.paint.photos import Photos
from lit_aug.paint.server import listen, serve

__all__ = ["Photos", "listen", "serve"]
