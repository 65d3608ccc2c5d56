"""The triton back end: under its interpreter and compiled, which need no GPU, and on a GPU if there is one."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import lit_aug.transforms as T
from lit_aug import InputError
from tests.engine.random_steps import any_step, exact_step

triton = pytest.importorskip("triton")


def check_against_torch(device):
    images = torch.randint(256, (3, 3, 23, 31), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    images, sizes = images.to(device), [[23, 31], [17, 12], [9, 30]]

    def both(steps, batch=images, sizes=None, **options):
        return (T.Compose(steps, backend=name, **options)(batch, seed=1, sizes=sizes) for name in ("triton", "torch"))

    jitter, normalize = T.ColorJitter(0.5, 0.5, 0.5, 0.2), T.Normalize(T.IMAGENET_MEAN, T.IMAGENET_STD)
    for seed in range(12):
        rng = random.Random(seed)
        torch.testing.assert_close(*both([exact_step(rng), exact_step(rng)]), atol=2e-7, rtol=0)
        steps = [any_step(rng), any_step(rng), jitter, T.Resize((11, 50))]
        torch.testing.assert_close(*both(steps, sizes=sizes), atol=1 / 255, rtol=0, msg=str(steps))
    steps = [T.RandomResizedCrop(24), T.RandomAffine(30, scale=(0.3, 1), p=0.7), jitter, jitter, normalize]
    for batch in (images.contiguous(memory_format=torch.channels_last), images / 255, images[:, :1] / 255):
        torch.testing.assert_close(*both(steps[: 5 if batch.shape[1] == 3 else 2], batch), atol=1e-3, rtol=0)
    torch.testing.assert_close(*both([T.Magnitude(), T.Resize(9)], images.to(torch.complex64)), atol=1e-2, rtol=0)
    ours, reference = both([*steps, T.ToDtype(torch.float16)], channels_last=True)
    assert ours.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(ours, reference, atol=4e-3, rtol=0)


def test_under_the_interpreter():
    code = "from tests.engine.test_triton import check_against_torch; check_against_torch('cpu')"
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.cuda
def test_on_a_gpu():
    check_against_torch("cuda")


@pytest.mark.parametrize(
    ("capability", "source", "out", "turned", "sums"),
    [
        (80, "u8", "bf16", True, False),
        (80, "u8", "fp32", False, True),
        (90, "u8", "fp32", True, True),
        (90, "fp32", "fp16", False, False),
    ],
)
def test_compiles(capability, source, out, turned, sums, monkeypatch, tmp_path):
    from triton.backends.compiler import GPUTarget

    from lit_aug.engine.triton_backend.kernel import fused_stage
    from lit_aug.engine.triton_backend.stage import BLOCK

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    constants = {"TURNED": turned, "BYTES": source == "u8", "CLAMPS": not turned, "SUMS": sums, "BLOCK": BLOCK}
    signature = dict.fromkeys(fused_stage.arg_names, "i32") | dict.fromkeys(constants, "constexpr")
    signature |= dict.fromkeys(["source_rows", "rows", "sizes", "phases"], "*i64")
    signature |= dict.fromkeys(["geometry", "fill", "steps", "rescaling", "means"], "*fp32")
    signature |= dict.fromkeys(["source_strides", "out_strides"], ("i32",) * 4) | {
        "source": f"*{source}",
        "out": f"*{out}",
    }
    compiled = triton.compile(
        triton.compiler.ASTSource(fused_stage, signature, constants), GPUTarget("cuda", capability, 32)
    )
    assert f"sm_{capability}" in compiled.asm["ptx"]
    assert compiled.asm["cubin"]


def test_it_is_opt_in_and_refuses_the_cpu(photos):
    with pytest.raises(InputError, match="backend='triton' runs on CUDA.*cpu"):
        T.Compose([T.RandomRotation(9)], backend="triton")(photos)
