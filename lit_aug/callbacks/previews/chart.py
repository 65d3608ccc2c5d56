"""Draws a few curves, without a plotting library."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_SIZE, _LEFT, _RIGHT, _TOP, _BOTTOM = (1440, 840), 110, 1100, 70, 730  # twice the final size, for smooth lines
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


def line_chart(curves: Mapping[str, Sequence[float]], places: Mapping[str, float], x: str, y: str) -> Image.Image:
    """`places` has each point's label and position on the axis `x`. Each curve is named beside the chart."""
    page, font = Image.new("RGB", _SIZE, "white"), ImageFont.load_default(26)
    draw, finite = ImageDraw.Draw(page), [each for values in curves.values() for each in values if math.isfinite(each)]
    low, high = math.floor(min(finite, default=0)), math.floor(max(finite, default=0)) + 1
    positions = list(places.values())
    columns = np.interp(positions, (min(positions), max(positions) + 1e-9), (_LEFT + 30, _RIGHT - 30))

    def row_of(value: float) -> float:
        return float(np.interp(np.nan_to_num(value), (low, high), (_BOTTOM, _TOP)))

    for level in range(low, high + 1, math.ceil((high - low) / 8)):
        draw.line((_LEFT, row_of(level), _RIGHT, row_of(level)), "#dddddd", 2)
        draw.text((_LEFT - 14, row_of(level)), str(level), "black", font, "rm")
    for label, column in zip(places, columns, strict=True):
        draw.text((column, _BOTTOM + 14), label, "black", font, "ma")
    draw.text(((_LEFT + _RIGHT) / 2, _BOTTOM + 56), x, "black", font, "ma")
    draw.text((20, 14), y, "black", font, "la")
    free = 0.0  # the highest place that is left for a name
    for (name, values), colour in zip(sorted(curves.items(), key=lambda each: -each[1][-1]), itertools.cycle(_COLOURS)):
        points = list(zip(columns.tolist(), map(row_of, values), strict=True))
        draw.line(points, colour, 5)
        for point in points:
            draw.circle(point, 8, colour)
        draw.text((_RIGHT + 10, free := max(free + 32, points[-1][1])), name, colour, font, "lm")
    return page.reduce(2)
