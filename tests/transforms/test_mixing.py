import numpy as np
import pytest
import torch
from scipy import stats

import lit_aug.transforms as T
from experiments.device_ops import device_ops
from lit_aug import InputError
from lit_aug.core.random import sample_keys
from lit_aug.engine import Draw
from tests.transforms.examples import rebuilt_copies

LABELS = torch.arange(64) % 4
# Each image shows its class in its channels, so that its mean is the label it deserves.
IMAGES = torch.eye(4)[LABELS][..., None, None].repeat(1, 1, 19, 31)


@pytest.mark.parametrize("alpha", [0.2, 1, 8])
def test_weights_follow_beta(alpha):
    assert stats.kstest(Draw(sample_keys(0, 5000)).beta(alpha), stats.beta(alpha, alpha).cdf).pvalue > 0.001


@pytest.mark.parametrize("kind", [T.MixUp, T.CutMix])
@pytest.mark.parametrize("options", [{}, {"per_sample": False}, {"p": 0.5}])
def test_labels_are_what_the_picture_shows(kind, options):
    mix, before = kind(num_classes=4, **options), IMAGES.clone()
    images, labels = mix(IMAGES, LABELS, seed=0)
    torch.testing.assert_close(labels, images.mean((2, 3)))
    own = labels[range(64), LABELS]
    assert (len(own.unique()) == 1) == ("per_sample" in options)
    assert ((own == 1).sum() > 20) == ("p" in options)
    assert torch.equal(IMAGES, before)
    for rebuilt in rebuilt_copies(mix):
        torch.testing.assert_close(rebuilt(IMAGES, LABELS, seed=0), (images, labels))
    assert mix(IMAGES.bfloat16(), LABELS)[1].dtype == torch.float32
    assert mix(IMAGES[:0], LABELS[:0])[1].shape == (0, 4)
    few, many = (device_ops(mix, IMAGES[:n].to("meta"), LABELS[:n].to("meta")) for n in (8, 64))
    assert few == many


@pytest.mark.parametrize("kind", [T.MixUp, T.CutMix])
def test_gradients_reach_the_images_and_soft_labels(kind):
    images, labels = torch.rand(4, 3, 6, 7, dtype=torch.float64).requires_grad_(), torch.rand(4, 5).requires_grad_()
    assert torch.autograd.gradcheck(lambda images: kind()(images, labels.detach(), seed=0)[0], [images], fast_mode=True)
    kind()(images, labels, seed=0)[1].sum().backward()
    assert labels.grad.sum() == pytest.approx(labels.numel())


def test_one_hot_labels_may_be_whole_numbers():
    mix = T.MixUp(num_classes=4)
    torch.testing.assert_close(mix(IMAGES, torch.nn.functional.one_hot(LABELS), seed=0), mix(IMAGES, LABELS, seed=0))


def test_a_choice_between_the_two_and_soft_labels():
    mix = T.RandomChoice([T.CutMix(num_classes=4), T.MixUp(num_classes=4)])
    images, labels = mix({"image": IMAGES, "label": torch.eye(4)[LABELS]}, seed=0).values()
    torch.testing.assert_close(labels, images.mean((2, 3)))
    assert (labels > 0).sum(1).max() == 2
    assert 20 < (images % 1 == 0).flatten(1).all(1).sum() < 44


def test_cutmix_pastes_masks_and_volumes():
    volumes = IMAGES[:, :, None].repeat(1, 1, 7, 1, 1)
    result = T.CutMix(num_classes=4)({"image": volumes, "label": LABELS, "mask": volumes.argmax(1)}, seed=0)
    assert torch.equal(result["mask"], result["image"].argmax(1))
    np.testing.assert_allclose(result["label"], result["image"].mean((2, 3, 4)), atol=1e-5)


@pytest.mark.parametrize(
    ("batch", "num_classes", "message"),
    [
        ((IMAGES, LABELS), 3, r"below num_classes=3.*0\.\.3"),
        ((IMAGES, LABELS), None, "needs num_classes"),
        ((IMAGES, torch.rand(64, 5)), 4, "num_classes=4 columns, got 5"),
        ((IMAGES, torch.rand(64)), 4, "whole numbers"),
        ((IMAGES, LABELS[:, None, None]), 4, "whole numbers"),
        ((IMAGES, LABELS[0]), 4, "whole numbers"),
        ({"image": IMAGES, "species": LABELS}, 4, "needs labels"),
        ({"image": IMAGES, "label": LABELS, "labels": LABELS}, 4, "mix 'label' and not 'labels'"),
        (IMAGES, 4, "needs labels"),
        ({"image": IMAGES, "label": LABELS, "boxes": torch.zeros(64, 1, 4)}, 4, "cannot mix the batch's boxes"),
    ],
)
def test_bad_input(batch, num_classes, message):
    with pytest.raises(InputError, match=message):
        T.MixUp(num_classes=num_classes)(batch)


@pytest.mark.parametrize("kind", [T.MixUp, T.CutMix])
@pytest.mark.parametrize(
    ("shape", "num_classes", "result"),
    [((64,), None, (64,)), ((64,), 1, (64,)), ((64, 1), None, (64, 1)), ((64,), 2, (64, 2))],
)
def test_binary_targets_keep_the_shape_that_their_loss_takes(kind, shape, num_classes, result):
    mix = kind(num_classes=num_classes)
    images, labels = mix(IMAGES, (LABELS == 1).float().view(shape), seed=0)
    assert labels.shape == result
    torch.testing.assert_close(labels.view(64, -1)[:, -1], images[:, 1].mean((1, 2)))
    assert mix(IMAGES.to("meta"), torch.zeros(shape, device="meta"))[1].shape == result


def test_class_numbers_as_floats_are_no_binary_targets():
    mix = T.MixUp()
    mix(IMAGES, torch.ones(64))
    with pytest.raises(InputError, match=r"binary targets in 0\.\.1, got 0\.\.3"):
        mix(IMAGES, LABELS.float())
