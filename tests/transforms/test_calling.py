"""Seeds, batch structures and bad input."""

import dataclasses
from collections import namedtuple

import numpy as np
import pytest
import torch
from torchvision import tv_tensors

import lit_aug.functional as F
import lit_aug.transforms as T
from lit_aug import InputError
from lit_aug.core.batch import Parts
from lit_aug.engine import Apply
from lit_aug.transforms import _base

IMAGES = torch.rand(2, 3, 8, 10, generator=torch.Generator().manual_seed(0))
FLIP = T.RandomHorizontalFlip(1)


def test_copies_of_one_image_get_their_own_draws():
    copies = IMAGES[:1].expand(256, -1, -1, -1)
    assert 100 < (T.RandomHorizontalFlip()(copies, seed=0) == copies).flatten(1).all(1).sum() < 156
    assert len(T.ColorJitter(0.4)(copies, seed=0).unique(dim=0)) == 256


def test_without_a_seed_the_global_generator_decides():
    jitter = T.ColorJitter(0.4)
    torch.manual_seed(1)
    first, second = jitter(IMAGES), jitter(IMAGES)
    torch.manual_seed(1)
    assert torch.equal(jitter(IMAGES), first)
    assert not torch.equal(first, second)


def test_two_transforms_of_one_kind_draw_apart():
    copies = IMAGES[:1].expand(64, -1, -1, -1)
    assert not torch.equal(T.Compose([T.RandomHorizontalFlip(), T.RandomHorizontalFlip()])(copies, seed=0), copies)


Pair = namedtuple("Pair", "pixels answer")


@dataclasses.dataclass(frozen=True)
class Record:
    name: str
    image: torch.Tensor


def test_a_batch_keeps_its_structure():
    labels, flipped = torch.arange(2), IMAGES.flip(-1)
    for build in (lambda x: (x, labels), lambda x: [x, labels], lambda x: Pair(x, labels), lambda x: {"image": x}):
        result = FLIP(build(IMAGES))
        assert type(result) is type(build(IMAGES))
        torch.testing.assert_close(result, build(flipped))
    assert torch.equal(FLIP(Record("a", IMAGES)).image, flipped)
    torch.testing.assert_close(FLIP(IMAGES, labels), (flipped, labels))
    named = T.Compose([FLIP], roles={"pixel_values": "image", "depth": "ignore"})
    assert named({"pixel_values": IMAGES, "depth": IMAGES})["depth"] is IMAGES


def test_to_dtype_follows_torchvision(photos):
    assert torch.equal(T.ToDtype(torch.float16, scale=True)(photos), (photos / 255).half())
    torch.testing.assert_close(T.ToDtype(torch.float32)(photos), photos.float())


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: FLIP(torch.rand(2, 8, 8, 3)), r"channels first.*\(2, 8, 8, 3\)"),
        (lambda: FLIP(IMAGES[0]), r"\(B, C, H, W\).*\(3, 8, 10\)"),
        (lambda: FLIP(IMAGES.long()), "dtype must be uint8.*int64"),
        (lambda: FLIP(IMAGES.numpy()), "must be a tensor.*ndarray"),
        (lambda: FLIP({"picture": IMAGES}), "roles"),
        (lambda: FLIP((IMAGES, IMAGES[:, 0])), "roles"),
        (lambda: FLIP((IMAGES, [{"gt": torch.zeros(1, 4)}] * 2)), r"could be boxes.*roles=\{'1.gt': 'boxes'"),
        (lambda: FLIP((IMAGES, tv_tensors.KeyPoints([[1, 1]], canvas_size=(8, 10)))), r"keypoints at 1 must have"),
        (lambda: FLIP({"image": IMAGES, "bboxes": torch.zeros(2, 1, 4)}), "'bboxes': 'boxes'"),
        (lambda: FLIP({"image": IMAGES, "seg": IMAGES[:, 0].numpy()}), "roles"),
        (lambda: T.ColorJitter(0.4)((IMAGES * 255).where(IMAGES > 0.1, torch.nan)), "expects image values"),
        (lambda: T.Compose([T.Pad(1, 128), T.ColorJitter(0.1)])(IMAGES), "filled with 128"),
        (lambda: F.normalize(IMAGES.byte(), [123] * 3, [58] * 3), "divide both by 255"),
        (lambda: FLIP(IMAGES, seed=torch.arange(3)), r"seed.*\(2,\).*\(3,\)"),
        (lambda: FLIP(IMAGES, sizes=[[8, 10], [9, 10]]), r"sizes.*\(9, 10\)"),
        (lambda: FLIP(IMAGES, sizes=[[8, 10], [7, 10]]), "one size.*CenterCrop"),
        (lambda: T.RandomCrop(9)(IMAGES), r"size \(9, 9\).*\(8, 10\)"),
        (lambda: T.RandomResizedCrop(8, scale=(1, 0.5)), r"scale.*reversed.*\(1, 0.5\)"),
        (lambda: T.RandomRotation((10, -10)), "degrees.*reversed"),
        (lambda: T.RandomHorizontalFlip(1.5), "p must be between 0 and 1, got 1.5"),
        (lambda: T.Normalize(0.5, (1, 0, 1)), "std must not be zero"),
        (lambda: T.Normalize((0, 0), (1, 1))(IMAGES), "mean.*3 channels, got 2"),
        (lambda: T.Resize(8, "bilinar"), "did you mean 'bilinear'"),
        (lambda: T.ColorJitter(0.4)(IMAGES * 255), r"ColorJitter expects image values in 0\.\.1"),
        (lambda: T.Compose([T.Normalize(0, 1), T.ColorJitter(0.4)])(IMAGES), "after Normalize"),
        (lambda: T.Pad(1, fill=0.5)(IMAGES.byte()), r"fill.*0\.\.255"),
        (lambda: T.Compose([T.Barrier]), r"write Barrier\(\)"),
        (lambda: T.Compose([FLIP], backend="numba")(IMAGES.to("meta")), "backend='numba'.*meta"),
    ],
)
def test_bad_input_names_its_cause(action, message):
    with pytest.raises(InputError, match=message):
        action()


