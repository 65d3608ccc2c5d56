import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torchvision.models.feature_extraction import create_feature_extractor
from torchvision.transforms.v2.functional import normalize, resize

import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, Colorizer, InputError
from lit_aug.nn import HintUNet, PerceptualLoss
from tests.callbacks.helpers import trainer


def backbone():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.ReLU(inplace=True), nn.BatchNorm2d(4), nn.Dropout(), nn.Conv2d(4, 5, 3, 2)
    )


def prepared(images):
    return normalize(images.expand(-1, 3, -1, -1), T.IMAGENET_MEAN, T.IMAGENET_STD)


def assert_same_with_gradient(ours, expected, prediction):
    assert_close(ours, expected)
    assert_close(*(torch.autograd.grad(each, prediction) for each in (ours, expected)), atol=1e-7, rtol=1e-4)


@pytest.mark.parametrize("channels", [1, 3])
def test_layers_are_compared_as_by_hand(channels):
    network, (prediction, target) = backbone(), torch.rand(2, 2, channels, 12, 15, requires_grad=True)
    loss = PerceptualLoss(network, ["2", "0"], weights=(0.5, 2), distance="l2")
    network[4].register_forward_pre_hook(lambda *_: pytest.fail("ran past the last layer"))
    errors = [
        (part(prepared(prediction)) - part(prepared(target))).square().mean() for part in (network[:3], network[0])
    ]
    assert_same_with_gradient(loss(prediction, target), 0.5 * errors[0] + 2 * errors[1], prediction)
    assert loss(prediction, prediction.detach()) == 0
    assert not any(layer._forward_hooks for layer in network)


@pytest.mark.parametrize("chunk_size", [None, 4])
@pytest.mark.parametrize("layers", [None, "4"])
def test_a_volume_is_the_mean_of_its_slices(chunk_size, layers):
    network, (prediction, target) = backbone(), torch.rand(2, 2, 1, 5, 7, 9, requires_grad=True)
    ours = PerceptualLoss(network, layers, axes=(0, -1), chunk_size=chunk_size)(prediction, target)
    views = []
    for axis in (2, 4):
        pairs = zip(prediction.unbind(axis), target.unbind(axis), strict=True)
        views.append(torch.stack([(network(prepared(a)) - network(prepared(b))).abs().mean() for a, b in pairs]).mean())
    assert_same_with_gradient(ours, sum(views) / 2, prediction)


def test_chunks_keep_no_features_for_the_backward_pass():
    def saved(chunk_size):
        sizes, loss = [], PerceptualLoss(backbone(), chunk_size=chunk_size)
        with torch.autograd.graph.saved_tensors_hooks(lambda each: sizes.append(each.numel()), lambda _: None):
            loss(volume, volume.detach())
        return sum(sizes)

    volume = torch.rand(1, 1, 8, 16, 16, requires_grad=True)
    assert saved(2) <= 2 * volume.numel() < saved(None) / 4


def test_feature_dicts_other_sizes_bytes_and_metatensors(photos):
    network = create_feature_extractor(backbone(), ["1", "4"])
    prediction = torch.rand(photos.shape, requires_grad=True)
    loss = PerceptualLoss(network, size=16)
    ours, theirs = (network(prepared(resize(each, [16, 16]))) for each in (prediction, photos / 255))
    assert_close(loss(prediction, photos), sum((ours[key] - theirs[key]).abs().mean() for key in ours))
    wrapped = pytest.importorskip("monai").data.MetaTensor(prediction)
    result = loss(wrapped, photos)
    assert type(result) is torch.Tensor
    assert_same_with_gradient(result, loss(prediction, photos), prediction)


def test_a_grey_backbone_and_statistics_in_hounsfield_units():
    prediction, target = torch.randint(-1000, 1000, (2, 1, 1, 3, 8, 8), dtype=torch.int16)
    loss = PerceptualLoss(nn.Identity(), mean=40, std=400)
    assert_close(loss(prediction.float(), target), (prediction - target).abs().float().mean() / 400)


