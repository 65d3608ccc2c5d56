"""Turns batches into rows of pictures, and rows into one sheet."""

import bisect
import colorsys
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

Rows = dict[str, list[Image.Image]]

_MAX_CHANNELS = 4
SMALLEST_CELL, _LARGEST_CELL, _BAND = 128, 256, 8
_CONTACT_CELL, _COLUMNS = 192, 6
_GAP, _FONT_SIZE, _SMALL_FONT_SIZE = 4, 13, 11
_GREY = (60, 60, 60)
_RANGE_SLACK = 0.1
_OUTLIERS = 0.5  # per cent at each end, when stretching
_MASK_OPACITY, _STRIPES = 0.55, 24
_MARK = (255, 230, 0)


def image_rows(title: str, images: Sequence[Tensor], is_unit: bool = False) -> Rows:
    """RGB and grey give one row; other channels a row each; complex ones a magnitude and a phase.

    Args:
        images: Each `(C, H, W)`.
        is_unit: Values are known to be meant for 0..1. Otherwise those far outside it are stretched into it.
    """
    channels, is_complex = len(images[0]), images[0].is_complex()
    if channels == 3 and not is_complex:
        views = {title: list(images)}
    else:
        names = [title] if channels == 1 else [f"{title}, channel {i}" for i in range(min(channels, _MAX_CHANNELS))]
        views = {name: [image[i : i + 1] for image in images] for i, name in enumerate(names)}
    rows: Rows = {}
    for name, view in views.items():
        if is_complex:
            rows[f"{name}, magnitude"] = [_picture(_stretched(image.abs())) for image in view]
            rows[f"{name}, phase"] = [_phase_picture(image[0].angle()) for image in view]
        else:
            as_is = is_unit or looks_unit(view)
            rows[name] = [_picture(image if as_is else _stretched(image)) for image in view]
    return rows


def looks_unit(images: Sequence[Tensor]) -> bool:
    """Whether real values lie about within 0..1, and use enough of it to be seen."""
    values = torch.cat([image.flatten() for image in images]).nan_to_num()
    return not values.is_complex() and bool(values.min() >= -_RANGE_SLACK and _RANGE_SLACK < values.max() <= 1.1)


def with_mask(picture: Image.Image, mask: Tensor, ignored: Collection[float] = ()) -> Image.Image:
    """A colour for each class over the picture in grey, and stripes for the `ignored` labels.

    `mask` is `(1, H, W)` of classes, or one channel a class.
    """
    classes = mask[0].round().long() if len(mask) == 1 else mask.argmax(0).where(mask.amax(0) > 0.5, -1) + 1
    values, index = classes.unique(return_inverse=True)
    # Steps of the golden ratio keep neighbouring classes apart in hue.
    palette = np.array([colorsys.hsv_to_rgb((value - 1) * 0.618034 % 1, 0.9, 255) for value in values.tolist()])
    grey = np.array(picture.convert("L").resize((classes.shape[1], classes.shape[0])))[..., None]
    opacity = _MASK_OPACITY * (classes != 0).numpy()[..., None]
    stripes = np.indices(classes.shape).sum(0) * _STRIPES // max(classes.shape) % 2 * 255
    colours = np.where(np.isin(classes.numpy(), list(ignored))[..., None], stripes[..., None], palette[index.numpy()])
    return Image.fromarray((opacity * colours + (1 - opacity) * grey).astype(np.uint8))


def with_marks(picture: Image.Image, boxes: Tensor, keypoints: Tensor) -> Image.Image:
    """xyxy boxes `(N, 4)` and keypoints `(N, 2)`, on a copy that is large enough for thin lines."""
    marked = _fitted(picture, _LARGEST_CELL)
    draw, scale = ImageDraw.Draw(marked), marked.width / picture.width
    for left, top, right, bottom in (boxes[boxes.isfinite().all(1)] * scale).tolist():
        if right > left and bottom > top:
            draw.rectangle((left, top, right, bottom), outline=_MARK, width=2)
    for point in (keypoints[keypoints.isfinite().all(1)] * scale).tolist():
        draw.circle(point, 4, _MARK, "black")
    return marked


