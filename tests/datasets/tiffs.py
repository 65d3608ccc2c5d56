"""A grid of TIFFs, and what each must look like according to tifffile and the format's specification."""

import io
import itertools
import struct

import numpy as np
import tifffile
from skimage.color import lab2xyz

HEIGHT, WIDTH = 21, 35  # neither whole tiles nor whole bytes
TYPES = [("u1", 1), ("u1", 2), ("u1", 4), ("u2", 12)] + [
    (name, 8 * int(name[1])) for name in ("u1", "u2", "u4", "i1", "i2", "i4", "f2", "f4", "f8")
]
COLOURS = {
    "miniswhite": 1,
    "minisblack": 1,
    "palette": 1,
    "rgb": 3,
    "separated": 4,
    "ycbcr": 3,
    "cielab": 3,
    "icclab": 3,
}
EXTRAS = [(), (0,), (1,), (2,), (0, 2), (2, 0), (0,) * 7]
LAYOUTS = {
    "planarconfig": ["contig", "separate"],
    "byteorder": "<>",
    "compression": [None, "zlib", "lzw", "packbits", "zstd", "lzma"],
    "predictor": [False, True],
    "tile": [None, (16, 16)],
    "bigtiff": [False, True],
    "orientation": range(1, 9),
}
UPRIGHT = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: a[::-1, ::-1],
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a, -1),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90,
}
# XYZ under D50 to linear sRGB, adapted by Bradford's method.
D50_TO_SRGB = np.array([[3.1339, -1.6169, -0.4906], [-0.9788, 1.9161, 0.0335], [0.0719, -0.2290, 1.4052]])


def kinds():
    """Every (photometric, dtype, bits, extra bands) that has a meaning."""
    for photometric, (dtype, bits), extras in itertools.product(COLOURS, TYPES, EXTRAS):
        depths = {"palette": (2, 4, 8, 16), "ycbcr": (8,), "cielab": (8, 16), "icclab": (8, 16)}.get(photometric)
        if depths and (dtype[0] != "u" or bits not in depths or extras):
            continue
        if bits == 1 and (extras or COLOURS[photometric] > 1):
            continue  # tifffile does not write these
        yield photometric, dtype, bits, extras


def full_range(dtype, bits):
    return (0, 1) if dtype[0] == "f" else (0, 2**bits - 1) if dtype[0] == "u" else (-(2**bits) // 2, 2**bits // 2 - 1)


def make(photometric, dtype, bits, extras, orientation=1, predictor=False, **layout):
    """The file's bytes, and its upright `(H, W, 3)` picture in 0..255."""
    random, bands = np.random.default_rng(0), COLOURS[photometric]
    shares = random.random((HEIGHT, WIDTH, bands + len(extras)))
    if 1 in extras:
        shares[..., :bands] *= shares[..., [bands + extras.index(1)]]
    low, high = full_range(dtype, bits)
    samples = low + shares * (high - low)
    if photometric.endswith("lab"):  # mild colours, which sRGB can show
        ab = (shares[..., 1:] - 0.5) * 30 * 2 ** (bits - 8) + (2 ** (bits - 1) if photometric == "icclab" else 0)
        samples = np.dstack([(0.4 + 0.4 * shares[..., 0]) * high, ab.round() % 2**bits])
    samples = (samples if dtype[0] == "f" else samples.round()).astype(bool if bits == 1 else dtype)
    if samples.shape[2] == 1:
        samples, layout["planarconfig"] = samples[..., 0], None
    elif layout.get("planarconfig") == "separate":
        samples = np.moveaxis(samples, 2, 0)
    palette = random.integers(65536, size=(3, max(2**bits, 256)), dtype="u2") if photometric == "palette" else None
    is_packed = bits in (2, 4, 12)
    file = io.BytesIO()
    tifffile.imwrite(
        file,
        samples.byteswap() if bits == 12 and layout.get("byteorder") == ">" else samples,  # it swaps before it packs
        photometric=photometric,
        extrasamples=extras or None,
        colormap=palette,
        bitspersample=bits if is_packed else None,
        predictor=predictor and bits >= 8 and not is_packed and layout.get("compression") is not None,
        subsampling=(1, 1) if photometric == "ycbcr" else None,
        rowsperstrip=8,
        extratags=[(274, "H", 1, orientation)],
        **layout | ({"compression": None} if is_packed else {}),
    )
    stored = np.atleast_3d(tifffile.imread(io.BytesIO(file.getvalue())))
    assert np.array_equal(stored, np.atleast_3d(samples))
    stored = np.moveaxis(stored, 0, 2) if layout.get("planarconfig") == "separate" else stored
    return file.getvalue(), UPRIGHT[orientation](255 * shown(stored, photometric, dtype, bits, extras, palette))


def shown(stored, photometric, dtype, bits, extras, palette):
    low, high = full_range(dtype, bits)
    shares, bands = (stored.astype(float) - low) / (high - low), COLOURS[photometric]
    alpha = next((shares[..., [bands + place]] for place, kind in enumerate(extras) if kind), 1)
    colour = (shares[..., :bands] / (np.maximum(alpha, 1e-9) if 1 in extras else 1)).clip(0, 1)
    if photometric == "miniswhite":
        colour = 1 - colour
    elif photometric == "palette":
        colour = palette.T[stored[..., 0].astype(int)] / 65535
    elif photometric == "separated":
        colour = (1 - colour[..., :3]) * (1 - colour[..., 3:])
    elif photometric == "ycbcr":
        colour = (colour - [0, 128 / 255, 128 / 255]) @ [[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]]
    elif photometric.endswith("lab"):
        ab = (
            stored[..., 1:].astype(dtype.replace("u", "i"))
            if photometric == "cielab"
            else stored[..., 1:] - 2.0**bits / 2
        )
        xyz = lab2xyz(np.dstack([100 * colour[..., 0], ab / 2 ** (bits - 8)]), "D50")
        colour = 1.055 * (xyz @ D50_TO_SRGB.T) ** (1 / 2.4) - 0.055
    return np.broadcast_to(colour.clip(0, 1) * alpha + 1 - alpha, (HEIGHT, WIDTH, 3))


def with_tag(content, name, value):
    """A copy in which a SHORT tag has another value."""
    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        place, order = tiff.pages.first.tags[name].valueoffset, tiff.byteorder
    return content[:place] + struct.pack(f"{order}H", value) + content[place + 2 :]
