"""Photographs that are decoded once."""

from lit_aug.datasets.cache.photos import CachedPhotos

__all__ = ["CachedPhotos"]
