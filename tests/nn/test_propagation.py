import numpy as np
import pytest
import skimage.color
import torch
from torch.nn.functional import grid_sample

import lit_aug.functional as F
import lit_aug.transforms as T
from lit_aug import InputError
from lit_aug.nn import ColorBins, PropagationNet
from lit_aug.nn.propagation import network, objects
from lit_aug.nn.propagation.features import sampled
from lit_aug.nn.propagation.hints import Observations, observations
from lit_aug.nn.propagation.process import Description, Posterior

SMALL = {"widths": (4, 4, 4, 4)}


def hinted(photos, **options):
    return T.Compose([T.ColorHints(**options)], backend="torch")(photos, seed=0)[0]


def described(count):
    shapes = (1, count, 2), (1, 2, count, 3), (1, 2, count, 1), (1, count, 2), (1, count), (1, count, 3)
    return Description(*(torch.rand(shape, dtype=torch.float64) + 0.1 for shape in shapes))


def covariance(first, second):
    distances = ((first.embeddings[0, :, :, None] - second.embeddings[0, :, None]).square().sum(3) + 0.01).sqrt()
    own = (first.amplitudes[0] * second.amplitudes[0].mT * (-distances).exp()).sum(0)
    return (own + first.tints[0] @ second.tints[0].T).numpy()


def test_the_posterior_is_the_textbooks_for_every_count_of_hints():
    hints, places, counts = described(7), described(11), [0, 1, 3, 5]
    values = torch.rand(1, 7, 4, 2).double()
    found = Posterior(hints, values, torch.arange(7)[None, :, None] < torch.tensor(counts)).at(places)
    among, towards = covariance(hints, hints) + np.diag(hints.noise[0]), covariance(places, hints)
    for column, n in enumerate(counts):
        expected = towards[:, :n] @ np.linalg.solve(among[:n, :n], values[0, :n, column].numpy())
        np.testing.assert_allclose(found[0, :, column], expected, atol=1e-9)


def test_a_place_takes_its_likeliest_hint_or_none_and_a_stroke_counts_as_one_colour():
    red, green, everyone = [0.6, 0.4], [-0.5, 0.4], torch.ones(1, 3, 1)
    hints = Observations(None, torch.tensor([[red, red, green]]), torch.ones(1, 3))
    log_odds = torch.tensor([[[4.0, 3, 1], [-3, -3, 3], [-3, -3, -3]]])
    found, free = objects.filled(log_odds, hints.colors, everyone, objects.reluctance(hints, everyone))
    torch.testing.assert_close(found[0, :, 0], torch.tensor([red, green, [0, 0]]), atol=0.01, rtol=0)
    assert free.flatten().round().tolist() == [0, 0, 1]
    of_first = objects.reluctance(hints, torch.ones(3, 3).triu()[None])[0].tolist()
    assert of_first[0] == of_first[1] == 1 > of_first[2]


def test_sampling_is_grid_samples():
    features, places = torch.rand(2, 5, 7, 3), torch.rand(2, 40, 2)
    grid = places.flip(2)[:, None] * 2 - 1
    expected = grid_sample(features.movedim(3, 1), grid, padding_mode="border", align_corners=False)
    torch.testing.assert_close(sampled(features, places), expected[:, :, 0].mT)


@pytest.mark.parametrize("mask", [True, False])
def test_a_small_patch_is_one_observation_at_its_middle(mask):
    corners, ab = torch.tensor([[[0, 0], [10, 21], [28, 38]]]), torch.tensor([[[11.0, 0], [22, -55], [0, 33]]])
    found = observations(F.paint_hints(torch.zeros(1, 1, 30, 40), *corners.unbind(2), 2, ab, mask=mask), 8)
    order = found.places[0, :, 0].argsort()
    assert found.used.tolist() == [[1, 1, 1]]
    torch.testing.assert_close(found.places[:, order], corners + 0.5)
    torch.testing.assert_close(found.colors[:, order], ab / 110)


def test_a_lone_point_outlasts_a_large_painted_area():
    inputs = torch.zeros(1, 4, 96, 96)
    inputs[:, 3, :, :48] = inputs[:, 3, 70, 80] = 1
    found = observations(inputs, 40)
    assert found.used.sum() == 40
    assert [70, 80] in found.places[0].tolist()


@pytest.mark.parametrize("blue", [np.s_[20:23, :], np.s_[23:26, :], np.s_[:, :]], ids=["on", "beside", "in a fill"])
def test_a_point_counts_wherever_it_meets_another_colour(blue):
    inputs = torch.zeros(30, 4, 96, 96)
    for x, picture in enumerate(inputs, 30):
        picture[1:, *blue] = torch.tensor([0.2, -0.5, 1])[:, None, None]
        picture[1:, 20:23, x : x + 3] = torch.tensor([0.5, 0.4, 1])[:, None, None]
    found = observations(inputs, 100)
    red = (found.colors[..., 1] > -0.49) & (found.used > 0)
    torch.testing.assert_close(found.colors[red], torch.tensor([[0.5, 0.4]] * 30))
    torch.testing.assert_close(found.places[red], torch.tensor([[21.0, x + 1] for x in range(30, 60)]))


