"""What the torch back end asks of a device, counted on meta, and that its shortcuts leave results alone."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import lit_aug.transforms as T
from experiments.device_ops import DeviceOps, device_ops
from experiments.workloads import COSTED, WORKLOADS
from lit_aug.cli.subcommands.doctor.recipes import RECIPES

# All ops; those on pixels, the rest being small ones that make taps; then peak memory and bytes written per output.
LIMITS = {
    "small-crop": (22, 6, 2.2, 3.7),
    "small-randaug": (204, 86, 3.0, 20.7),
    "crop-jitter": (126, 74, 6.1, 43.9),
    "crop-affine": (44, 22, 3.0, 19.4),
    "crop-randaug": (253, 66, 3.5, 23.1),
    "lab-hints": (56, 29, 2.3, 11.2),
    "volume": (19, 7, 4.1, 6.8),
}


def meta_batch(name, count=None):
    workload = WORKLOADS[name]
    shape = (1, *[workload.side] * 3) if workload.is_volume else (3, workload.side, workload.side)
    dtype = torch.float32 if workload.is_volume else torch.uint8
    return torch.empty(count or workload.count, *shape, dtype=dtype, device="meta")


def costs(transforms, batch):
    with DeviceOps() as ops:
        output = sum(each.nbytes for each in tree_leaves(T.Compose(transforms)(batch, seed=0)))
    return ops.names, ops.peak_bytes / output, [size / output for size in ops.on_pixels(output)]


@pytest.mark.parametrize("name", COSTED)
def test_workloads_stay_within_their_costs(name):
    names, peak, written = costs(WORKLOADS[name].transforms, meta_batch(name))
    most_ops, most_on_pixels, highest_peak, most_written = LIMITS[name]
    assert len(names) <= most_ops
    assert peak <= highest_peak
    assert len(written) <= most_on_pixels
    assert sum(written) <= most_written
    assert not any("conv" in each for each in names)  # TF32 would round it, and is on by default


def test_crop_affine_needs_few_device_ops_at_any_batch_size():
    pipeline = T.Compose(WORKLOADS["crop-affine"].transforms)
    few, many = (device_ops(pipeline, meta_batch("crop-affine", count), seed=0) for count in (32, 256))
    assert few == many


def test_crop_affine_needs_little_device_memory():
    _, peak, _ = costs(WORKLOADS["crop-affine"].transforms, meta_batch("crop-affine"))
    assert 1 < peak <= 3


@pytest.mark.parametrize("name", RECIPES)
def test_taps_are_made_on_the_device(name):
    """So what is sent for a sample is little, whatever the size of its picture."""
    sent = []

    class Uploads(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            if func is torch.ops.aten._to_copy.default and args[0].is_cpu and result.is_meta:
                sent.append(result.nbytes)
            return result

    batch = RECIPES[name].batch(meta_batch("crop-affine", 256))
    with Uploads():
        T.Compose(RECIPES[name].transforms())(batch, seed=0)
    assert 0 < sum(sent) / 256 < 1500


def test_volumes_with_bounds_and_fill_need_little_more_than_their_coordinates():
    steps = [T.RandomAffine(17, fill=-1000), T.RandomRotation(10, fill=-1000)]
    _, peak, _ = costs(steps, meta_batch("volume"))
    assert peak <= 4.1


@pytest.mark.parametrize("shape", [(6, 2, 21, 30), (6, 2, 9, 12, 15)])
@pytest.mark.parametrize("first", [T.Identity(), T.RandomHorizontalFlip(), T.RandomCrop(8), T.Resize(11)], ids=repr)
def test_a_fill_of_zero_gives_what_any_other_fill_gives(shape, first):
    images = torch.rand(shape, dtype=torch.float64)

    def moved(images, fill):
        warp = T.RandomAffine(30, scale=(0.6, 1.4), fill=fill)
        return T.Compose([first, warp], backend="torch")(images, seed=0)

    torch.testing.assert_close(moved(images, 0), moved(images + 3, 3) - 3)


def test_steps_that_share_no_rows_run_together_with_the_same_values_and_gradients(photos):
    choices = [
        T.RandomPosterize(3, 1),
        T.RandomSolarize(0.5, 1),
        T.RandomAutocontrast(1),
        T.RandomAdjustSharpness(2, 1),
    ]
    images, choice = (photos.repeat(6, 1, 1, 1) / 300).requires_grad_(), T.RandomChoice(choices)
    keys, weights = torch.arange(24), torch.rand_like(images)
    together = choice(images, seed=keys)
    apart = torch.cat([choice(image[None], seed=key[None]) for image, key in zip(images, keys, strict=True)])
    torch.testing.assert_close(together, apart)
    torch.testing.assert_close(*(torch.autograd.grad(each, images, weights) for each in (together, apart)))
    assert device_ops(choice, images.detach().to("meta"), seed=0).count("aten.index_select.default") == 1
