"""What the recipes cost on Triton: launches, torch ops, reads, parameters and compiles. None of it needs a GPU."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import lit_aug.transforms as T
from lit_aug.cli.subcommands.doctor.recipes import RECIPES

pytestmark = pytest.mark.slow

pytest.importorskip("triton")

MANUAL = (Path(__file__).parents[2] / "docs/speed.md").read_text()


def published_launches(name):
    return int(re.search(rf"^\| `{name}` \| [^|]+ \| (\d+) \|", MANUAL, re.M)[1])


def run_uninterpreted(*arguments):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [sys.executable, *arguments], cwd=root, env=environment, capture_output=True, text=True, check=False
    )
    return done.returncode, done.stdout, done.stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="counts launches in the interpreter, which a GPU does not use")
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_is_a_few_launches_and_little_else(name, dtype, monkeypatch):
    from lit_aug.engine.backends import triton as backend
    from tests.engine.interpreter import TorchOps, counted_launches

    batch = RECIPES[name].batch(torch.zeros(256, 3, 32, 32, dtype=dtype))
    pipeline, upload, sent = T.Compose(RECIPES[name].transforms(24), backend="triton"), backend.upload, []
    monkeypatch.setattr(backend, "upload", lambda *arguments: sent.append(upload(*arguments)) or sent[-1])
    with counted_launches(), monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "aminmax", lambda _: (0, 1))  # the first call looks at what no kernel has made
        pipeline(batch, seed=0)
    for seed in range(1, 20):
        sent.clear()
        with counted_launches() as launches, TorchOps() as ops:
            pipeline(batch, seed=seed)
        assert 0 < len(launches) <= published_launches(name)
        assert not ops.on_pictures()
        assert not [call for call, _ in ops.calls if call.startswith(("_local_scalar", "nonzero", "aminmax"))]
        assert 0 < sum(each.nbytes for each in sent) / 256 < 1000


@pytest.mark.parametrize("capability", [80, 90])
def test_every_variant_compiles_at_once_and_without_spills(capability):
    status, output, errors = run_uninterpreted("-m", "tests.engine.compile_for_gpu", str(capability))
    assert status == 0, errors[-3000:]
    report = json.loads(output.splitlines()[-1])
    assert report.keys() == {*RECIPES, "others"}
    for name, kernels in report.items():
        assert kernels, name
        assert [each for each in kernels if each["stack"] or each["local"] or each["batch"] > 0] == [], name


def test_it_refuses_the_cpu_without_the_interpreter():
    code = "import torch, lit_aug.transforms as T; T.Compose([T.Resize(4)], backend='triton')(torch.rand(1, 3, 8, 8))"
    assert "backend='triton' runs on CUDA without gradients, got an image on cpu" in run_uninterpreted("-c", code)[2]