def test_the_blend_between_two_painted_areas_is_no_hint():
    inputs = torch.ones(1, 4, 40, 40)
    inputs[:, 1, :, :20], inputs[:, 1, :, 20] = -1, 0
    found = observations(inputs, 512)
    assert set(found.colors[0, :, 0].round(decimals=4).tolist()) == {-1, 1}


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (45, 64)])
@pytest.mark.parametrize("temperature", [None, 0.38])
def test_any_size_and_no_value_is_read_from_the_device(size, temperature):
    net = PropagationNet(temperature=temperature, **SMALL)
    assert net(torch.rand(2, 4, *size)).isfinite().all()
    result = net.to("meta")(torch.rand(2, 3, *size, device="meta"))
    result.sum().backward()
    assert result.shape == (2, 2, *size)


def test_a_result_depends_on_neither_the_batch_nor_the_chunks(photos, monkeypatch):
    net, inputs = PropagationNet(**SMALL).eval(), hinted(photos, num_hints=(0, 30), num_scribbles=(0, 2))
    together = net(inputs)
    trial = net.trial(inputs, together, slice(1, None, 3), slice(None, None, 2), (0, 1)).colors
    torch.testing.assert_close(trial[:, 1], together[..., 1::3, ::2], atol=1e-4, rtol=0)
    monkeypatch.setattr(network, "_PAIRS_AT_ONCE", 2**14)
    torch.testing.assert_close(torch.cat([net(each[None]) for each in inputs]), together, atol=1e-4, rtol=0)
    inputs[:, 1:] = 0
    torch.testing.assert_close(trial[:, 0], net(inputs)[..., 1::3, ::2], atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "swin_tiny_patch4_window7_224"])
def test_a_timm_encoder_stays_frozen_and_takes_any_size(name):
    pytest.importorskip("timm")
    net = PropagationNet(name, pretrained=False, **SMALL).train()
    before = {key: value.clone() for key, value in net.features.encoder.state_dict().items()}
    net(torch.rand(2, 4, 37, 70)).sum().backward()
    assert all((each.grad is None) == (".encoder." in key) for key, each in net.named_parameters())
    torch.testing.assert_close(net.features.encoder.state_dict(), before, atol=0, rtol=0)


def test_a_wrong_name_or_input_is_named():
    pytest.importorskip("timm")
    with pytest.raises(InputError, match="name of a timm model, got 'resnet19'"):
        PropagationNet("resnet19")
    with pytest.raises(InputError, match="that ColorHints gives"):
        PropagationNet(**SMALL)(torch.rand(1, 1, 8, 8))


def test_the_bins_reach_every_colour_of_srgb():
    bins, corners = ColorBins(), torch.cartesian_prod(*[torch.linspace(0, 1, 12)] * 3)
    ab = torch.from_numpy(skimage.color.rgb2lab(corners.numpy())[:, 1:])
    assert (ab[:, None] - bins.centres * 110).abs().amax(2).amin(1).max() <= 5.01


def test_annealing_moves_from_the_mean_to_the_mode():
    red, green = torch.tensor([[60.0, 40]]) / 110, torch.tensor([[-40.0, 40]]) / 110
    logits = (0.6 * ColorBins().soft_labels(red) + 0.4 * ColorBins().soft_labels(green)).log()
    torch.testing.assert_close(ColorBins(1).annealed_mean(logits), 0.6 * red + 0.4 * green, atol=0.005, rtol=0)
    torch.testing.assert_close(ColorBins(0.02).annealed_mean(logits), red, atol=0.005, rtol=0)


def test_rare_colours_weigh_more_and_the_mean_weight_is_one():
    ab = torch.tensor([[0.0, 0]] * 19 + [[60 / 110, 40 / 110]])[..., None, None]
    logits = torch.zeros(20, ColorBins.count, 1, 1)
    plain, balanced = (ColorBins(rebalancing=each)(logits, ab) / np.log(ColorBins.count) for each in (0, 0.5))
    torch.testing.assert_close(plain, torch.ones(20))
    bins = ColorBins()
    shares = bins.soft_labels(ab).flatten(1).mean(0)
    weights = 1 / (0.5 * shares + 0.5 / ColorBins.count)
    expected = (weights / (weights * shares).sum())[bins.soft_labels(ab).flatten(1).argmax(1)]
    torch.testing.assert_close(balanced, expected, rtol=0.01, atol=0)
    assert balanced[-1] > 10 * balanced[0]


@pytest.mark.cuda
def test_cuda_gives_the_cpus_result(photos):
    net, inputs = PropagationNet(**SMALL).eval(), hinted(photos, num_hints=20)
    torch.testing.assert_close(net(inputs), net.cuda()(inputs.cuda()).cpu(), atol=0.01, rtol=0)
