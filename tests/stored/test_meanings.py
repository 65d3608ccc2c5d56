"""Stored transforms keep the defaults that they had."""

import pickle
from pathlib import Path

import pytest
import torch
import yaml

import lit_aug
import lit_aug.transforms as T
from tests.cli import runs

EARLIER = {"target_size": [12, 40], "scale_range": [1.0, 1.0], "interpolation": "bilinear", "antialias": True, "p": 1.0}


def steps(**arguments):
    crop = {"class_path": "lit_aug.transforms.CenterCrop", "init_args": {"size": 16}}
    return [{"class_path": "lit_aug.transforms.ScaleJitter", "init_args": arguments}, crop]


def without(config, *names):
    if isinstance(config, list):
        return [without(each, *names) for each in config]
    if isinstance(config, dict):
        return {key: without(each, *names) for key, each in config.items() if key not in names}
    return config


@pytest.mark.parametrize(("arguments", "order"), [(EARLIER, "hw"), ({"target_size": [12, 40]}, "wh")])
def test_a_saved_config_keeps_its_order_and_a_written_one_gets_torchvisions(arguments, order, capsys):
    data = {"class_path": "lit_aug.ClassificationDataModule", "init_args": {"train_transform": steps(**arguments)}}
    Path("config.yaml").write_text(yaml.safe_dump({"model": {"class_path": "lit_aug.Classifier"}, "data": data}))
    with pytest.raises(SystemExit):
        runs.lit_aug("fit", "--config", "config.yaml", "--print_config")
    assert f"size_order: {order}" in capsys.readouterr().out


def test_a_checkpoint_keeps_both(capsys):
    own = [{"class_path": "lit_aug.transforms.ColorJitter", "init_args": {"hue": 0.1}}, *steps(target_size=[12, 40])]
    own.append({"class_path": "lit_aug.transforms.Normalize", "init_args": {"mean": 0, "std": 1}})
    options = "--trainer.max_steps=1", "--trainer.limit_val_batches=1", "--data.eval_transform", yaml.safe_dump(own)
    runs.lit_aug("fit", "--config", "classification", *runs.TINY, *options)
    checkpoint = torch.load(next(Path().rglob("last.ckpt")))
    for key in ("lit_aug", "ClassificationDataModule"):
        checkpoint[key] = without(checkpoint[key], "size_order", "hue_mode", "split") | {"format_version": 1}
    torch.save(checkpoint, "earlier.ckpt")
    jitter, scaling, *_ = lit_aug.load("earlier.ckpt").transform.transforms
    assert (jitter.hue_mode, scaling.size_order) == ("rotation", "hw")
    capsys.readouterr()
    with pytest.raises(SystemExit):
        runs.lit_aug("fit", "--ckpt_path", "earlier.ckpt", "--print_config")
    assert "size_order: hw" in capsys.readouterr().out


def test_a_pickle_keeps_its_order():
    earlier = T.ScaleJitter((12, 40), (1, 1))
    del earlier.size_order
    assert pickle.loads(pickle.dumps(earlier))(torch.zeros(1, 1, 20, 40)).shape[2:] == (12, 24)
