"""Values reach the model on the scale and in the precision that they need."""

import pytest
import torch
from lightning.pytorch import LightningModule, Trainer
from PIL import Image

import lit_aug
import lit_aug.transforms as T


class Keeper(LightningModule):
    def test_step(self, batch, batch_idx):
        self.batch = batch


def delivered(sample, transform):
    data, model = lit_aug.AugmentedDataModule(test=[sample] * 2, eval_transform=transform), Keeper()
    Trainer(precision="bf16-true", accelerator="cpu", logger=False, enable_progress_bar=False).test(model, data)
    return model.batch


def test_half_precision_rounds_images_but_not_classes():
    sample = {"image": torch.rand(3, 12, 12), "mask": torch.full((12, 12), 1035.0), "label": 1, "weight": torch.ones(1)}
    batch = delivered(sample, T.CutMix(num_classes=2))
    assert batch["mask"].eq(1035).all()
    assert [each.dtype for each in batch.values()] == [torch.bfloat16, torch.float32, torch.float32, torch.bfloat16]
    assert {each.dtype for each in delivered((sample["image"], 1), T.ColorHints())} == {torch.bfloat16}


def test_spacing_stays_on_the_host():
    samples = [{"image": torch.rand(1, 6, 8, 8), "spacing": (3.0, 1.0, 1.0)}] * 2
    pipeline = T.Compose([T.RandomRotation(30)], roles={"spacing": "spacing"})
    batch = next(lit_aug.AugmentedDataModule(samples, train_transform=pipeline).batches(device="meta"))
    assert batch["image"].is_meta
    assert batch["spacing"].tolist() == [[3, 1, 1]] * 2


@pytest.mark.parametrize("name", ["train_transform", "eval_transform"])
def test_a_normalize_on_one_side_alone_is_refused(name):
    both = dict.fromkeys(("train_transform", "eval_transform"), (T.Resize((16, 16)), T.Normalize(0.5, 0.5)))
    with pytest.raises(lit_aug.InputError, match=r"another scale than it learned.*Normalize\(0, 1\)"):
        lit_aug.ClassificationDataModule(**both | {name: [T.Resize((16, 16))]}).setup("fit")


@pytest.mark.parametrize("own", [T.Normalize(0, 1), T.Lambda(lambda images: images * 2 - 1)])
def test_scales_that_may_be_meant_to_differ_are_pointed_out(own):
    with pytest.warns(UserWarning, match="their scales differ"):
        lit_aug.ClassificationDataModule(eval_transform=[T.Resize((16, 16)), own]).setup("fit")


def test_a_panorama_keeps_enough_rows_and_one_class_is_warned_about(tmp_path):
    (tmp_path / "only").mkdir()
    Image.new("RGB", (6000, 200)).save(tmp_path / "only/wide.png")
    assert lit_aug.datasets.read_image(tmp_path / "only/wide.png", load_size=128).shape == (3, 64, 1920)
    with pytest.warns(UserWarning, match="the one class 'only'"):
        assert lit_aug.ClassificationDataModule(tmp_path).num_classes == 1
