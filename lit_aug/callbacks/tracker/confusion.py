"""Draws a confusion matrix."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

_CELL, _SIDE = 44, 1400  # in pixels, at most
_FONT_SIZE, _GAP, _LONGEST_NAME = 13, 8, 24
_INK = np.array([8, 69, 148])


def draw_confusion(counts: NDArray, names: Sequence[str] | None) -> Image.Image:
    """True classes down, predicted ones across, shaded by the row's share. Text is left out where it cannot fit."""
    classes = len(counts)
    cell = max(1, min(_CELL, _SIDE // classes))
    font = ImageFont.load_default(_FONT_SIZE)
    labels = [str(names[i])[:_LONGEST_NAME] if names and i < len(names) else str(i) for i in range(classes)]
    labels = labels if cell >= _FONT_SIZE else []
    margin = _FONT_SIZE + 3 * _GAP + int(max(map(font.getlength, labels), default=0))
    side = classes * cell

    picture = Image.new("RGB", (margin + side + _GAP, margin + side + _GAP), "white")
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    shades = (250 + shares[..., None] * (_INK - 250)).astype(np.uint8)
    picture.paste(Image.fromarray(shades).resize((side, side), Image.Resampling.NEAREST), (margin, margin))

    def names_strip(x: int, anchor: str) -> Image.Image:
        strip = Image.new("RGB", (margin, side), "white")
        for row, label in enumerate(labels):
            ImageDraw.Draw(strip).text((x, (row + 0.5) * cell), label, "black", font, anchor)
        return strip

    picture.paste(names_strip(margin - _GAP, "rm"), (0, margin))
    picture.paste(names_strip(_GAP, "lm").rotate(90, expand=True), (margin, 0))
    picture.paste(_title("predicted", side, font), (margin, 0))
    picture.paste(_title("true", side, font).rotate(90, expand=True), (0, margin))

    draw, small = ImageDraw.Draw(picture), ImageFont.load_default(min(_FONT_SIZE, max(9, cell // 3)))
    if labels and small.getlength(str(counts.max())) <= cell:
        for row, column in np.argwhere(counts):
            centre = margin + (column + 0.5) * cell, margin + (row + 0.5) * cell
            draw.text(centre, str(counts[row, column]), "white" if shares[row, column] > 0.5 else "black", small, "mm")
    return picture


def _title(text: str, width: int, font: ImageFont.FreeTypeFont | ImageFont.ImageFont) -> Image.Image:
    strip = Image.new("RGB", (width, _FONT_SIZE + _GAP), "white")
    ImageDraw.Draw(strip).text((width / 2, strip.height / 2), text, "gray", font, "mm")
    return strip
