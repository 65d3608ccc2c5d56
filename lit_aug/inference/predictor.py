"""Predicts from pictures in any form."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

from lit_aug import transforms as T
from lit_aug.compat.tv_tensors import kind_of
from lit_aug.core import checks
from lit_aug.core.errors import DataError, InputError
from lit_aug.core.files import as_path, writing_to
from lit_aug.core.images import check_unit_range
from lit_aug.core.logits import OutputKind, Outputs, checked_kind, logits_in, probabilities, refuse_nan
from lit_aug.datasets import Hint, read_hints
from lit_aug.datasets.hints import hints_by_photo, read_layer
from lit_aug.datasets.images.arrays import image_tensor, is_deep
from lit_aug.datasets.images.collate import collate
from lit_aug.datasets.images.decode import read_with_size, to_rgb
from lit_aug.datasets.images.depth import ValueRange, checked_value_range, scaled
from lit_aug.datasets.images.samples import loaded
from lit_aug.inference import exporting
from lit_aug.metrics._thresholds import named
from lit_aug.tasks import Classifier, Colorizer


class Prediction(NamedTuple):
    """One class that an image may show.

    Args:
        label: The class's name.
        probability: In 0..1.

    Examples:
        >>> from lit_aug import Prediction
        >>> label, probability = Prediction("cat", 0.9)
        >>> f"{label}: {probability:.0%}"
        'cat: 90%'
    """

    label: str
    probability: float


class Predictor:
    """A trained model with its preprocessing. `lit_aug.load` makes one from a checkpoint.

    An image is a path, a file's bytes, a PIL image, an array `(H, W, C)` or a tensor `(C, H, W)`, in uint8 or as floats
    in 0..1. Its result does not depend on the other images of a call.

    Args:
        model: A `Classifier`, a `Colorizer`, or any module that gives logits or probabilities.
        transform: The pipeline that a classifier's images go through.
        classes: The names in label order; by default the numbers as text.
        load_size: Larger pictures are first shrunk to this short side, as they were in training.
        apply_profile: Convert files from their colour profile to sRGB.
        value_range: The values of black and white in files, PIL images and arrays that are not uint8.
        photographs: Whether the model trained on 8-bit RGB files. Floats in 0..1 are then rounded to uint8.
        task: `"classification"`, `"multilabel"` or `"colorization"`, for a model that does not say.
        outputs: Whether the model gives `"logits"` or `"probabilities"`. By default a `Classifier` gives logits, and of
            any other module the first batch tells.

    Attributes:
        thresholds: With several labels, the probability above which `predict` names each class. They are the
            model's; None stands for a half.

    Examples:
        >>> import torch
        >>> from PIL import Image
        >>> import lit_aug.transforms as T
        >>> from lit_aug import Predictor
        >>> mean_colour = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
        >>> predictor = Predictor(mean_colour, T.Compose([T.Resize(8)]), ["red", "green", "blue"], outputs="logits")
        >>> [[best]] = predictor.predict(Image.new("RGB", (40, 30), "blue"))
        >>> best.label, round(best.probability, 2)
        ('blue', 0.58)
    """

    def __init__(
        self,
        model: nn.Module,
        transform: T.Compose,
        classes: Sequence[str] | None = None,
        *,
        load_size: int | None = None,
        apply_profile: bool = False,
        value_range: ValueRange = None,
        photographs: bool = False,
        task: str | None = None,
        outputs: OutputKind | None = None,
    ) -> None:
        self.model, self.transform = model.eval(), transform
        count = getattr(model, "num_classes", None) or 0
        self.classes = [str(name) for name in (range(count) if classes is None else classes)]
        self.load_size, self.apply_profile, self.photographs = load_size, apply_profile, photographs
        self.task, self.value_range = task, checked_value_range(value_range)
        self.is_multilabel = "multilabel" in (getattr(model, "task", None), task)
        self.thresholds: list[float] | None = getattr(model, "class_thresholds", None)
        self._outputs = Outputs(checked_kind(outputs) or getattr(model, "output_kind", None))

    @property
    def channels(self) -> int:
        """The channels of the images that it takes, from the pipeline, from training, or from the first convolution."""
        for leaf in self.transform.leaves():
            if channels := leaf.example_hints().get("channels"):
                return channels
        if self.photographs or isinstance(getattr(self.model, "channels", None), int):
            return 3 if self.photographs else self.model.channels  # type: ignore[return-value]
        first = next((each for each in self.model.modules() if isinstance(each, nn.Conv2d)), None)
        return 3 if first is None else first.in_channels

    def probabilities(self, images: Any, *, batch_size: int = 32) -> Tensor:
        """Compute the probability of every class.

        Args:
            images: One image, a list of them, or a batch as an array or a tensor.
            batch_size: How many go through the network at a time.

        Returns:
            float32 `(N, classes)` on the CPU. A row adds up to 1, unless an image may have several labels.
        """
        self._require_classifier("probabilities")
        batches = [shares.cpu() for shares in self._in_batches(images, batch_size)]
        return torch.cat(batches or [torch.zeros(0, len(self.classes))])

    def predict(self, images: Any, top_k: int | None = None, *, batch_size: int = 32) -> list[list[Prediction]]:
        """Name the likeliest classes of each image.

        Args:
            images: One image, a list of them, or a batch as an array or a tensor.
            top_k: How many classes to give: by default one, or with several labels all above their `thresholds`.
            batch_size: How many go through the network at a time.

        Returns:
            A list for each image, also for a single one, with the likeliest class first.
        """
        self._require_classifier("predict")
        if top_k is not None:
            checks.integer("top_k", top_k, 1)
        elif not self.is_multilabel:
            top_k = 1
        else:
            self._require_thresholds()
        found = []
        for shares in self._in_batches(images, batch_size):
            names = self.names(shares.shape[1])
            rows = named(shares, top_k, self.thresholds)
            found += [[Prediction(names[label], share) for label, share in row] for row in rows]
        return found

    def colorize(
        self,
        photo: Any,
        hints: Sequence[Hint | tuple] | Image.Image | str | Path = (),
        *,
        image_size: int | None = None,
    ) -> Any:
        """Colour a photograph at its own size. The model must be a `Colorizer`.

        Args:
            photo: One image. Any colour that it has is ignored.
            hints: Each `(x, y, color)` or `(x, y, color, size)` in the photograph's pixels, or a transparent picture;
                or a file of either. If `photo` is a path, hints that name another file are left out.
            image_size: The side at which the network works; by default that of training.

        Returns:
            uint8 RGB: a tensor `(3, H, W)` for a tensor, an array `(H, W, 3)` for an array, and else a PIL image.
        """
        if not isinstance(self.model, Colorizer):
            raise InputError("colorize needs a colorizer's checkpoint, but this one is a classifier's; use predict")
        pixels = self._picture(photo, None)
        pixels = image_tensor(to_rgb(pixels) if is_deep(pixels) else pixels)
        if pixels.is_floating_point() and 0 <= pixels.min() <= pixels.max() <= 1:
            pixels = (pixels * 255).round().byte()
        marks = (read_layer(hints) or read_hints(hints)) if isinstance(hints, str | os.PathLike) else hints
        if isinstance(photo, str | os.PathLike):
            marks = _own_hints(marks, str(Path(photo).expanduser()))
        result = self.model.colorize(pixels, marks, image_size=image_size)
        if isinstance(photo, Tensor):
            return result
        array = result.permute(1, 2, 0).contiguous().numpy()
        return array if isinstance(photo, np.ndarray) else Image.fromarray(array)

    def export(self, path: str | Path, *, image_size: Sequence[int] | None = None) -> Path | str:
        """Write a `.onnx` or `.pt2` file that runs without lit_aug, once its results have been checked.

        It takes `image`, uint8 `(B, channels, H, W)` with any B, H and W, and gives `probabilities`. The class names
        are in its metadata, as JSON under `classes`, and with several labels so are the `thresholds`.

        Args:
            path: The file or its URL. One that exists is replaced only once the new one is complete.
            image_size: A fixed `(H, W)`, for a network that needs one and a pipeline that does not resize.

        Returns:
            The path of the file.
        """
        self._require_classifier("export")
        self._require_thresholds()
        self._require_images()
        with writing_to(path) as local:
            exporting.export(self, self._outputs.declared, local, image_size)
        return as_path(path)

    def names(self, count: int) -> list[str]:
        """The class names for `count` outputs. Outputs beyond the known classes get their numbers."""
        if len(self.classes) > count:
            raise InputError(f"there are {len(self.classes)} classes, but the network gives {count} probabilities")
        return [*self.classes, *map(str, range(len(self.classes), count))]

    def from_views(
        self,
        views: Tensor | Sequence[Tensor],
        model: nn.Module | None = None,
        as_logits: Callable[[Tensor, bool], Tensor] | None = None,
    ) -> Tensor:
        """The probabilities `(B, classes)` of a preprocessed batch, or their mean over several views of it."""
        model, count = self.model if model is None else model, len(self.classes) or None
        dtype = next((each.dtype for each in model.parameters() if each.is_floating_point()), torch.float32)
        shares = []
        for view in [views] if isinstance(views, Tensor) else views:
            logits = (as_logits or self._outputs.logits)(logits_in(model(view.to(dtype)), count), self.is_multilabel)
            shares.append(probabilities(logits, self.is_multilabel, count).float())
        return shares[0] if len(shares) == 1 else torch.stack(shares).mean(0)

    @torch.no_grad()
    def _in_batches(self, images: Any, batch_size: int) -> Iterator[Tensor]:
        given, size, channels = _listed(images), checks.integer("batch_size", batch_size, 1), self.channels
        self._require_images(images, *given)
        for start in range(0, len(given), size):
            shares = self._of_batch([self._read(each, channels) for each in given[start : start + size]])
            self._outputs.check()
            refuse_nan(int(shares.isnan().any(1).sum()))
            yield shares

    def _of_batch(self, pictures: list[Tensor]) -> Tensor:
        device = next(self.model.parameters(), torch.empty(0)).device
        try:
            batch, _ = collate(pictures, flat=True)
            # One key for all, so that random views do not depend on an image's place.
            views = self.transform(batch.to(device), seed=torch.zeros(len(pictures), dtype=torch.int64), roles={})
        except InputError:
            if len(pictures) == 1:
                raise
            return torch.cat([self._of_batch([each]) for each in pictures])  # their dtypes or final sizes differ
        return self.from_views(views)

    def _read(self, image: Any, channels: int) -> Tensor:
        picture = self._picture(image, self.load_size)
        if isinstance(picture, Image.Image) and (channels == 3 or not is_deep(picture)):
            picture = to_rgb(picture).convert("L") if channels == 1 else to_rgb(picture)
        pixels = image_tensor(picture)
        if channels == 3 and len(pixels) == 4 and pixels.dtype == torch.uint8 and pixels.ndim == 3:
            pixels = image_tensor(Image.fromarray(pixels.permute(1, 2, 0).numpy(force=True)))
        if len(pixels) not in (1, channels):
            raise InputError(f"the model takes images with {channels} channels, got one of shape {tuple(pixels.shape)}")
        if pixels.is_floating_point() and self.photographs:  # a pipeline's fills are on the scale of its input
            check_unit_range(pixels, "The predictor")
            pixels = (pixels.float().clamp(0, 1) * 255).round().byte()
        elif pixels.is_floating_point():
            self._check_range(pixels := pixels.float())
        return pixels.expand(channels, *pixels.shape[1:])

    def _picture(self, image: Any, load_size: int | None) -> Any:
        colours: dict[str, Any] = {"apply_profile": self.apply_profile, "value_range": self.value_range}
        if isinstance(image, str | os.PathLike | bytes):
            source = image if isinstance(image, bytes) else Path(image).expanduser()
            return read_with_size(source, load_size, **colours)[0]
        if isinstance(image, Image.Image):
            try:
                image = ImageOps.exif_transpose(image)
            except (OSError, SyntaxError) as error:  # Pillow reads a file only now
                raise DataError(f"{getattr(image, 'filename', '') or 'an image'} cannot be read: {error}") from error
            if self.photographs or self.value_range or not is_deep(image):
                image = to_rgb(image, **colours)
        elif not isinstance(image, Tensor | np.ndarray):
            return image_tensor(image)  # which says what it takes
        elif isinstance(self.value_range, tuple):
            image = _in_eight_bits(image_tensor(image), self.value_range)
        return image if load_size is None else loaded(image, None, load_size)

    def _check_range(self, pixels: Tensor) -> None:
        """A pipeline that begins by normalizing with statistics in 0..1 was made for such values."""
        first = next((each for each in self.transform.leaves() if each.rescales is not False), None)
        if isinstance(first, T.Normalize) and not first.any_range and 0 < min(first.mean) <= max(first.mean) < 1:
            check_unit_range(pixels, "The predictor")

    def _require_images(self, *given: Any) -> None:
        """A clip's frames would each get a prediction."""
        has_clips = "video" in (self.transform.roles or {}).values() or "Video" in map(kind_of, given)
        if has_clips or self.transform.item_roles:
            raise InputError(
                f"a Predictor takes single images, and not {'clips' if has_clips else 'the items of a PerItem'}. Use "
                "trainer.predict, or call predictor.transform on a batch and give the result to predictor.model"
            )

    def _require_thresholds(self) -> None:
        if self.thresholds is None and isinstance(self.model, Classifier) and self.model._thresholds.given == "f1":
            raise InputError(
                "thresholds is 'f1', but no validation had chosen them yet; use a later checkpoint, or assign the "
                "predictor's thresholds a number for each class"
            )

    def _require_classifier(self, name: str) -> None:
        if isinstance(self.model, Colorizer) or self.task == "colorization":
            raise InputError(f"{name} needs a classifier's checkpoint, but this one is a colorizer's; use colorize")


def _own_hints(hints: Any, photo: str) -> Any:
    """Of a table that may serve a whole album, the rows that `lit-aug colorize` gives this photograph."""
    if isinstance(hints, list) and all(isinstance(each, Hint) and isinstance(each.file, str | None) for each in hints):
        return hints_by_photo(hints, [photo], may_skip=True)[photo]
    return hints


def _in_eight_bits(pixels: Tensor, value_range: tuple[float, float]) -> Tensor:
    if pixels.dtype == torch.uint8:
        return pixels
    if pixels.is_floating_point() and value_range != (0, 1) and 0 <= pixels.min() <= pixels.max() <= 1:
        raise InputError(
            f"floats in 0..1 may be stored values, which value_range={value_range} applies to, or scaled already; "
            "pass the file, or uint8"
        )
    return torch.from_numpy(scaled(pixels.double().numpy(force=True), value_range))


def _listed(images: Any) -> Sequence[Any]:
    if isinstance(images, Tensor | np.ndarray):
        return list(images) if images.ndim > 3 or (images.ndim == 1 and not isinstance(images, Tensor)) else [images]
    return (
        [images]
        if isinstance(images, str | os.PathLike | bytes | Image.Image) or not hasattr(images, "__iter__")
        else list(images)
    )
