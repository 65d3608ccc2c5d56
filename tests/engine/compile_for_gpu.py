"""Runs pipelines through Triton's own launch path for a GPU that is not there: kernels compile, and never start.

`python -m tests.engine.compile_for_gpu CAPABILITY` prints, as JSON, what each pipeline compiled and when.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

import lit_aug.transforms as T
from lit_aug.cli.subcommands.doctor.recipes import RECIPES
from lit_aug.datasets.images.collate import collate
from lit_aug.engine import Recolor
from lit_aug.engine.backends import triton as backend


class AnyMatrix(T.Transform):
    def describe(self, draw, frame):
        return Recolor(np.eye(3), mean_matrix=np.eye(3) / 9)


def others():
    """Every op, rule and dtype that the recipes leave out."""
    rgb, volume = torch.zeros(2, 3, 20, 20, dtype=torch.uint8), torch.zeros(2, 1, 9, 9, 9, dtype=torch.int16)
    tones = [T.RandomGamma(), T.GaussianNoise(), AnyMatrix(), T.RandomInvert(), T.RGBToLab(), T.LabToRGB()]
    warps = [T.RandomAffine(20), T.GaussianBlur(3), T.IntensityWindow(0, 9), T.RandomErasing(), T.RandomEqualize()]
    turned = [T.RandomQuarterTurn(), T.Resize(9, "nearest"), T.CutMix(), T.ToDtype(torch.bfloat16)]
    yield T.Compose([T.Pad(3, padding_mode="reflect"), T.Resize(9), *tones], backend="triton"), rgb.half()
    yield (
        T.Compose(
            [T.RandAugment(1, ops=["BadContrast", "Random"]), T.ColorHints(mask=False)],
            backend="triton",
            channels_last=True,
        ),
        rgb,
    )
    yield T.Compose(warps, backend="triton"), {"image": volume, "mask": volume.long()}
    for interpolation in ("nearest", "bilinear", "bicubic"):
        deformations = [T.RandomPerspective(interpolation=interpolation), T.ElasticTransform(9, 2, interpolation)]
        yield T.Compose(deformations, backend="triton"), {"image": rgb, "mask": rgb[:, 0]}
    scans = [
        T.ElasticTransform(),
        T.RandomIntensityScale(keep_mean=True),
        T.RandomIntensityGamma(),
        T.Standardize(True),
    ]
    scans += [T.ScaleByPercentiles(), T.RandomBrightnessContrast(0.1, 0.1, False), T.RepeatChannels(), T.Standardize()]
    yield T.Compose(scans, backend="triton"), {"image": volume, "mask": volume}
    yield T.Compose([T.Pad(2), T.Resize(9, "bicubic", antialias=False), T.Grayscale()], backend="triton"), rgb
    yield T.Compose([T.RandomAffine(20), T.Resize((4, 5, 6))], backend="triton"), volume.expand(-1, 2, -1, -1, -1)
    yield T.Compose(turned, backend="triton", channels_last=True), {"image": rgb, "mask": rgb > 0}


def mixed_batches(recipe, count):
    """Of any length and sizes, now and then all of one size."""
    rng = np.random.default_rng(0)
    for number in range(count):
        sizes = rng.integers(16, 49, (rng.choice([1, 2, 7, 16]), 2))
        sizes = sizes * 0 + sizes[0] if number % 9 == 8 else sizes
        images = [torch.zeros(3, *size, dtype=torch.uint8) for size in sizes]
        yield collate(
            [{"image": image, "mask": image[0]} if recipe.has_mask else (image, 0) for image in images], flat=True
        )[0]


def usage(kernel):
    """Registers, and the bytes of stack and local memory, which is where spills go."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cubin").write_bytes(kernel.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", f"{folder}/kernel.cubin"]
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {name.lower(): int(re.search(rf"{name}:(\d+)", text)[1]) for name in ("REG", "STACK", "LOCAL")}


def main(capability, batches):
    target, compiled, report = GPUTarget("cuda", capability, 32), {}, {}
    functions = {
        "get_current_device": lambda: 0,
        "get_current_stream": lambda _: 0,
        "get_current_target": lambda: target,
    }
    triton.runtime.driver.set_active(SimpleNamespace(**functions))
    run, backend.runs_on = triton.JITFunction.run, lambda device: True

    def only_compile(self, *arguments, warmup, **options):
        kernel = run(self, *arguments, warmup=True, **options)
        if id(kernel) not in seen:
            compiled[id(kernel)] = compiled.get(id(kernel)) or {"kernel": self.__name__, **usage(kernel)}
            seen[id(kernel)] = compiled[id(kernel)] | {"batch": number}

    triton.JITFunction.run = only_compile
    for name, recipe in RECIPES.items():
        seen, pipeline = {}, T.Compose(recipe.transforms(size=16), backend="triton")
        for number, batch in enumerate(mixed_batches(recipe, batches)):
            pipeline(batch, seed=number)
        report[name] = list(seen.values())
    seen, number = {}, 0
    for pipeline, batch in others():
        pipeline(batch, seed=0)
    print(json.dumps(report | {"others": list(seen.values())}))


if __name__ == "__main__":
    main(int(sys.argv[1]), 150)
