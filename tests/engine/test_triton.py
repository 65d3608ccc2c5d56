"""The Triton kernels against torch: on a GPU, or else under the interpreter, with every address checked."""

import random

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map

import lit_aug.transforms as T
from lit_aug.cli.subcommands.doctor.recipes import RECIPES
from lit_aug.datasets.images.collate import collate
from lit_aug.engine import Recolor
from tests.cli import runs
from tests.engine.random_steps import any_step, exact_step, volume_step
from tests.stored.test_release import check_case

pytest.importorskip("triton")

NORMALIZE = T.Normalize(0.5, 1)


@pytest.fixture
def agree(triton_device):
    def check(steps, batch, tolerance=1 / 255, seed=1, **options):
        on_device = tree_map(lambda item: item.to(triton_device), batch)
        result = T.Compose(steps, backend="triton", **options)(on_device, seed=seed)
        expected = T.Compose(steps, backend="torch", **options)(batch, seed=seed)
        torch.testing.assert_close(
            result,
            expected,
            atol=tolerance,
            rtol=0,
            check_device=False,
            equal_nan=True,
            msg=lambda text: f"{text}\n{steps}",
        )
        return result

    return check


@pytest.fixture
def small(photos):
    return photos[:3, :, ::3, ::3]


def mixed(images, sizes):
    samples = [image[:, :height, :width] for image, (height, width) in zip(images, sizes, strict=True)]
    return collate([{"image": each, "mask": each[0].long() - 99} for each in samples], flat=True)[0]


def test_the_interpreter_notices_an_address_out_of_bounds(triton_device, small, monkeypatch):
    if triton_device != "cpu":
        pytest.skip("is about the interpreter")
    empty = torch.empty
    monkeypatch.setattr(torch, "empty", lambda shape, **options: empty((shape[0] - 1, *shape[1:]), **options))
    with pytest.raises(Exception, match="out of bounds"):
        T.Compose([NORMALIZE], backend="triton")(small)


@pytest.mark.parametrize("name", ["imagenet-v2", "bicubic-randaug", "masks", "mixed-sizes", "volume"])
def test_the_same_seed_gives_the_releases_pixels(name, triton_device):
    check_case(name, "triton", triton_device)


@pytest.mark.parametrize("name", RECIPES)
def test_recipes_on_mixed_sizes(name, agree, photos):
    batch = mixed(photos[:3], [(40, 30), (11, 19), (23, 9)])
    agree(RECIPES[name].transforms(12), batch if RECIPES[name].has_mask else (batch["image"], torch.arange(3)))


@pytest.mark.parametrize("seed", range(8))
def test_random_pipelines_on_mixed_sizes_with_masks(seed, agree, small):
    rng, batch = random.Random(seed), mixed(small, [(14, 19), (9, 12), (5, 19)])
    agree([exact_step(rng), exact_step(rng), T.CenterCrop(15)], batch, 0)
    agree([any_step(rng), any_step(rng), T.RandomResizedCrop((9, 14))], batch)


@pytest.mark.parametrize("seed", range(4))
def test_random_volumes_with_masks(seed, agree):
    rng, volumes = random.Random(seed), torch.randint(-99, 99, (2, 1, 5, 6, 7), dtype=torch.int16)
    steps = [volume_step(rng), T.RandomRotation(20, fill=-50, mask_fill=3), T.CenterCrop(6), T.GaussianBlur(3)]
    agree([*steps, T.RandomErasing(1, value="random"), T.CutMix()], {"image": volumes, "mask": volumes[:, 0] % 5}, 0.01)


@pytest.mark.parametrize(
    "name", sorted({name.strip("+-=") for name in T.OP_NAMES} - {"BShearX", "BShearY", "BTranslateX", "BTranslateY"})
)
def test_every_policy_op(name, agree, small):
    agree([T.NamedOp(name)], torch.cat([small[:1], small[:1] // 3 + 40, small[:1] * 0 + 77]))


def test_statistics_and_hints_over_several_blocks(agree, photos):
    agree([T.ColorJitter(contrast=0.5), T.RandomAutocontrast(1)], photos[:1])
    agree([T.RandomEqualize(1), T.ColorHints((9, 20), (1, 13))], photos[:1])


@pytest.mark.parametrize("channels", [1, 2, 4, 7])
def test_any_number_of_channels(channels, agree):
    images, values = (
        torch.randint(256, (2, channels, 9, 11), dtype=torch.uint8),
        [9.0 + 20 * n for n in range(channels)],
    )
    steps = [T.RandomRotation(30, fill=values), T.ColorJitter(0.4, 0.4), T.RandomAutocontrast(1), T.GaussianNoise()]
    agree([*steps, T.RandomErasing(1, value=values), T.Normalize([each / 255 for each in values], 1)], images)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize(
    "steps",
    [[], [T.RandomRotation(20), T.ColorJitter(contrast=0.3)], [T.ColorHints(patch_size=3)]],
    ids=["none", "warp", "hints"],
)
def test_half_precision_and_channels_last_come_straight_from_the_kernels(dtype, steps, agree, small, triton_device):
    from tests.engine.interpreter import TorchOps

    steps, images = [T.ToDtype(dtype, scale=True), *steps], small[:2].contiguous(memory_format=torch.channels_last)
    agree(steps, images, 1 / 128, channels_last=True)
    images = images.to(triton_device)
    with TorchOps() as ops:
        result = T.Compose(steps, backend="triton", channels_last=True)(images)
    assert not ops.on_pictures()
    for part in result if isinstance(result, tuple) else [result]:
        assert part.dtype == dtype
        assert part.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.uint16, torch.int64, torch.float16, torch.float64])
def test_masks_of_any_dtype_keep_their_bits(dtype, agree, small):
    batch = {"image": small[:2, :1], "mask": (small[:2, :2] % 7).to(dtype)}
    agree([T.RandomQuarterTurn(), T.Resize((9, 12)), T.RandomRotation(40, mask_fill=1), T.CutMix()], batch)


def test_whole_pixel_moves_carry_values_that_are_not_finite(agree):
    images = torch.rand(3, 1, 7, 9)
    images[:, 0, 0, 0], images[:, 0, 4, 8] = torch.nan, torch.inf
    agree([T.RandomQuarterTurn(), T.Pad(2), T.CenterCrop(12)], images, 0)


def test_a_users_colour_matrix_and_a_paired_image(agree, small):
    class Swap(T.Transform):
        def describe(self, draw, frame):
            return Recolor(np.eye(3)[::-1], draw.uniform(0, 0.1, (3,)), mean_matrix=np.tri(3) / -9)

    steps = [T.RandomRotation(20, fill=99), Swap(), T.MixUp(), T.InputAndTarget(), T.RandomGamma()]
    agree(steps, {"image": small, "depth": small[:, :1] / 9}, roles={"depth": "paired"})


def test_a_few_steps_of_a_fit(triton_device):
    from tests.engine.interpreter import TorchOps

    options = ["--data.backend=triton", "--data.batch_size=2", "--trainer.max_steps=2", "--trainer.limit_val_batches=0"]
    with TorchOps() as ops:
        runs.lit_aug(
            "fit", "--config", "classification", *runs.TINY, *options, f"--trainer.accelerator={triton_device}"
        )
    assert "convolution.default" in ops.on_pictures()
    assert not {"grid_sampler_2d.default", "baddbmm_.default"} & set(ops.on_pictures())
    # The checkpoint is not tied to the back end.
    runs.lit_aug("predict", "--ckpt_path", "last", *runs.QUIET, "--trainer.limit_predict_batches=1")
    assert len(runs.csv_rows()) == 2