def test_it_draws_nothing_reads_nothing_and_takes_any_precision():
    loss, (prediction, target) = PerceptualLoss(backbone(), "4"), torch.rand(2, 2, 1, 3, 9, 9)
    state, expected = torch.get_rng_state(), loss(prediction, target)
    assert torch.equal(state, torch.get_rng_state())
    assert pickle.loads(pickle.dumps(loss))(prediction, target) == expected
    assert copy.deepcopy(loss).to("meta")(prediction.to("meta"), target.to("meta")).is_meta
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(loss(prediction.bfloat16(), target), expected, atol=0, rtol=0.02)
    assert_close(loss.bfloat16()(prediction, target), expected, atol=0, rtol=0.02)


@pytest.mark.parametrize("layers", [None, ["0", "2"]])
def test_it_works_inside_a_compiled_step(layers):
    loss, (prediction, target) = PerceptualLoss(backbone(), layers), torch.rand(2, 2, 1, 9, 9, requires_grad=True)
    compiled = torch.compile(lambda each: loss(2 * each, target), backend="aot_eager")
    assert_same_with_gradient(compiled(prediction), loss(2 * prediction, target), prediction)


def test_the_backbone_stays_frozen_while_it_steers_a_colorizer(photos):
    def trained(weight):
        torch.manual_seed(0)
        model = Colorizer(HintUNet([4]), perceptual_loss=PerceptualLoss(backbone()), perceptual_weight=weight)
        before = copy.deepcopy(model.perceptual_loss.state_dict())
        model.unfreeze()
        run = trainer(max_epochs=2, limit_val_batches=0)
        run.fit(model, AugmentedDataModule(list(photos), train_transform=T.ColorHints(), seed=0))
        assert run.callback_metrics["train/perceptual_loss"] > 0
        assert_close(model.perceptual_loss.state_dict(), before, atol=0, rtol=0)
        assert not any(layer.training for layer in model.train().perceptual_loss.backbone.modules())
        assert not any(each.requires_grad for each in model.perceptual_loss.parameters())
        return model.network.head.weight

    assert not torch.allclose(trained(0), trained(1000), atol=1e-4)


class Skips(nn.Module):
    def __init__(self):
        super().__init__()
        self.unused = nn.ReLU()

    def forward(self, images):
        return None


IMAGES = torch.zeros(1, 3, 9, 9)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: PerceptualLoss("vgg16"), "backbone must be an nn.Module"),
        (lambda: PerceptualLoss(Skips(), "unusd"), "did you mean 'unused'"),
        (lambda: PerceptualLoss(Skips(), "unused")(IMAGES, IMAGES), r"never called \['unused'\]"),
        (lambda: PerceptualLoss(Skips())(IMAGES, IMAGES), "gave no features"),
        (lambda: PerceptualLoss(backbone(), ["0", "0"]), "each only once"),
        (lambda: PerceptualLoss(backbone(), ["0", "1"], weights=[1]), "must be 2 weights"),
        (lambda: PerceptualLoss(backbone(), in_channels=4), "each of 4 channels"),
        (lambda: PerceptualLoss(backbone())(IMAGES, IMAGES[:, :1]), "of one shape"),
        (lambda: PerceptualLoss(backbone())(IMAGES + 0j, IMAGES), r"compare their .abs\(\)"),
        (lambda: PerceptualLoss(backbone())(*torch.zeros(2, 1, 9, 9, 9)), r"add the batch axis with image\[None\]"),
    ],
)
def test_bad_input(action, message):
    with pytest.raises(InputError, match=message):
        action()


def test_a_prediction_may_lie_far_outside_the_unit_range():
    assert PerceptualLoss(backbone())(5 * torch.randn(2, 3, 16, 16), torch.rand(2, 3, 16, 16)).isfinite()
