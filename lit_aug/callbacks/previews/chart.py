"""Draws a few curves, without a plotting library."""

import colorsys
import math
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Curve = Mapping[float, float]

_LEFT, _RIGHT, _TOP, _HEIGHT, _LINE = 130, 1100, 90, 640, 34  # twice the final size, for smooth lines
_COLOURS = ((0, 114, 178), (213, 94, 0), (0, 158, 115), (204, 121, 167), (230, 159, 0), (86, 180, 233))
_LONGEST_NAME = 48
_MOST_DOTS = 30


def line_chart(
    title: str, curves: Mapping[str, Sequence[Curve]], x: str, ticks: Mapping[str, float] | None = None
) -> Image.Image:
    """Each name's curves are drawn faintly, and their mean boldly as far as all of them go.

    Args:
        x: What the horizontal axis shows.
        ticks: Its labels and their positions; by default whole numbers.
    """
    font, bottom = ImageFont.load_default(26), _TOP + max(_HEIGHT, _LINE * len(curves))
    names = [name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..." for name in curves]
    names = [" ".join(name.split()) for name in names]
    width = _RIGHT + 90 + int(max(map(font.getlength, names), default=0))
    page = Image.new("RGB", (width, bottom + 110), "white")
    draw = ImageDraw.Draw(page)
    points = [point for own in curves.values() for curve in own for point in curve.items()]
    places = [place for place, _ in points] or [0]
    levels = _round_steps([value for _, value in points if math.isfinite(value)] or [0])
    if ticks is None:
        ticks = {f"{each:g}": each for each in _round_steps(places, 1) if min(places) <= each <= max(places)}

    def at(place: float, value: float) -> tuple[float, float]:
        column = np.interp(place, (min(places), max(places) + 1e-9), (_LEFT + 30, _RIGHT - 30))
        return float(column), float(np.interp(value, (levels[0], levels[-1]), (bottom, _TOP)))

    def trace(curve: Curve, colour: tuple[int, ...], thickness: int) -> None:
        known = [at(place, value) for place, value in sorted(curve.items()) if not math.isnan(value)]
        if len(known) > 1:
            draw.line(known, colour, thickness, "curve")
        for point in known if len(known) <= _MOST_DOTS else ():
            draw.circle(point, thickness + 2, colour)

    for level in levels:
        row = at(0, level)[1]
        draw.line((_LEFT, row, _RIGHT, row), "#dddddd", 2)
        draw.text((_LEFT - 14, row), f"{level:.5g}", "black", font, "rm")
    for label, place in ticks.items():
        draw.text((at(place, 0)[0], bottom + 14), label, "black", font, "ma")
    draw.text(((_LEFT + _RIGHT) / 2, bottom + 56), x, "black", font, "ma")
    draw.text((20, 20), " ".join(title.split()), "black", ImageFont.load_default(30), "la")
    for number, own in enumerate(curves.values()):
        for curve in own if len(own) > 1 else ():
            trace(curve, tuple(255 - (255 - each) * 2 // 5 for each in _colour(number)), 2)
    for number, (name, own) in enumerate(zip(names, curves.values(), strict=True)):
        shared = set(own[0]).intersection(*own)
        trace({place: sum(curve[place] for curve in own) / len(own) for place in shared}, _colour(number), 5)
        row = _TOP + _LINE * number
        draw.line((_RIGHT + 20, row, _RIGHT + 56, row), _colour(number), 8)
        draw.text((_RIGHT + 68, row), name, "black", font, "lm")
    return page.reduce(2)


def side_by_side(charts: Sequence[Image.Image]) -> Image.Image:
    """Two in a row."""
    width, height = (max(sides) for sides in zip(*(each.size for each in charts), strict=True))
    page = Image.new("RGB", (width * min(2, len(charts)), height * math.ceil(len(charts) / 2)), "white")
    for place, chart in enumerate(charts):
        page.paste(chart, (place % 2 * width, place // 2 * height))
    return page


def titled(title: str, picture: Image.Image) -> Image.Image:
    """The picture below a line of text."""
    font, top = ImageFont.load_default(15), 32
    page = Image.new("RGB", (max(picture.width, int(font.getlength(title)) + 16), picture.height + top), "white")
    page.paste(picture, (0, top))
    ImageDraw.Draw(page).text((8, top / 2), title, "black", font, "lm")
    return page


def _round_steps(values: Sequence[float], smallest: float = 0) -> list[float]:
    """About six round numbers that span the values."""
    low, high = min(values), max(values)
    rough = (max(high - low, abs(high) * 1e-3) or 1) / 6
    unit = 10.0 ** math.floor(math.log10(rough))
    step = max(smallest, next(unit * each for each in (1, 2, 5, 10) if unit * each >= rough))
    first = math.floor(low / step)
    return [each * step for each in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _colour(number: int) -> tuple[int, ...]:
    if number < len(_COLOURS):
        return _COLOURS[number]
    # Steps of the golden ratio keep neighbours apart in hue.
    return tuple(round(each) for each in colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.9, 150))
