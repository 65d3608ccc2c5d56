"""Each recipe has its source's steps, runs from YAML, and stays on Triton."""

import collections

import pytest
import torch
import yaml
from torch.utils._pytree import tree_leaves

import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, InputError, recipes
from lit_aug.core.config import from_config, to_config
from tests.cli.runs import QUIET, lit_aug
from tests.datamodules.kit import Flow, Numbered
from tests.datamodules.test_target_recipes import JOBS
from tests.datasets.folders import class_folders

SIDES = {
    "imagenet": [24],
    "imagenet_v2": [24],
    "deit": [24],
    "deit3": [24],
    "evaluation": [24],
    "from_timm": [24],
    "simclr": [24] * 2,
    "byol": [24] * 2,
    "dino": [24] * 2 + [96] * 8,
    "fixmatch": [24] * 2,
}


def test_every_recipe_is_tested_here_or_with_its_targets():
    assert {*SIDES, *JOBS} == set(recipes.__all__)


@pytest.mark.parametrize("name", SIDES)
def test_any_input_scale_gives_the_same_views_and_a_checkpoint_can_hold_it(name, photos):
    pipeline, labels = getattr(recipes, name)(size=24), torch.arange(4)
    views, targets = pipeline((photos, labels), seed=1)
    assert [view.shape for view in tree_leaves(views)] == [(4, 3, side, side) for side in SIDES[name]]
    assert targets.shape == ((4, 1000) if name in ("imagenet_v2", "deit", "deit3") else (4,))
    from_floats, _ = from_config(to_config(pipeline))((photos / 255, labels), seed=1)
    assert all(
        (one - other).abs().mean() < 0.01
        for one, other in zip(tree_leaves(views), tree_leaves(from_floats), strict=True)
    )


@pytest.mark.parametrize("name", SIDES)
def test_no_torch_op_touches_a_picture_on_triton(name):
    pytest.importorskip("triton")
    from tests.engine.interpreter import TorchOps, counted_launches

    pipeline = T.Compose([getattr(recipes, name)(size=24)], backend="triton")
    batch = torch.zeros(64, 3, 32, 32, dtype=torch.uint8), torch.arange(64)
    for seed in range(4):
        with counted_launches() as launches, TorchOps() as ops:
            pipeline(tuple(each.cuda() for each in batch) if torch.cuda.is_available() else batch, seed=seed)
        assert launches or torch.cuda.is_available()
        assert not ops.on_pictures()


def test_a_batch_has_one_kind_of_mixing_and_one_weight():
    batch, pipeline = (torch.rand(8, 3, 16, 16), torch.arange(8)), recipes.deit(16, 8)
    shares = [pipeline(batch, seed=seed)[1].diagonal() for seed in range(6)]
    assert all(len(each.unique()) == 1 for each in shares)
    assert len({float(each[0]) for each in shares}) > 3


def test_byols_views_differ_in_blur_and_solarization():
    def chances(view):
        return {each.name: each.p for each in view if isinstance(each, T.GaussianBlur | T.RandomSolarize)}

    (views,) = recipes.byol()
    assert list(map(chances, views)) == [{"GaussianBlur": 1}, {"GaussianBlur": 0.1, "RandomSolarize": 0.2}]
    assert views.transforms[0].transforms[4].kernel_size == T.GaussianBlur(23).kernel_size


def test_the_imagenet_preset_trains_and_its_checkpoint_validates(tmp_path):
    pytest.importorskip("timm")
    root = class_folders("photos", count=8)
    small = ["--model.network=test_resnet", "--data.image_size=32", "--data.batch_size=4", "--trainer.precision=32"]
    small += [
        "--data.train_transform.size=32",
        "--data.train_transform.num_classes=3",
        "--data.eval_transform.resize=36",
    ]
    lit_aug("fit", "--config=imagenet", "--data.root", root, *QUIET, *small, "--trainer.max_epochs=1")
    config = yaml.safe_load((tmp_path / "lightning_logs/version_0/config.yaml").read_text())
    assert config["data"]["init_args"]["train_transform"]["class_path"] == "lit_aug.recipes.imagenet_v2"
    lit_aug("validate", "--ckpt_path=best")


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_repeated_augmentation_gives_fewer_samples_several_views(ranks):
    data = AugmentedDataModule(Numbered(84), train_transform=T.RandomResizedCrop(6), repeats=3, batch_size=8, seed=0)
    batches = [batch for rank in range(ranks) for batch in data.loader(rank=rank, world_size=ranks)]
    images, numbers = map(torch.cat, zip(*batches, strict=True))
    assert collections.Counter(collections.Counter(numbers.tolist()).values()) == {3: 28}
    assert len(images.unique(dim=0)) > 80
    assert all((own != own.roll(1))[1:].all() for _, own in batches)
    assert {*numbers.tolist()} != {int(number) for _, own in data.batches(epoch=1) for number in own}
    with pytest.raises(InputError, match="repeats needs a map-style dataset"):
        AugmentedDataModule(Flow(4), repeats=2).batches()
