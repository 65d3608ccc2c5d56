import numpy as np
import pytest
import skimage.color
import torch
from PIL import Image
from scipy.spatial import KDTree
from skimage.metrics import peak_signal_noise_ratio
from torch import nn

import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, Colorizer, HintCurve, InputError
from lit_aug.callbacks.hint_curve import _nearest_hint
from tests.cli.runs import csv_rows
from tests.tasks.training import trainer


class Tint(nn.Module):
    def __init__(self):
        super().__init__()
        self.ab, self.hinted = nn.Parameter(torch.tensor([0.05, 0.1]).view(1, 2, 1, 1)), []

    def forward(self, inputs):
        self.hinted.append(inputs[:, 3].sum((1, 2)).tolist())
        return self.ab.expand(len(inputs), -1, *inputs.shape[2:])


def scored(photos, batch_size):
    curve, network = HintCurve("report", (0, 1, 10)), Tint()
    data = AugmentedDataModule(val=list(photos), eval_transform=T.ColorHints(), batch_size=batch_size, seed=0)
    trainer(callbacks=[curve]).validate(Colorizer(network), data, verbose=False)
    return curve.scores, network


@pytest.mark.filterwarnings("ignore:Conversion from CIE-LAB")
def test_the_scores_are_scikit_images_at_any_batch_size(photos, capsys):
    scores, network = scored(photos, 4)
    assert network.hinted[1:3] == [[0] * 4, [4] * 4]
    truths = photos.movedim(1, 3).numpy() / 255
    labs = skimage.color.rgb2lab(truths)
    for name, ab in (("grey", (0, 0)), ("model", (5.5, 11))):
        results = skimage.color.lab2rgb(labs * (1, 0, 0) + (0, *ab))
        psnr = np.mean(list(map(peak_signal_noise_ratio, truths, results)))
        difference = skimage.color.deltaE_ciede2000(labs, skimage.color.rgb2lab(results)).mean()
        assert scores[name][10][:2] == pytest.approx([psnr, difference], abs=0.02)
    assert scores["nearest hint"][0] == scores["grey"][0]
    assert scores["nearest hint"][10][0] > scores["grey"][0][0] + 1
    assert f"{scores['model'][1][0]:.2f}" in capsys.readouterr().out
    assert float(csv_rows("report/val_hints.csv")[0]["psnr"]) == pytest.approx(scores["grey"][0][0], abs=1e-4)
    assert all(Image.open(f"report/val_{name}.png").width > 500 for name in ("hints", "pictures"))
    torch.testing.assert_close(scored(photos, 3)[0], scores, atol=1e-4, rtol=0)


def test_grey_photographs_are_left_out_and_counted(photos, capsys):
    greys = photos[:2, :1].expand(-1, 3, -1, -1)
    with pytest.warns(UserWarning, match="2 of 6 images are grey, and are left out"):
        scores = scored(torch.cat([photos, greys]), 4)[0]
    assert "4 images, with" in capsys.readouterr().out
    torch.testing.assert_close(scores, scored(photos, 4)[0], atol=1e-4, rtol=0)
    with pytest.raises(InputError, match="say nothing of colour"):
        scored(greys, 4)


def test_the_nearest_hint_is_scipys():
    inputs, corners = torch.rand(1, 4, 37, 20), torch.stack([torch.randperm(36)[:9], torch.randperm(19)[:9]], 1)
    distances, nearest = KDTree(corners + 0.5).query(np.moveaxis(np.mgrid[:37, :20], 0, 2), k=2)
    expected, is_clear = inputs[0, 1:3, *corners[nearest[..., 0]].unbind(2)], np.diff(distances)[..., 0] > 1e-6
    assert torch.equal(_nearest_hint(inputs, corners[None], 2)[0][:, is_clear], expected[:, is_clear])
