import shutil

import numpy as np
import pytest
import skimage.color
import skimage.metrics
import torch
from PIL import Image, ImageDraw
from torch import nn

import lit_aug
import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, Colorizer, DataError, InputError
from lit_aug.datasets import Hint
from lit_aug.nn import ColorBins, HintUNet, PropagationNet
from lit_aug.tasks import photographs, rendering
from tests.tasks.training import trainer
from tests.versions import WEIGHTS_ONLY


class Features(nn.Module):
    """A loss with frozen weights of its own."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mix", torch.tensor([1.0, -1, 0]).view(3, 1, 1))

    def forward(self, result, truth):
        return ((result - truth) * self.mix).sum(1).square().mean()


def data(photos, **hints):
    pipeline = T.ColorHints(**hints)
    return AugmentedDataModule(list(photos), list(photos), train_transform=pipeline, eval_transform=pipeline, seed=0)


def lab_of(picture):
    return skimage.color.rgb2lab(picture.permute(1, 2, 0).numpy())


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "bf16-true"])
def test_it_learns(photos, precision):
    model, module = Colorizer(HintUNet([8, 8]), lr=0.02), data(photos, num_hints=0)
    run = trainer(max_epochs=12, check_val_every_n_epoch=12, precision=precision)
    (grey,) = run.validate(model, module, verbose=False)
    run.fit(model, module)
    assert run.callback_metrics["val/psnr"] > grey["val/psnr"] + 0.5


def test_psnr_is_scikit_images_mean_over_images(photos):
    model, module = Colorizer(nn.Conv2d(4, 2, 1)), data(photos)
    (scores,) = trainer().validate(model, module, verbose=False)
    results = model.predict_step(next(module.batches("val")), 0).detach().numpy()
    each = map(skimage.metrics.peak_signal_noise_ratio, (photos / 255).numpy(), results)
    assert scores["val/psnr"] == pytest.approx(np.mean(list(each)), abs=0.01)


def test_a_perceptual_loss_steers_training_and_is_needed_only_to_resume(photos):
    def trained(weight):
        torch.manual_seed(0)
        model = Colorizer(HintUNet([4]), perceptual_loss=Features(), perceptual_weight=weight)
        run = trainer(max_epochs=2, limit_val_batches=0)
        run.fit(model, data(photos))
        run.save_checkpoint("model.ckpt")
        return model.network.head.weight

    assert not torch.allclose(trained(0), weights := trained(1000), atol=1e-4)
    assert torch.equal(Colorizer.load_from_checkpoint("model.ckpt", **WEIGHTS_ONLY).network.head.weight, weights)
    with pytest.raises(DataError, match="give it again to resume"):
        trainer(max_epochs=3).fit(Colorizer(HintUNet([4])), data(photos), ckpt_path="model.ckpt")


def test_a_wrong_pipeline_or_network_is_named(photos):
    with pytest.raises(InputError, match="end the pipeline in ColorHints"):
        trainer(max_steps=1).fit(Colorizer(), AugmentedDataModule(list(photos)))
    with pytest.raises(InputError, match=r"network must give ab of shape \(4, 2, 40, 56\)"):
        trainer(max_steps=1).fit(Colorizer(nn.Conv2d(4, 1, 1)), data(photos))


@pytest.mark.parametrize("keep_aspect", [True, False])
@pytest.mark.parametrize(("x", "y"), [(450, 100), (0, 0), (599, 399)])
def test_one_red_point_survives_resizing_in_the_right_place(keep_aspect, x, y):
    grey = torch.full((1, 400, 600), 128, dtype=torch.uint8)
    lightness = photographs.shrunk_lightness(grey, (64, 64), keep_aspect)
    (inputs,) = photographs.with_points(lightness, [Hint(x, y, (255, 0, 0))], (400, 600), 2)
    assert inputs.shape == (4, 64, 96 if keep_aspect else 64)
    rows, columns = inputs[3].nonzero().T
    assert len(rows) == 4
    assert y * 64 // 400 in rows
    assert x * inputs.shape[2] // 600 in columns
    assert (inputs[1:3, rows[0], columns[0]] * 110).tolist() == pytest.approx([80.09, 67.20], abs=0.02)


def test_a_photograph_keeps_its_size_and_lightness_even_out_of_gamut(photos, monkeypatch):
    model, hints = Colorizer(HintUNet([4])), [(5, 5, "blue"), (50, 30, (255, 0, 0))]
    model.network.stem.eval()
    result = model.colorize(photos[0], hints)
    assert np.abs(lab_of(result) - lab_of(photos[0]))[..., 0].max() < 1
    assert lab_of(result)[..., 1].mean() > 20
    assert (model.network.training, model.network.stem.training) == (True, False)
    monkeypatch.setattr(rendering, "_PIXELS_AT_ONCE", 400)
    torch.testing.assert_close(model.colorize(photos[0], hints), result, atol=1, rtol=0)


def test_colour_changes_at_the_photographs_own_edge():
    photo = torch.full((1, 400, 600), 90, dtype=torch.uint8)
    photo[..., 303:] = 190
    a = lab_of(Colorizer(HintUNet([4])).colorize(photo, [(100, 200, "#a04040"), (500, 200, "#90d090")]))[200, :, 1]
    assert a[:303].min() > 15
    assert a[303:].max() < -15


@pytest.mark.parametrize(("hint", "cause"), [((56, 0, "red"), "outside the picture"), ((0, 0, "rde"), "'rde'")])
def test_a_bad_hint_is_named(photos, hint, cause):
    with pytest.raises(ValueError, match=cause):
        Colorizer().colorize(photos[0], [hint])


def test_the_hints_of_several_photographs_are_not_painted_on_one(photos):
    model, own = Colorizer(HintUNet([4])), [(1, 1, "red", "old/a.jpg"), (5, 5, "red", "A.JPG"), (9, 9, "red")]
    assert torch.equal(model.colorize(photos[0], own), model.colorize(photos[0], [hint[:3] for hint in own]))
    with pytest.raises(InputError, match="one photograph, got hints for .* and 'b.jpg'"):
        model.colorize(photos[0], [*own, (2, 2, "blue", "b.jpg")])


@pytest.mark.parametrize(
    "hints", [(1, 1, "red"), [{"x": 1, "y": 2, "color": "red"}], [(1, 2, 255, 0, 0)], "a.csv", None, np.ones((4, 4, 4))]
)
def test_hints_in_another_form_are_named(photos, hints):
    with pytest.raises(InputError, match="hints must be a list such as"):
        Colorizer(HintUNet([4])).colorize(photos[0], hints)


def test_a_colour_may_be_a_pixel_of_a_picture(photos):
    model, pixel = Colorizer(HintUNet([4])), photos[1, :, 9, 9]
    for color in (pixel, pixel.numpy()):
        assert torch.equal(
            model.colorize(photos[0], [(1, 2, color)]), model.colorize(photos[0], [(1, 2, pixel.tolist())])
        )


def test_a_faint_stroke_counts_beside_an_opaque_one_but_a_soft_rim_does_not():
    layer, lightness = Image.new("RGBA", (200, 100)), torch.zeros(1, 1, 50, 100)
    with pytest.warns(UserWarning, match="wholly transparent"):
        photographs.with_layer(lightness, layer, (100, 200))
    for box, alpha in [((10, 10, 49, 49), 100), ((20, 20, 39, 39), 255), ((150, 20, 159, 29), 60), ((90, 0, 99, 9), 5)]:
        ImageDraw.Draw(layer).rectangle(box, (255, 0, 0, alpha))
    expected = torch.zeros(50, 100)
    expected[10:20, 10:20] = expected[10:15, 75:80] = 1
    assert torch.equal(photographs.with_layer(lightness, layer, (100, 200))[0, 3], expected)


@pytest.mark.parametrize(("own", "given", "used"), [(None, None, 0.38), (0.1, None, 0.1), (0.1, 0.7, 0.7)])
def test_a_networks_own_temperature_is_kept(own, given, used):
    model = Colorizer(PropagationNet(temperature=own), loss="classification", temperature=given)
    assert model.network.bins.temperature == used


def test_an_encoder_may_have_its_name_on_the_hub_and_one_without_a_backbone_is_named():
    pytest.importorskip("timm")
    assert type(Colorizer("timm/test_resnet", pretrained=False).network.features.encoder.model.conv1) is nn.Sequential
    pytest.importorskip("transformers").ViTConfig().save_pretrained("vit")
    with pytest.raises(InputError, match="no backbone for vit"):
        Colorizer("vit", pretrained=False)


def small():
    return PropagationNet(widths=(8, 8, 8, 8))


@pytest.mark.parametrize(
    ("network", "loss", "precision"),
    [
        (small, "log_mse", "32-true"),
        (small, "huber", "bf16-mixed"),
        (small, "classification", "bf16-true"),
        (small, nn.L1Loss(), "64-true"),
        (lambda: nn.Conv2d(4, ColorBins.count, 1), "classification", "32-true"),
    ],
)
def test_every_loss_learns_and_its_checkpoint_colours_alike(photos, network, loss, precision):
    model, module = Colorizer(own := network(), lr=0.02, loss=loss), data(photos, num_hints=(0, 9), num_scribbles=1)
    losses, run = [], trainer(max_epochs=15, limit_val_batches=0, precision=precision)
    model.on_train_epoch_end = lambda: losses.append(run.callback_metrics["train/loss"].item())
    run.fit(model, module)
    assert np.mean(losses[-3:]) < np.mean(losses[:3]) - 0.01
    run.save_checkpoint("model.ckpt")
    loaded = lit_aug.load("model.ckpt", network=None if network is small else type(own)(4, ColorBins.count, 1))
    expected = model.float().colorize(photos[0], [(5, 5, "red")])
    torch.testing.assert_close(loaded.colorize(photos[0], [(5, 5, "red")]), expected, atol=2, rtol=0)


@pytest.mark.parametrize("scale", [1, 1000])
def test_a_loss_module_teaches_colour_whatever_its_units(photos, scale):
    class Scaled(nn.Module):
        def forward(self, ab, target):
            return scale * (ab - target).square().mean()

    model, module = Colorizer(small(), lr=0.02, loss=Scaled()), data(photos, num_hints=(0, 9))
    run = trainer(max_epochs=15, check_val_every_n_epoch=15)
    (untrained,) = run.validate(model, module, verbose=False)
    run.fit(model, module)
    assert run.callback_metrics["val/psnr"] > untrained["val/psnr"] + 1


def test_hubers_loss_is_torchs_in_units_of_ab(photos):
    model, module, run = (
        Colorizer(nn.Conv2d(4, 2, 1), lr=0, loss="huber"),
        data(photos, num_hints=0),
        trainer(max_steps=1),
    )
    run.fit(model, module)
    inputs, target = next(module.batches("val"))
    expected = nn.SmoothL1Loss()(model(inputs) * 110, target * 110)
    torch.testing.assert_close(run.callback_metrics["train/loss"], expected.detach())


def test_a_network_without_logits_cannot_classify(photos):
    with pytest.raises(InputError, match="must give the classification's logits"):
        trainer(max_steps=1).fit(Colorizer(HintUNet([4]), loss="classification"), data(photos))


def test_a_transformers_encoder_comes_back_without_its_source_and_runs_once_for_a_painting(photos):
    transformers = pytest.importorskip("transformers")
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, image_size=28)
    (published := transformers.Dinov2Model(config)).save_pretrained("hub/dino")
    model, run = Colorizer("hub/dino"), trainer(max_steps=1)
    run.fit(model, data(photos))
    run.save_checkpoint("model.ckpt")
    shutil.rmtree("hub")
    loaded, calls = lit_aug.load("model.ckpt").model, []
    encoder = loaded.network.features.encoder
    assert torch.equal(encoder.model.embeddings.cls_token, published.embeddings.cls_token)
    encoder.register_forward_hook(lambda *_: calls.append(1))
    painting = loaded.painting(photos[0])
    for hints in ([], [(9, 9, "teal")]):
        assert torch.equal(painting.colored(hints), model.colorize(photos[0], hints))
    assert calls == [1]


@pytest.mark.parametrize("scale", [1, 2])
def test_a_hairline_on_a_transparent_picture_is_a_hint(scale):
    photo, layer = torch.full((1, 400, 600), 90, dtype=torch.uint8), Image.new("RGBA", (600 // scale, 400 // scale))
    photo[..., 303:] = 190
    for x, colour in ((100, "#a04040"), (500, "#90d090")):
        ImageDraw.Draw(layer).line([each // scale for each in (x, 150, x, 250)], colour)
    model = Colorizer(HintUNet([4]))
    a = lab_of(model.colorize(photo, layer))[200, :, 1]
    assert a[:303].min() > 15
    assert a[303:].max() < -15
    with pytest.raises(InputError, match="must be transparent"):
        model.colorize(photo, layer.convert("RGB"))
    with pytest.raises(InputError, match="photograph's shape"):
        model.colorize(photo, layer.rotate(90, expand=True))