def sheet(
    rows: Rows,
    captions: Sequence[str] = (),
    title: str = "",
    details: Sequence[Sequence[str]] = (),
    smallest: int = SMALLEST_CELL,
) -> Image.Image:
    """One column a sample, in bands of eight, with the rows' titles on the left.

    Args:
        captions: A heading for each column.
        details: For each column, the paragraphs between its heading and its pictures.
        smallest: The least side of a picture's cell.
    """
    side = min(max(pictures[0].size) for pictures in rows.values())
    cell = min(max(_LARGEST_CELL, smallest), side * -(-smallest // side))  # a whole zoom keeps small images crisp
    font, small = ImageFont.load_default(_FONT_SIZE), ImageFont.load_default(_SMALL_FONT_SIZE)
    left = int(max(font.getlength(part) for name in rows for part in name.split(", "))) + 4 * _GAP
    step, count = cell + _GAP, max(map(len, rows.values()))
    width = left + step * min(count, _BAND)
    texts: list[tuple[int, int, str, Any]] = []
    tiles: list[tuple[int, int, Image.Image]] = []

    def write(x: int, y: int, lines: Iterable[str], own: Any) -> int:
        for line in lines:
            texts.append((x, y, line, own))
            y += own.size + 2
        return y

    top = write(2 * _GAP, _GAP, _wrapped(title, font, width - 3 * _GAP), font)
    for start in range(0, count, _BAND):
        columns, ends = range(start, min(start + _BAND, count)), []
        for column in columns:
            x, y = left + (column - start) * step, top + 2 * _GAP
            y = write(x, y, _wrapped(captions[column] if captions else "", font, cell), font)
            for paragraph in details[column] if details else ():
                y = write(
                    x, y, _wrapped(paragraph.replace(" ", "  "), small, cell - _GAP, "   "), small
                )  # its spaces are thin
            ends.append(y)
        top = max(ends) + _GAP
        for name, pictures in rows.items():
            parts = name.split(", ")
            write(2 * _GAP, top + (cell - len(parts) * (_FONT_SIZE + 2)) // 2, parts, font)
            tiles += [(left + place * step, top, each) for place, each in enumerate(pictures[start : start + _BAND])]
            top += step
    page = Image.new("RGB", (width, top), "white")
    draw = ImageDraw.Draw(page)
    for x, y, line, own in texts:
        draw.text((x, y), line, "black" if own is font else _GREY, own)
    for x, y, picture in tiles:
        tile = _fitted(picture, cell)
        page.paste(tile, (x + (cell - tile.width) // 2, y + (cell - tile.height) // 2))
    return page


def contact_sheet(title: str, pictures: Sequence[Image.Image], captions: Sequence[Sequence[str]]) -> Image.Image:
    """Pictures in rows, each above the lines of its caption."""
    font, line = ImageFont.load_default(_FONT_SIZE), _FONT_SIZE + _GAP
    width, height = _CONTACT_CELL + 2 * _GAP, _CONTACT_CELL + line * max(map(len, captions), default=0) + 3 * _GAP
    page = Image.new("RGB", (width * _COLUMNS, 2 * line + height * -(-len(pictures) // _COLUMNS)), "white")
    draw = ImageDraw.Draw(page)
    draw.text((_GAP, line), title, "black", font, "lm")
    for place, (picture, caption) in enumerate(zip(pictures, captions, strict=True)):
        left, top = place % _COLUMNS * width, 2 * line + place // _COLUMNS * height
        tile = _fitted(picture, _CONTACT_CELL)
        page.paste(tile, (left + (width - tile.width) // 2, top + _CONTACT_CELL - tile.height))
        for row, text in enumerate(caption):
            while font.getlength(text) > _CONTACT_CELL:
                text = text[:-1]
            draw.text((left + width / 2, top + _CONTACT_CELL + _GAP + row * line), text, "black", font, "ma")
    return page


def _wrapped(text: str, font: Any, width: int, indent: str = "") -> Iterator[str]:
    """Lines that break after a space, else after a slash or a comma, else anywhere. Nothing is cut off."""
    start = ""
    while text:
        fits = bisect.bisect(range(2, len(text) + 1), width, key=lambda end: font.getlength(start + text[:end])) + 1
        if fits < len(text):
            fits = text.rfind(" ", 0, fits + 1) + 1 or max(text.rfind(each, 0, fits) for each in "/,") + 1 or fits
        yield start + text[:fits].rstrip()
        start, text = indent, text[fits:].lstrip()


def _fitted(picture: Image.Image, cell: int) -> Image.Image:
    scale = cell / max(picture.size)
    size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
    return picture.resize(size, Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.LANCZOS)


def _picture(image: Tensor) -> Image.Image:
    pixels = (image.nan_to_num().clamp(0, 1) * 255).round().byte().expand(3, -1, -1)
    return Image.fromarray(pixels.permute(1, 2, 0).contiguous().numpy())


def _stretched(image: Tensor) -> Tensor:
    values = image[image.isfinite()].numpy()
    for cut in (_OUTLIERS, 0) if values.size else ():  # a small spot on a flat ground is all outliers
        low, high = np.percentile(values, [cut, 100 - cut]).tolist()
        if high > low:
            return (image - low) / (high - low)
    return image


def _phase_picture(phase: Tensor) -> Image.Image:
    """On a wheel of colours, so that -π and π look alike."""
    return _picture(0.5 + 0.5 * (phase - torch.arange(3)[:, None, None] * (2 * torch.pi / 3)).cos())
