"""`lit-aug doctor`."""

import re

import pytest
import torch
from torch.utils._pytree import tree_leaves

import lit_aug.transforms as T
from lit_aug.cli.subcommands.doctor import peers
from lit_aug.cli.subcommands.doctor.recipes import RECIPES
from lit_aug.engine.backends import numba
from tests.cli.runs import lit_aug, refusal

QUICK = "doctor", "--device=cpu", "--batch_size=2", "--recipes", "imagenet"


def test_it_prints_versions_checks_and_times(capsys):
    lit_aug(*QUICK)
    text = capsys.readouterr().out
    assert f"torch {torch.__version__.partition('+')[0]}" in text
    assert re.search(r"numba .*torch\nimagenet +(agrees +)+is the reference\n", text)
    assert re.search(r"numba +torch +torchvision +kornia\nimagenet( +[\d.]+){4}\n", text)
    assert text.endswith('backend="auto" takes numba on cpu.\nNo problems found.\n')


@pytest.mark.parametrize(
    ("fault", "said"), [(lambda result: result.flip(-1), "numba differs"), (lambda _: 1 / 0, "numba fails")]
)
def test_a_faulty_back_end_is_named_and_fails_the_command(fault, said, capsys, monkeypatch):
    run = numba.run
    monkeypatch.setattr(numba, "run", lambda *arguments: fault(run(*arguments)))
    with pytest.raises(SystemExit) as exit_info:
        lit_aug(*QUICK)
    assert exit_info.value.code == 1
    assert said in capsys.readouterr().out


def test_a_device_that_is_not_there(capsys):
    assert "--device cuda:99 cannot be used" in refusal(capsys, "doctor", "--device=cuda:99")


@pytest.mark.parametrize("peer", ["torchvision", "kornia"])
@pytest.mark.parametrize("name", sorted(RECIPES.keys() - {"crop-hints"}))
def test_the_peers_make_the_same_kind_of_batch(peer, name, photos):
    ours, theirs = (
        T.Compose(RECIPES[name].transforms())(RECIPES[name].batch(photos)),
        peers.installed()[peer](name, photos)(),
    )
    assert [(each.shape, each.dtype) for each in tree_leaves(theirs)] == [
        (each.shape, each.dtype) for each in tree_leaves(ours)
    ]
