"""What every public transform promises."""

import copy
import inspect

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

import lit_aug.transforms as T
from experiments.device_ops import device_ops
from lit_aug.core.config import to_config
from lit_aug.core.errors import InputError
from tests.transforms import examples
from tests.transforms.examples import EXAMPLES, example_input, name_of

KEYS = torch.tensor([11, -5, 2**62, 7])


def every(keep=lambda transform: True):
    return pytest.mark.parametrize("transform", list(filter(keep, EXAMPLES)), ids=name_of)


def same(first, second, tolerance=0):
    torch.testing.assert_close(first, second, atol=tolerance, rtol=0)


def with_chance(transform, p):
    changed = copy.deepcopy(transform)
    changed.p = p
    return changed


def takes_p(transform):
    return "p" in inspect.signature(type(transform)).parameters and not isinstance(
        transform, examples.HAS_SEVERAL_CHANCES
    )


def test_every_public_transform_has_an_example():
    public = {name for name in T.__all__ if inspect.isclass(cls := getattr(T, name)) and issubclass(cls, T.Transform)}
    looking = {name_of(leaf) for each in examples.LOOKING for leaf in each.leaves()}
    assert public - {"Transform", *examples.NEED_LABELS} == {*map(name_of, EXAMPLES), *looking}


@every()
@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("floating", [False, True])
def test_input_is_untouched_and_the_seed_decides(transform, backend, floating, photos):
    images = example_input(transform, photos / 255 if floating else photos)
    before, state = images.clone(), torch.get_rng_state()
    pipeline = T.Compose([transform], backend=backend)
    first = pipeline(images, seed=3)
    kept = tree_map(torch.clone, first)
    pipeline(images, seed=4)
    same(first, kept)
    same(pipeline(images, seed=3), first)
    same(images, before)
    assert torch.equal(torch.get_rng_state(), state)


@every()
def test_back_ends_layouts_and_input_dtypes_agree(transform, photos):
    images = example_input(transform, photos)
    reference = T.Compose([transform], backend="torch")(images, seed=1)
    tolerance = 0.05 if isinstance(transform, T.RGBToLab) else 1 / 255
    same(transform(images, seed=1), reference, tolerance)
    channels_last = images.movedim(1, -1).contiguous().movedim(-1, 1)
    for backend in ("torch", "numba"):
        same(T.Compose([transform], backend=backend)(channels_last, seed=1), reference, tolerance)


@every()
@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_a_sample_does_not_depend_on_its_neighbours(transform, backend, photos):
    images, pipeline = example_input(transform, photos), T.Compose([transform], backend=backend)
    together = pipeline(images, seed=KEYS)
    for rows in ([0], [1], [3, 2]):
        alone = pipeline(images[rows], seed=KEYS[rows])
        same(alone, tree_map(lambda part, rows=rows: part[rows], together), 0 if backend == "numba" else 1e-4)


@every()
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_floats_keep_their_dtype_and_compute_in_float32(transform, dtype, photos):
    images = example_input(transform, photos / 255)
    images = images.to(torch.complex128 if images.is_complex() else dtype)
    for backend in ("torch", "numba"):
        pipeline = T.Compose([transform], backend=backend)
        with torch.autocast("cpu", torch.bfloat16):
            result = pipeline(images, seed=2)
        same(result, pipeline(images, seed=2))
        assert all(part.dtype.to_real() == images.dtype.to_real() for part in tree_leaves(result))
        assert all(part.isfinite().all() for part in tree_leaves(result))
        if images.element_size() == 2:
            same(result, tree_map(lambda part: part.to(dtype), pipeline(images.float(), seed=2)))


@every(lambda transform: takes_p(transform) and not isinstance(transform, examples.CHANGES_SKIPPED_ROWS))
@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_skipped_rows_are_unchanged(transform, backend, photos):
    images = example_input(transform, photos.repeat(8, 1, 1, 1))
    plain = T.Identity()(images)
    never, half, always = (T.Compose([with_chance(transform, p)], backend=backend)(images, seed=0) for p in (0, 0.5, 1))
    same(never, plain)
    skipped = (half == plain).flatten(1).all(1)
    assert 6 <= skipped.sum() < len(images)
    same(half[~skipped], always[~skipped], 1e-4)


@every()
def test_runs_on_meta_without_a_loop_over_samples(transform, photos):
    def run(count):
        images = example_input(transform, photos[:1].expand(count, -1, -1, -1)).to("meta")
        assert all(part.is_meta and len(part) == count for part in tree_leaves(transform(images, seed=0)))
        return len(device_ops(transform, images, seed=0))

    few, many = run(256), run(1024)
    assert many == few or (isinstance(transform, examples.CHOOSES_OPS) and many < 1.5 * few)


@every()
@pytest.mark.parametrize("count", [0, 1])
def test_empty_and_single_batches(transform, count, photos):
    images = example_input(transform, photos)
    for part, full in zip(tree_leaves(transform(images[:count])), tree_leaves(transform(images)), strict=True):
        assert (part.shape, part.dtype) == ((count, *full.shape[1:]), full.dtype)


@every()
def test_survives_pickle_config_and_yaml(transform, photos):
    images = example_input(transform, photos)
    for rebuilt in examples.rebuilt_copies(transform):
        assert to_config(rebuilt) == to_config(transform)
        same(rebuilt(images, seed=0), transform(images, seed=0))


