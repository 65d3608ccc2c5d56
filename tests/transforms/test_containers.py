import pytest
import torch

import lit_aug.transforms as T
from lit_aug import InputError


def test_options_of_inner_pipelines_hold_in_any_container(photos):
    inner = T.Compose([T.RandomHorizontalFlip(1)], roles={"joints": "keypoints"}, spacing=(2, 1))
    batch = {"image": photos, "joints": torch.zeros(4, 1, 2)}
    for outer in (T.RandomApply([inner], 1), T.RandomChoice([inner]), T.Compose([inner], roles={"image": "image"})):
        assert outer(batch)["joints"][..., 0].eq(56).all()
        assert outer.spacing == (2, 1)
    assert T.MultiView(inner)(batch)["joints"][1][..., 0].eq(56).all()
    with pytest.raises(InputError, match=r"roles\['joints'\] must be the same"):
        T.Compose([inner], roles={"joints": "ignore"})


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_each_branch_has_its_own_size_and_scale(backend, photos):
    images, normalize = photos.repeat(8, 1, 1, 1), T.Normalize(0.5, 0.25)
    branches = [
        T.Compose([T.Resize((16, 16)), normalize, T.Pad(2, 3)]),
        T.Compose([T.CenterCrop(16), T.RandomInvert(1), T.Pad(2, 3), normalize]),
        T.Compose([T.CenterCrop(20), T.ColorJitter((2, 2)), normalize]),
    ]
    result = T.Compose([T.RandomChoice(branches)], backend=backend)(images, seed=0)
    matches = torch.stack([(result - each(images)).abs().flatten(1).amax(1) < 1e-4 for each in branches])
    assert matches.sum(0).eq(1).all()
    assert matches.any(1).all()


def test_explain_shows_the_stages_of_each_view():
    views = T.MultiView([T.Compose([T.RandomCrop(8), T.Normalize(0, 1)]), T.ColorJitter(0.4)])
    assert T.Compose([T.Resize(16), views]).explain(device="cpu").splitlines() == [
        "stage 1  one bilinear resampling: Resize",
        "         kernel 1 on numba: resample",
        "         (fusion stops: the views begin)",
        "stage 2  one exact copy: RandomCrop",
        "         values: Normalize",
        "         kernel 2 on numba: resample, rescale",
        "         (fusion stops: view 1 ends)",
        "stage 3  values: ColorJitter",
        "         kernel 3 on numba: brightness",
        "         (fusion stops: view 2 ends)",
    ]


def test_what_follows_a_partial_rescale_must_not_guess_the_scale(photos):
    sometimes = T.RandomApply([T.IntensityWindow(128, 100)])
    with pytest.raises(InputError, match="RandomApply rescaled some samples"):
        T.Compose([sometimes, T.RandomRotation(30, fill=128)])(photos)
    with pytest.raises(InputError, match="expects image values"):
        T.Compose([sometimes, T.RandomGamma()])(photos.short().repeat(8, 1, 1, 1), seed=0)


def test_the_range_is_checked_where_the_colour_op_stands(photos):
    with pytest.raises(InputError, match="expects image values"):
        T.Compose([T.Magnitude(), T.RandomGamma()])(photos.to(torch.complex64))
    assert T.Compose([T.NormalizeMagnitude(), T.RandomGamma()])(photos.float()).max() == 1