def test_a_pipeline_with_nothing_random_leaves_the_global_generator_alone():
    state = torch.get_rng_state()
    T.Compose([T.Resize(4), T.Normalize(0, 1)])(IMAGES)
    assert torch.equal(torch.get_rng_state(), state)


def test_inside_compiled_and_exported_models():
    model = torch.nn.Sequential(torch.nn.Sigmoid(), T.Compose([T.Resize((5, 6)), T.Normalize(0.5, 2)]))
    images = IMAGES.clone().requires_grad_()
    compiled = torch.compile(model, backend="aot_eager")(images)
    torch.testing.assert_close(compiled, model(images))
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), images) for each in (compiled, model(images))))
    torch.testing.assert_close(torch.export.export(model, (IMAGES,)).module()(1 - IMAGES), model(1 - IMAGES))


@pytest.mark.parametrize("convert", [T.ToTensor(), T.ToDtype(torch.float32, scale=True)])
@pytest.mark.parametrize(("fill", "expected"), [(1.0, 1), (0.25, 0.25), (51, 0.2)])
def test_after_a_conversion_small_fills_mean_what_they_do_in_torchvision(convert, fill, expected, photos):
    for step in (T.Pad(1, fill), T.RandomRotation((45, 45), fill=fill), T.RandomChoice([T.Pad(1, fill)])):
        assert float(T.Compose([T.Resize(20), convert, step])(photos)[0, 0, 0, 0]) == pytest.approx(expected)


def test_forward_mode_and_functional_gradients():
    crop = T.Compose([T.CenterCrop(4), T.Normalize(0, 0.5)])
    with torch.autograd.forward_ad.dual_level():
        result = crop(torch.autograd.forward_ad.make_dual(IMAGES, torch.ones_like(IMAGES)))
        assert torch.autograd.forward_ad.unpack_dual(result).tangent.eq(2).all()
    assert torch.func.grad(lambda images: crop(images).sum())(IMAGES).sum() == 2 * 2 * 3 * 16


def test_an_empty_batch_may_have_its_boxes_as_a_list():
    result = T.RandomResizedCrop(5)({"image": torch.zeros(0, 3, 9, 9), "boxes": []})
    assert (result["image"].shape, result["boxes"]) == ((0, 3, 5, 5), [])


@pytest.mark.parametrize("container", [T.Compose, T.RandomApply, T.RandomChoice])
def test_to_dtype_holds_inside_any_container(container, photos):
    assert container([T.ToDtype(torch.float16, scale=True)])(photos).dtype == torch.float16


def test_a_steps_arrays_arrive_as_tensors_of_their_kind():
    class Times(T.Transform):
        def describe(self, draw, frame):
            return Apply(lambda image, factor: image * factor[:, None, None, None], (self.factors,), pointwise=True)

    transform, images = Times(), torch.ones(2, 1, 5, 5, dtype=torch.complex64)
    transform.factors = np.array([1j, 2])
    assert transform(images)[:, 0, 0, 0].tolist() == [1j, 2]
    transform.factors = np.array(["a", "b"])
    with pytest.raises(TypeError, match="must hold numbers"):
        transform(images)


def test_roles_of_a_call_replace_those_of_the_pipeline():
    pipeline, batch = T.Compose([FLIP], roles={"a": "image", "b": "paired"}), {"a": IMAGES, "b": IMAGES}
    result = pipeline(batch, roles={"b": "image", "a": "ignore"})
    torch.testing.assert_close(result, {"a": IMAGES, "b": IMAGES.flip(-1)})
    torch.testing.assert_close(pipeline({"image": IMAGES}, roles={}), {"image": IMAGES.flip(-1)})
    torch.testing.assert_close(pipeline(batch), {"a": IMAGES.flip(-1), "b": IMAGES.flip(-1)})
    with pytest.raises(InputError, match="did you mean 'image'"):
        pipeline(batch, roles={"a": "imag"})


def test_roles_of_a_call_reach_the_batch_as_they_are(monkeypatch):
    seen, roles = [], type("Special", (dict,), {})({0: "image"})
    monkeypatch.setattr(_base, "Parts", lambda batch, roles: seen.append(roles) or Parts(batch, roles))
    FLIP(IMAGES, roles=roles)
    assert seen[0] is roles
