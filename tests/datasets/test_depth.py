"""Deep, signed and float files: one scale for a set, or an error that asks for `value_range`."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import skimage.data
import tifffile
import torch
from PIL import Image

import lit_aug
from lit_aug import ClassificationDataModule, ColorizationDataModule, DataError, InputError
from lit_aug.checkpoint import read_checkpoint
from lit_aug.checkpoint.record import Record
from lit_aug.datasets import read_image
from tests.cli import runs

pytestmark = pytest.mark.filterwarnings("error:::lit_aug.datasets")

RAMP = np.linspace(0, 1, 4096).reshape(64, 64)
TWELVE_BITS = (4095 * RAMP).round().astype("u2")
FORMAT_1 = Path(__file__).parents[1] / "stored/format_1"


def saved(samples, name="a.tif", **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".tif"):
        tifffile.imwrite(name, samples, photometric="rgb" if samples.ndim == 3 else "minisblack", **options)
    elif name.endswith(".pnm"):
        white = 2 ** options.get("bitspersample", 16) - 1
        head = f"P{5 + (samples.ndim == 3)} {samples.shape[1]} {len(samples)} {white}\n"
        Path(name).write_bytes(head.encode() + samples.astype(">u2").tobytes())
    else:
        encode = imagecodecs.png_encode if name.endswith(".png") else imagecodecs.jpeg2k_encode
        Path(name).write_bytes(encode(samples, **options))
    return name


def read(name, value_range=None):
    return read_image(name, value_range=value_range).permute(1, 2, 0).numpy().astype(int)


def with_hot_pixel(samples, value):
    samples = samples.copy()
    samples[0, 0] = value
    return samples


def scans(root="scans"):
    for number in range(8):
        saved((RAMP * 2000 - 1000 + 50 * number).astype("i2"), f"{root}/{'ab'[number % 2]}/{number}.tif")
    return root


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (TWELVE_BITS, "would keep 17 of its 4,096 levels"),
        (TWELVE_BITS * 4, "would keep"),
        (TWELVE_BITS // 16, "would keep"),
        (TWELVE_BITS + 29_000, "would keep"),  # a thermal camera's
        (with_hot_pixel(TWELVE_BITS, 65535), "would keep"),
        (with_hot_pixel(TWELVE_BITS.astype("i2") - 1024, -32768), "would keep"),
        (RAMP / 20, "would keep"),
        (TWELVE_BITS.astype("i4") - 1024, "outside 0..65535"),
        (TWELVE_BITS.astype("u4") * 4096, "outside 0..65535"),
        (with_hot_pixel(RAMP, 1.3), "outside 0..1"),
        (2 * RAMP - 1, "outside 0..1"),
        (255 * RAMP, "outside 0..1"),
        (with_hot_pixel(RAMP, np.nan), "NaN"),
        (with_hot_pixel(RAMP, np.inf), "infinity"),
    ],
)
def test_a_file_that_would_lose_its_levels_asks_for_a_range(samples, cause):
    with pytest.raises(DataError, match=f"a.tif cannot be read: .*{cause}.*value_range="):
        read(saved(samples))
    black, white = samples[1, 0].item(), samples[-2, 0].item()
    expected = np.nan_to_num((samples.astype(float) - black) / (white - black)).clip(0, 1) * 255
    assert np.abs(read("a.tif", (black, white)) - expected[..., None]).max() <= 0.51


@pytest.mark.parametrize("suffix", ["tif", "png", "jp2", "pnm"])
@pytest.mark.parametrize("samples", [TWELVE_BITS, np.dstack([TWELVE_BITS, TWELVE_BITS.T, 4095 - TWELVE_BITS])])
def test_every_format_has_the_same_scale(suffix, samples):
    expected, name = np.atleast_3d(samples / 4095 * 255), saved(samples, f"a.{suffix}")
    with pytest.raises(DataError, match="value_range="):
        read(name)
    assert np.abs(read(name, (0, 4095)) - expected).max() <= 0.51
    assert np.abs(read(name, "dtype") - expected / 16).max() <= 1
    if suffix != "png":  # the others can declare their depth
        saved(samples, name, bitspersample=12)
        assert np.abs(read(name) - expected).max() <= 0.51
        assert np.abs(read(name, (0, 8190)) - expected / 2).max() <= 0.51


def test_a_plain_pgm_has_its_stored_values():
    Path("a.pgm").write_text("P2 3 1 1000\n0 # black\n200 1000\n")
    assert read("a.pgm")[0, :, 0].tolist() == [0, 51, 255]
    assert read("a.pgm", (0, 200))[0, :, 0].tolist() == [0, 255, 255]


@pytest.mark.parametrize("suffix", ["tif", "png", "jp2", "pnm"])
@pytest.mark.parametrize("exposure", [1, 0.4])
def test_a_sixteen_bit_photograph_just_works(suffix, exposure):
    photo = skimage.data.coffee()[::4, ::4]
    samples = ((photo + np.random.default_rng(0).random(photo.shape)) * 256 * exposure).astype("u2")
    assert np.array_equal(read(saved(samples, f"a.{suffix}")), samples >> 8)


@pytest.mark.parametrize(
    ("dtype", "values", "levels"),
    [
        ("i1", [-128, 0, 127], [0, 128, 255]),
        ("i2", [0, 0], [128, 128]),
        ("i4", [0, 257, 65535], [0, 1, 255]),
        ("f2", [0.2, 0.4], [51, 102]),
        ("f4", [-0.03, 0.4, 1.05], [0, 102, 255]),
    ],
)
def test_the_type_gives_the_default_scale(dtype, values, levels):
    assert read(saved(np.array([values], dtype)))[0, :, 0].tolist() == levels


def test_a_range_leaves_eight_bits_and_alpha_alone():
    assert read(saved(np.array([[7, 200]], "u1")), (0, 4095))[0, :, 0].tolist() == [7, 200]
    samples = np.array([[(819, 65535), (0, 13107)]], "u2")
    assert read(saved(samples, "a.png"), (0, 4095))[0, :, 0].tolist() == [51, 204]


@pytest.mark.parametrize("value_range", [(1, 1), (2, 1), (0, np.inf), 4095, (0, 1, 2), "auto"])
def test_what_is_no_range_is_refused(value_range):
    with pytest.raises(InputError, match="value_range must be"):
        ClassificationDataModule(value_range=value_range)


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("cache", [None, "memory", "cache"])
def test_batches_and_caches_follow_the_range(cache):
    options = {"eval_transform": [], "cache": cache, "num_workers": 0, "on_error": "skip"}
    data = ClassificationDataModule(scans(), val_fraction=0.25, **options)
    with pytest.raises(DataError, match="none of the 2 val files.*value_range="):
        data.source("val")
    for value_range in ((-1000, 1000), (0, 500), (-1000, 1000)):
        data.value_range = value_range
        expected = read_image(data.source("val").path(0), value_range=value_range)
        assert torch.equal(next(data.raw_batches("val", 0)).contents[0][0], expected)


def test_a_checkpoint_keeps_its_range(capsys):
    options = f"--data.root={scans()}", "--data.value_range=[-1000, 1000]", "--trainer.max_epochs=1"
    runs.lit_aug("fit", "--config", "classification", *runs.TINY, *options)
    runs.lit_aug("fit", "--ckpt_path", "last", "--trainer.max_epochs=2")
    path, scan = max(Path().rglob("last.ckpt")), "scans/a/0.tif"
    assert tuple(ClassificationDataModule.load_from_checkpoint(path).value_range) == (-1000, 1000)
    predictor = lit_aug.load(path)
    expected = predictor.probabilities(read_image(scan, value_range=(-1000, 1000)))
    for form in (scan, Path(scan).read_bytes(), Image.open(scan), tifffile.imread(scan), tifffile.imread(scan) * 1.0):
        torch.testing.assert_close(predictor.probabilities(form), expected, atol=2e-3, rtol=0)
    with pytest.raises(InputError, match="or scaled already"):
        predictor.probabilities(RAMP)
    assert lit_aug.load(path, value_range=(0, 9)).value_range == (0, 9)
    runs.lit_aug("predict", "--ckpt_path", path, scan, *runs.QUIET)
    assert len(runs.csv_rows()) == 1
    runs.lit_aug("inspect", "scans", "--value_range=[-1000, 1000]")
    assert "8 readable images" in capsys.readouterr().out


def test_a_checkpoint_of_format_1_reads_as_it_did():
    data = ColorizationDataModule.load_from_checkpoint(FORMAT_1 / "colorizer.ckpt")
    assert (data.apply_profile, data.value_range) == (False, "dtype")
    data.take_record(Record.of(read_checkpoint(FORMAT_1 / "colorizer.ckpt")).for_new_fit(False))
    assert data.value_range is None
    for folder, options in {"dark": [], "full": ["--value_range=[0, 4095]"]}.items():
        runs.lit_aug(
            "colorize", "--ckpt_path", FORMAT_1 / "colorizer.ckpt", saved(TWELVE_BITS), "--output", folder, *options
        )
    dark, full = (np.asarray(Image.open(f"{each}/a.png").convert("L")).mean() for each in ("dark", "full"))
    assert (dark, full) == pytest.approx((8, 127), abs=8)
