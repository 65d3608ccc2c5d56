"""Code that is not ours inside a pipeline: other libraries' transforms and plain tensor functions."""

import itertools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.random import Draw, generator_states, preserved_rng, seed_globally
from lit_aug.core.roles import SPATIAL_TARGETS
from lit_aug.engine.frame import Frame
from lit_aug.engine.steps.base import Call
from lit_aug.transforms import _libraries as libraries
from lit_aug.transforms._base import Transform

_OF_PIL_IMAGES = ("convert", "filter", "crop", "rotate", "getbands", "mode", "width", "height")


class Lambda(Transform):
    """Call a tensor function on the whole batch of float images. `Compose` wraps bare functions in this.

    Whatever the function draws from the global generators is seeded, and those generators are left as they were.
    Nothing fuses across it. The random transforms of torchvision, albumentations and MONAI would draw once for a batch,
    so they are called for each sample, with a warning that this is slow.

    Args:
        lambd: Takes and returns `(B, C, H, W)`, or is a transform of one of those libraries.
        moves_pixels: Pass False to use the function on batches that have a mask, boxes or keypoints. By default only
            the colour and intensity transforms of those libraries and of kornia are trusted with them.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.Lambda(torch.sqrt, moves_pixels=False)(torch.tensor([[[[0.25, 1.0]]]]))
        tensor([[[[0.5000, 1.0000]]]])
    """

    is_preprocessing = True
    rescales = None
    _has_warned = False

    def __init__(self, lambd: Callable, *, moves_pixels: bool | None = None) -> None:
        super().__init__()
        if not callable(lambd):
            raise InputTypeError(f"lambd must be callable, got {lambd!r}")
        libraries.check_usable(lambd)
        self.lambd = lambd
        self.moves_pixels = not libraries.only_changes_values(lambd) if moves_pixels is None else bool(moves_pixels)

    @property
    def name(self) -> str:
        return getattr(self.lambd, "__name__", type(self.lambd).__name__)

    def describe(self, draw: Draw, frame: Frame) -> Call:
        library = libraries.library_of(self.lambd)

        def call(images: Tensor, rows: NDArray, parts: Parts) -> Tensor:
            self._refuse_targets(parts)
            as_bytes = libraries.takes_bytes(library, images, frame)
            libraries.check_scale(self.lambd, frame, as_bytes)
            with preserved_rng(images.device):
                if library in (None, "torchvision") and (result := self._on_batch(images, draw, library)) is not None:
                    return self._checked(result, len(images))
                assert library is not None
                return self._on_each(images, draw.keys[rows], library, as_bytes)

        return Call(call, moves_pixels=self.moves_pixels)

    def _on_batch(self, images: Tensor, draw: Draw, library: str | None) -> Any:
        """None if a transform of torchvision's turns out to draw."""
        seed_globally(draw.batch_seed(), images.device)
        # A copy, because the function may work in place on what is still the caller's tensor.
        if library is None:
            return self._checked(self._call(images.clone()), len(images))
        if self._has_warned:
            return None
        state = generator_states(images.device)
        try:
            result = self._call(images.clone())
        except Exception:  # it may take single images only; if it takes none, the next call says so
            return None
        return result if generator_states(images.device) == state else None

    def _on_each(self, images: Tensor, keys: NDArray, library: str, as_bytes: bool) -> Tensor:
        results = []
        for image, key in zip(images, keys.tolist(), strict=True):
            seed_globally(key >> 1, images.device)
            try:
                results.append(libraries.call_on_sample(self.lambd, self._call, image.clone(), key % 2**32, as_bytes))
            except (MemoryError, torch.OutOfMemoryError, InputError):
                raise
            except Exception as error:  # each library has its own
                raise InputError(
                    f"{library}'s {self.name} cannot take a sample of shape {tuple(image.shape)} as lit_aug gives it "
                    f"({type(error).__name__}: {error}). {libraries.ADVICE}"
                ) from error
        if len(shapes := {tuple(each.shape) for each in results}) > 1:
            raise InputError(
                f"{self.name} must give all samples one shape, got {sorted(shapes)[:2]}. {libraries.ADVICE}"
            )
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{library}'s {self.name} is called for each sample by itself, which is slow. lit_aug's own "
                "transforms take the whole batch; or leave it in the dataset, where the workers run it",
                stacklevel=2,
            )
        return torch.stack(results)

    def _call(self, image: Tensor) -> Any:
        try:
            result = self._call_on_device(image)
        except (TypeError, AttributeError) as error:
            lacking = getattr(error, "name", None) if torch.is_tensor(getattr(error, "obj", None)) else None
            if "PIL" not in str(error) and lacking not in _OF_PIL_IMAGES:
                raise
            raise InputError(
                f"{self.name} expects a PIL image, but a pipeline gives it tensors ({error}). {libraries.ADVICE}; "
                "for several crops of each image there is T.MultiView"
            ) from error
        if isinstance(result, list | tuple) and len(result) > 1 and all(map(torch.is_tensor, result)):
            own = f"T.{self.name}" if self.name in ("FiveCrop", "TenCrop") else "T.MultiView([first_view, ...])"
            raise InputError(
                f"{self.name} must return a batch of images, got a {type(result).__name__} of {len(result)} tensors. "
                f"For several crops or views of each image, end the pipeline with lit_aug's {own} in its place"
            )
        return result

    def _call_on_device(self, image: Tensor) -> Any:
        """A data module's transforms are never moved to the device, so a module's tensors follow the image."""
        if isinstance(self.lambd, nn.Module) and not libraries.is_kornia(self.lambd):
            tensors = itertools.chain(self.lambd.named_parameters(), self.lambd.named_buffers())
            if moved := {name: each.to(image.device) for name, each in tensors if each.device != image.device}:
                return torch.func.functional_call(self.lambd, moved, image)
        return self.lambd(image)

    def _refuse_targets(self, parts: Parts) -> None:
        if self.moves_pixels and (keys := parts.keys(*SPATIAL_TARGETS)):
            raise InputError(
                f"{self.name} might move pixels, and cannot take the {parts.roles[keys[0]]} along. "
                "If it leaves pixels in place, wrap it: T.Lambda(function, moves_pixels=False)"
            )
        if parts.keys("label") and libraries.mixes_samples(self.lambd):
            raise InputError(f"{self.name} would mix the images and not their labels; use T.MixUp or T.CutMix")

    def _checked(self, result: Any, count: int) -> Tensor:
        if not torch.is_tensor(result) or result.shape[:1] != (count,):
            got = tuple(result.shape) if torch.is_tensor(result) else type(result).__name__
            raise InputError(f"{self.name} must return a batch of {count} images, got {got}")
        return result