@every()
def test_gradients_reach_the_image(transform, photos):
    images = example_input(transform, photos / 255).requires_grad_()
    result = transform(images, seed=0)
    sum(part.abs().square().sum() for part in tree_leaves(result)).backward()
    assert images.grad.isfinite().all()
    assert images.grad.any()


@every()
def test_explains_itself(transform):
    assert transform.explain().startswith(
        "no stages"
        if isinstance(transform, T.Identity | T.Barrier | T.ToDtype | T.SanitizeBoundingBoxes)
        else "stage 1"
    )


@every()
def test_triton_agrees_and_leaves_nothing_to_torch_unasked(transform, photos, triton_device):
    from tests.engine.interpreter import TorchOps

    # The interpreter is slow, so the pictures are small. Only a crop needs them as they are.
    images = example_input(transform, photos[:3] if isinstance(transform, T.RandomCrop) else photos[:3, :, ::3, ::4])
    on_device, pipeline = images.clone().to(triton_device), T.Compose([transform], backend="triton")
    with TorchOps() as ops:
        result = pipeline(on_device, seed=KEYS[:3])
    result = tree_map(torch.Tensor.cpu, result)
    same(
        result,
        T.Compose([transform], backend="torch")(images, seed=KEYS[:3]),
        0.05 if isinstance(transform, T.RGBToLab) else 1 / 255,
    )
    same(on_device.cpu(), images)
    alone = pipeline(on_device[2:], seed=KEYS[2:3])
    same(tree_map(torch.Tensor.cpu, alone), tree_map(lambda part: part[2:], result), 1e-6)

    falls = images.is_complex() or isinstance(transform, examples.ON_TORCH) or transform is examples.OLD_PRINT
    assert any(words in pipeline.explain(images) for words in ("on torch (", "called by itself")) == falls
    assert falls or not ops.on_pictures()


def as_clips(transform, photos):
    """Two frames of each of three samples, and those frames by themselves."""
    frames = [example_input(transform, each) for each in (photos[:3], photos[1:])]
    return torch.stack(frames, 1), frames


@every()
@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_a_clips_frames_share_one_draw(transform, backend, photos):
    clips, frames = as_clips(transform, photos)
    each = [T.Compose([transform], backend=backend)(frame, seed=KEYS[:3]) for frame in frames]
    pipeline = T.Compose([transform], backend=backend, roles={0: "video"})
    same(pipeline(clips, seed=KEYS[:3]), tree_map(lambda *own: torch.stack(own, 1), *each), 1e-4)
    assert pipeline.draws(clips, seed=KEYS[:3]) == transform.draws(frames[0], seed=KEYS[:3])


@pytest.mark.parametrize("transform", examples.LOOKING, ids=repr)
class TestLookingAtTargets:
    @pytest.mark.parametrize("backend", ["torch", "numba"])
    def test_input_is_untouched_and_the_key_decides(self, transform, backend, photos):
        batch, pipeline = examples.with_targets(photos), T.Compose([transform], backend=backend)
        before, state = tree_map(torch.clone, batch), torch.get_rng_state()
        together = pipeline(batch, seed=KEYS)
        same(together, T.Compose([transform], backend="torch")(batch, seed=KEYS), 1 / 255)
        for rows in ([0], [1], [3, 2]):
            own, expected = tree_map(lambda part, rows=rows: part[rows], (batch, together))
            same(pipeline(own, seed=KEYS[rows]), expected, 1e-4)
        same(batch, before)
        assert torch.equal(torch.get_rng_state(), state)

    def test_reads_nothing_from_the_device(self, transform, photos):
        batch = examples.with_targets(photos)
        result = transform(batch | {"image": photos.to("meta")}, seed=0)
        assert result["image"].is_meta
        assert result["boxes" if "boxes" in transform.reads else "mask"].is_meta
        with pytest.raises(InputError, match="must stay on the host"):
            transform(tree_map(lambda part: part.to("meta"), batch))

    def test_survives_pickle_config_and_yaml(self, transform, photos):
        batch = examples.with_targets(photos)
        for rebuilt in examples.rebuilt_copies(transform):
            same(rebuilt(batch, seed=0), transform(batch, seed=0))

    def test_takes_clips_gradients_and_empty_batches(self, transform, photos):
        batch = examples.with_targets(photos / 255)
        expected, clips = transform(batch, seed=0), batch.pop("image")[:, None].repeat(1, 2, 1, 1, 1).requires_grad_()
        result = transform(batch | {"video": clips}, seed=0)
        same(result["video"][:, 1], expected["image"], 1e-4)
        result["video"].sum().backward()
        assert clips.grad.any()
        empty = tree_map(lambda part: part[:0], examples.with_targets(photos))
        assert transform(empty)["image"].shape == (0, *expected["image"].shape[1:])
        assert transform.explain().startswith("stage 1")

    def test_triton_agrees(self, transform, photos, triton_device):
        batch = examples.with_targets(photos)
        result = T.Compose([transform], backend="triton")(batch | {"image": photos.to(triton_device)}, seed=KEYS)
        same(tree_map(torch.Tensor.cpu, result), transform(batch, seed=KEYS), 1 / 255)


@pytest.mark.cuda
@every()
def test_cuda_matches_the_cpu_without_waiting(transform, photos):
    images = example_input(transform, photos)
    on_device = images.cuda()
    transform(on_device, seed=0)  # the first call may check the range of values
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = transform(on_device, seed=0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    same(tree_map(torch.Tensor.cpu, result), T.Compose([transform], backend="torch")(images, seed=0), 0.02)
