"""Hints with a size. The network is untrained, so it spreads every hint as far as it can."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse.csgraph
import skimage.color
import skimage.data
import skimage.graph
import torch
from PIL import Image

from experiments import local_hints
from lit_aug import Colorizer, LitAugError
from lit_aug.datasets import Hint
from lit_aug.nn import HintUNet, PropagationNet
from lit_aug.tasks import photographs, reach

ASTRONAUT = torch.from_numpy(skimage.data.astronaut()).permute(2, 0, 1)


@pytest.fixture(params=[PropagationNet, HintUNet])
def model(request):
    torch.manual_seed(0)
    return Colorizer(request.param())


def ab(picture):
    return skimage.color.rgb2lab(picture.permute(1, 2, 0).cpu().numpy())[..., 1:]


def moved(painting, hints, before=()):
    return np.linalg.norm(ab(painting.colored([*before, *hints])) - ab(painting.colored(before)), axis=2)


def discs(size, *circles):
    """Light ones on grey, and each one's mask."""
    y, x = np.indices(size)
    masks = [np.hypot(x - left, y - top) <= radius for left, top, radius in circles]
    return torch.from_numpy(np.where(np.any(masks, 0), 150, 90).astype(np.uint8))[None], masks


@pytest.mark.parametrize("size", [2, 3, 4])
@pytest.mark.parametrize("before", [[], [(200, 125, "tan"), (120, 300, "orange", 20)]])
def test_a_thin_stroke_colours_the_lip_alone(model, size, before):
    change = moved(model.painting(ASTRONAUT), local_hints.lip_stroke(size), before)
    parts = {name: [change[box] for box in boxes] for name, boxes in local_hints.PARTS.items()}
    assert parts.pop("lip")[0].mean() > 20
    assert max(each.max() for boxes in parts.values() for each in boxes) < 3
    change[145:158, 205:240] = 0
    assert not change.any()


@pytest.mark.parametrize("scale", [1, 3])
def test_a_small_hint_fills_its_own_part_up_to_the_full_size_edge(model, scale):
    circles = np.array([(200, 150, 12), (228, 150, 12)]) * scale
    photo, (own, _) = discs((400 * scale, 500 * scale), *circles)
    change = moved(model.painting(photo), [(196 * scale, 152 * scale, "red", 3 * scale)])
    assert change[own].min() > 50
    assert change[~own].max() < 3


def test_a_thin_line_does_not_carry_a_detail_on(model):
    photo, (own, other) = discs((400, 400), (200, 200, 6), (220, 200, 4))
    photo[:, 200, 200:220] = 150
    change = moved(model.painting(photo), [(200, 200, "red", 4)])
    assert change[own].min() > 50
    assert not change[other].any()


def test_a_brush_that_overlaps_an_edge_does_not_colour_the_other_side(model):
    photo = torch.full((1, 400, 400), 150, dtype=torch.uint8)
    photo[..., 200:] = 90
    change = moved(model.painting(photo), [(198, y, "red", 8) for y in range(100, 300, 4)])
    assert change[100:296, 196:200].min() > 50
    assert change[:, 200:].max() < 3
    assert not change[:, :186].any()


def test_a_later_detail_covers_an_earlier_one_and_no_wide_hint_does(model):
    painting = model.painting(torch.full((1, 400, 400), 128, dtype=torch.uint8))
    red, blue = (200, 200, "red", 6), (200, 200, "blue", 6)
    at = [painting.colored(each)[:, 200, 200].tolist() for each in ([blue], [red, blue], [blue, (200, 200, "red", 30)])]
    assert at[0] == at[1] == at[2]
    assert at[0][2] > at[0][0] + 50


def test_a_wide_hint_fills_its_object_and_tints_nothing_else(model):
    photo, (own, twin) = discs((300, 400), (100, 150, 50), (300, 150, 50))
    _, (inside, near) = discs((300, 400), (100, 150, 44), (100, 150, 62))
    painting = model.painting(photo, image_size=160)
    assert moved(painting, [(100, 150, "red")])[twin].mean() > 3
    change = moved(painting, [(100, 150, "red", 9)])
    assert np.median(change[inside]) > 40
    assert change[~near].max() < 3
    assert change[own].mean() > 30


def test_a_wider_hint_reaches_farther(model):
    painting = model.painting(ASTRONAUT, image_size=128)
    small, middle, large, free = (
        (moved(painting, [(120, 300, "blue", size)]) > 3).mean() for size in (4, 13, 30, None)
    )
    assert 0 < small < 0.01 < middle < large < free
    assert middle < 0.3


@pytest.mark.parametrize("is_beside", [False, True])
def test_an_objects_rim_has_another_hints_colour_only_beside_that_hints_object(is_beside):
    """The network has made the left green and all the rest red, with a line of neither colour between them."""
    green, red = colors = (106, 154, 58), (200, 50, 43)
    lightness, after = torch.full((1, 1, 112, 112), 50.0), torch.empty(1, 2, 112, 112)
    lightness[..., 90:] = 90
    for columns, color in zip([np.s_[:40], np.s_[40:]], photographs.ab_of(colors) / 110, strict=True):
        after[..., columns] = color[:, None, None]
    after[..., 40] = -0.5
    hints = [Hint(20, 56, green, size=3), Hint(60 if is_beside else 100, 56, red, size=3)]
    share = reach.reached(lightness, torch.zeros_like(after), after, hints, (112, 112))[0, 0, 56]
    assert share[:40].tolist() == [1] * 40
    assert share[40:80].tolist() == [float(is_beside)] * 40


