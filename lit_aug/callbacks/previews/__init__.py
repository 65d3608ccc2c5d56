"""Sheets that show what the model is fed."""

from lit_aug.callbacks.previews.callback import BatchPreview
from lit_aug.callbacks.previews.offline import write_preview

__all__ = ["BatchPreview", "write_preview"]