def test_a_detail_or_another_view_does_not_spread_the_wide_hints_again(model, monkeypatch):
    painting, wide = model.painting(ASTRONAUT), [(120, 300, "blue", 20)]
    painting.colored(wide)
    monkeypatch.delattr(reach, "reached")
    painting.view([*wide, *local_hints.lip_stroke(3)], (0, 0, 256, 256), (64, 64))


def test_the_cheapest_paths_are_dijkstras():
    values = np.random.default_rng(0).uniform(0, 0.6, (9, 12)).astype(np.float32)
    seeds = np.zeros(values.shape, bool)
    seeds[2, 3] = seeds[8, 11] = True
    graph, _ = skimage.graph.pixel_graph(values, mask=values >= 0, edge_function=lambda a, b, length: abs(a - b))
    expected = scipy.sparse.csgraph.dijkstra(graph, indices=np.flatnonzero(seeds), min_only=True).clip(max=1)
    np.testing.assert_allclose(reach._cheapest(reach._steps(values), seeds).ravel(), expected, atol=1e-5)


def random_hints(seed, height, width):
    random = np.random.default_rng(seed)
    places = [(0, 0), (width - 0.01, height - 0.01), *random.uniform(0, (width, height), (8, 2))]
    sizes = random.permutation([None, 1, 1.5, 4, 7, 11, 13, 40, 1e3, 1e300])
    return [(x, y, random.integers(2, 256, 3), size) for (x, y), size in zip(places, sizes, strict=True)]


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 2, 900), (3, 61, 43), (3, 500, 333)])
def test_any_size_at_any_place_keeps_the_lightness(model, shape):
    photo = torch.from_numpy(np.array(Image.fromarray(skimage.data.camera()).resize(shape[:0:-1]))).expand(shape)
    result = model.colorize(photo, random_hints(shape[1], *shape[1:]))
    found, given = (skimage.color.rgb2lab(each.expand(3, -1, -1).numpy(), channel_axis=0) for each in (result, photo))
    assert np.abs(found[0] - given[0]).max() < 1


def test_earlier_calls_and_other_threads_do_not_change_the_picture(model):
    photo, hints = ASTRONAUT[:, :300, :400], [*random_hints(0, 300, 400), *local_hints.lip_stroke(3)]
    painting, counts = model.painting(photo), [3, 30, 11, 0, 30, 20]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda count: painting.colored(hints[:count]), counts))
    for count, result in zip(counts, results, strict=True):
        assert torch.equal(result, model.colorize(photo, hints[:count]))


def test_a_view_is_that_part_of_the_picture(model):
    # A mild colour: one that has to give up chroma at light edges does not shrink as the lightness does.
    painting, hints = model.painting(ASTRONAUT[1:2]), [(120, 300, "#6f8fb0", 20), *local_hints.lip_stroke(3)]
    whole = painting.colored(hints)
    part = painting.view(hints, (190, 120, 260, 400), (70, 280))
    assert (part.int() - whole[:, 120:400, 190:260]).abs().max() <= 1
    small = np.array(Image.fromarray(whole.permute(1, 2, 0).numpy()).resize((128, 256), Image.BILINEAR))
    assert np.abs(painting.view(hints, (0, 0, 512, 512), (128, 256)).permute(1, 2, 0).int().numpy() - small).mean() < 1


def test_every_way_to_give_a_size(model):
    painting = model.painting(ASTRONAUT)
    expected = painting.colored([(222, 152, "red", 4)])
    for hint in [222, 152, "red", np.float32(4)], Hint(222, 152, "red", "a.jpg", size=torch.tensor(4)):
        assert torch.equal(painting.colored([hint]), expected)
    assert torch.equal(painting.colored([(222, 152, "red", "a.jpg")]), painting.colored([(222, 152, "red", None)]))


@pytest.mark.parametrize("size", [0, -4, 0.02, float("nan"), float("inf"), True, [4], np.ones(2), "20"])
def test_a_size_that_is_no_width_is_refused(size):
    with pytest.raises(LitAugError, match="size must be a width of at least 1 pixel"):
        Colorizer().colorize(ASTRONAUT, [(222, 152, "red", size)])


def test_a_photograph_without_pixels_is_refused():
    with pytest.raises(LitAugError, match="must have pixels"):
        Colorizer().colorize(ASTRONAUT[:, :0])


@pytest.mark.cuda
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_on_a_gpu(model, device):
    hints = [(120, 300, "blue", 20), *local_hints.lip_stroke(3)]
    expected = model.colorize(ASTRONAUT, hints)
    found = model.cuda().colorize(ASTRONAUT.to(device), hints)
    assert found.device.type == device
    assert np.abs(ab(found) - ab(expected)).mean() < 0.5
